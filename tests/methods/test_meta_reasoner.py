import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine import events
from cds_engine.methods._meta_reasoner.bandit import Arm
from tests.methods.helpers import HINT, QUESTION, HintAwareModel, run_method
from tests.scripted import build_report_reply, create_scripted_session

LOW_REWARD_REPORT = build_report_reply(solved=False, progress=0.2, correct=0.2, followed=0.2, summary="It is stuck.")
HIGH_REWARD_REPORT = build_report_reply(solved=False, progress=0.2)

numbers = st.floats(-1, 1)
vectors = st.tuples(numbers, numbers, numbers)


def list_actions(turn):
    return [each.action for each in turn.rounds]


def test_an_arm_before_and_after_one_reward():
    arm = Arm(2)
    assert arm.compute_score((1, 0), 0.2) == pytest.approx(0.2)
    arm.update((1, 0), 1)
    assert arm.compute_score((1, 0), 0.2) == pytest.approx(0.6414, abs=1e-4)


@given(st.lists(st.tuples(vectors, numbers), max_size=12), vectors)
def test_an_arm_agrees_with_the_textbook_formula(history, context):
    arm, a, b, x = Arm(3), np.eye(3), np.zeros(3), np.array(context)
    for features, reward in history:
        arm.update(features, reward)
        a, b = a + np.outer(features, features), b + reward * np.array(features)
    inverse = np.linalg.inv(a)
    assert arm.compute_score(context, 0.2) == pytest.approx(inverse @ b @ x + 0.2 * np.sqrt(x @ inverse @ x), abs=1e-9)


async def test_the_bandit_leaves_poor_strategies_and_keeps_a_good_one():
    turn = await run_method(
        "meta-reasoner-static",
        HintAwareModel(report=[LOW_REWARD_REPORT, LOW_REWARD_REPORT, LOW_REWARD_REPORT, HIGH_REWARD_REPORT]),
    )
    _, first, second, third, fourth = list_actions(turn)
    assert len({first, second, third}) == 3
    assert fourth == third
    assert turn.rounds[1].signals["backtrack"] == 0.2
    assert turn.rounds[1].signals["reward"] == pytest.approx(0.8 * 0.2 - 0.2 * 0.1 * 2)
    assert (turn.outcome.status, turn.usage.calls) == ("solved", 10)


async def test_ties_are_broken_by_the_seed():
    turns = [
        await run_method("meta-reasoner-static", HintAwareModel(report=[LOW_REWARD_REPORT] * 5), seed=seed)
        for seed in (1, 1, 2)
    ]
    assert list_actions(turns[0]) == list_actions(turns[1]) != list_actions(turns[2])


async def test_a_proposed_strategy_is_tried_and_its_near_duplicate_is_not_added():
    proposals = ['{"strategy":"Add seven to itself six times."}', '{"strategy":"Just add seven to itself six times."}']
    model = HintAwareModel(report=[LOW_REWARD_REPORT, LOW_REWARD_REPORT], propose=proposals)
    turn = await run_method("meta-reasoner-dynamic", model)
    assert list_actions(turn)[1] == "Add seven to itself six times."
    assert [name for name in turn.rounds[2].signals if name.startswith("new")] == ["new in round 2"]
    assert "It is stuck." in model.get_transcripts("propose")[0]
    assert "Six sevens" not in model.get_transcripts("propose")[0]


async def test_no_strategy_is_requested_beyond_max_arms():
    model = HintAwareModel(report=[LOW_REWARD_REPORT] * 3)
    await run_method("meta-reasoner-dynamic", model, {"max_arms": 8})
    assert len(model.get_transcripts("propose")) == 1


async def test_a_reopened_run_keeps_what_the_bandit_learned():
    model = HintAwareModel(
        report=[LOW_REWARD_REPORT, LOW_REWARD_REPORT, HIGH_REWARD_REPORT, build_report_reply(), LOW_REWARD_REPORT]
    )
    async with create_scripted_session(model, method="meta-reasoner-static") as session:
        await session.ask(QUESTION)
        session.send(events.Hint(text=HINT))
        await session.run
        actions = list_actions(session.state.turn)
    assert actions[5] == actions[2] != actions[1]
