from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from cds_engine import Check, Outcome, State, events, fold
from cds_tui.views.blocks import Answer, EarlierAnswer, Line, Program, Reply, RoundHeading
from cds_tui.views.diff import ReplyDelta, TranscriptDiff
from cds_tui.views.transcript import build_transcript

OPENING = (events.Asked(question="?"), events.RoundStarted(round=1))


def start_call(key):
    return events.CallStarted(key=key, round=1, role="worker", model="m", shown=True)


def fold_all(log):
    return list(accumulate(log, fold, initial=State()))[1:]


def collect_changes(log, first_index=0):
    diff, changes = TranscriptDiff(), []
    for event, state in list(zip(log, fold_all(log), strict=True))[first_index:]:
        if state.turn:
            diff.update(event, state.turn)
            changes += diff.drain_changes()
    return changes


def test_ids_are_unique_and_a_block_keeps_its_type_and_order(saved):
    versions = [build_transcript(state.turn) for state in fold_all(saved.events) if state.turn]
    for old, new in pairwise(versions):
        assert len({block.id for block in new}) == len(new)
        old_keys, new_keys = ([(block.id, type(block)) for block in blocks] for blocks in (old, new))
        assert [key for key in old_keys if key in new_keys] == [key for key in new_keys if key in old_keys]


def test_a_hint_is_ordered_between_the_earlier_answer_and_the_round_that_used_it(saved):
    blocks = [block for block in build_transcript(saved.state.turns[0]) if not block.parent_id]
    earlier, hint, heading, answer = blocks[-4:]
    assert [type(block) for block in blocks[-4:]] == [EarlierAnswer, Line, RoundHeading, Answer]
    assert (earlier.outcome.answer, heading.number, answer.outcome.answer) == ("42", 3, "42!")
    assert hint.text == 'you hinted "count them", used in round 3'


def test_a_check_with_a_program_is_a_program_block_in_its_round():
    check = Check(summary="It gives 42.", answer="42", program="print(6 * 7)\n", output="42\n")
    turn = fold_all([*OPENING, events.Checked(key="a", check=check)])[-1].turn
    assert build_transcript(turn)[-1] == Program(
        "check/0", "It gives 42.", "⚖", "print(6 * 7)", "42", parent_id="round/1"
    )


def test_the_diff_emits_each_round_reply_and_answer_once(saved):
    changes = collect_changes(saved.events)
    assert [change.number for change in changes if isinstance(change, RoundHeading)] == [1, 2, 3, 1]
    assert [change.outcome.answer for change in changes if isinstance(change, Answer)][:2] == ["42", "42!"]
    expected = "".join(call.text for turn in saved.state.turns for call in turn.get_chunks())
    assert "".join(change.text for change in changes if isinstance(change, ReplyDelta)) == expected


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.text("xy\n", min_size=1, max_size=4)), max_size=20),
    st.permutations("abc"),
)
def test_concurrent_replies_are_emitted_contiguously_in_start_order(chunks, end_order):
    log = [*OPENING, *map(start_call, "abc"), *(events.Streamed(key=key, text=text) for key, text in chunks)]
    log += [events.CallEnded(key=key, ending="stop") for key in end_order]
    actual = "".join(change.text for change in collect_changes(log) if isinstance(change, ReplyDelta))
    assert actual == "".join(text for _, text in sorted(chunks, key=lambda chunk: chunk[0]))


def test_a_note_does_not_wait_for_the_reply_in_flight_but_a_check_does():
    log = [
        *OPENING,
        start_call("a"),
        events.Checked(key="c", check=Check(summary="Checked.")),
        events.Noted(text="Noted."),
    ]
    for ending, expected in (([], ["Noted."]), ([events.CallEnded(key="a", ending="stop")], ["Noted.", "Checked."])):
        assert [change.text for change in collect_changes(log + ending) if isinstance(change, Line)] == expected


def test_a_resumed_turn_emits_its_heading_and_restarted_reply_but_not_its_history(saved):
    run = next(event for event in saved.events if isinstance(event, events.RunStarted))
    history = [
        *OPENING,
        start_call("a"),
        events.Streamed(key="a", text="old"),
        events.Finished(outcome=Outcome(status="stopped")),
    ]
    changes = collect_changes([*history, run, start_call("a"), events.Streamed(key="a", text="new")], len(history))
    assert [type(change) for change in changes] == [RoundHeading, Reply, ReplyDelta]
    assert changes[-1].text == "new"
