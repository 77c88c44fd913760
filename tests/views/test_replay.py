from functools import reduce

import pytest

from cds_engine import State, events, fold, fork_session, load_session
from cds_tui.views.replay import MAX_DELAY_SECONDS, Replay


def test_seek_returns_the_state_at_any_position(saved):
    log = [saved.events[0], *saved.events[1:] * 8]
    replay = Replay(log)
    for position in (300, 127, 128, 129, 2, len(log), 256, 255, 40):
        assert replay.seek(position) == reduce(fold, log[:position], State())
    assert replay.step_events(-1) == reduce(fold, log[:39], State())
    replay.step_events(-1000)
    assert replay.is_at_start
    assert replay.state.turn.question == "What is 6 times 7?"


def test_step_round_moves_in_both_directions(saved):
    replay, points = Replay(saved.events), []
    while not replay.is_at_end:
        replay.step_round()
        points.append(replay.fork_point)
    assert points == [(1, 0), (1, 1), (1, 2), (1, 3), (2, 0), (2, 1)]
    assert replay.state == saved.state
    replay.step_round(-3)
    assert replay.fork_point == (1, 2)
    replay.step_events(-1)
    replay.step_round(-1)
    assert replay.state.turn.rounds[-1].candidate == "41"

    turn, round = replay.fork_point
    assert load_session(fork_session(saved.path, turn=turn, round=round)).state.turn.rounds == replay.state.turn.rounds


@pytest.mark.parametrize(
    ("gap", "speed", "expected_delay"), [(1, 1, 1), (1, 4, 0.25), (3600, 1, MAX_DELAY_SECONDS), (-5, 1, 0)]
)
def test_the_delay_scales_with_speed_and_is_clamped(gap, speed, expected_delay):
    log = [events.SessionStarted(id="a"), events.Asked(question="?", at=10), events.Noted(text="n", at=10 + gap)]
    assert Replay(log).get_delay(speed) == expected_delay


def test_a_session_with_no_question_is_at_its_end():
    replay = Replay([events.SessionStarted(id="a")])
    replay.step_round()
    assert (replay.is_at_end, replay.get_delay(), replay.fork_point) == (True, 0, (0, 0))
