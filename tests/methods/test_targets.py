"""Verification targets that are run as code."""

import pytest

from cds_engine import Capabilities, Pin
from tests.methods.evidence_helpers import build_answer_reply, format_code_block, solve_with_evidence
from tests.scripted import (
    ScriptedModel,
    build_profile_reply,
    build_review_reply,
    build_unsolved_review,
    create_scripted_session,
)


async def get_statuses_after_pinning(model, *texts):
    async with create_scripted_session(model) as session:
        await session.ask("What is 6 * 7?")
        for text in texts:
            session.send(Pin(kind="verify", text=text))
        await session.run
    return [target.status for target in session.state.turn.targets if target.pinned]


@pytest.mark.parametrize("demand", ["quantitative 4", "logic 3"])
async def test_a_programs_verdict_on_a_pinned_target_outranks_the_evaluators(demand):
    programs = (
        format_code_block("# target 1\nprint(7 * 6 == 42)") + "\n" + format_code_block("# target 2\nprint(42 % 2 == 1)")
    )
    model = ScriptedModel(
        open=[build_profile_reply(demand=[demand])],
        review=[build_review_reply(), build_review_reply(checks={"2": "passed"})],
        target_programs=[programs],
    )
    assert await get_statuses_after_pinning(model, "7 * 6 = 42", "it is odd") == ["passed", "failed"]
    assert "A program refutes: it is odd" in model.get_last_messages("work")[2]


@pytest.mark.parametrize(
    "reply", ["NONE", format_code_block("# target 1\nprint(False)"), format_code_block("# target 1\nprint(1 / 0 > 1)")]
)
@pytest.mark.parametrize("has_examples", [False, True])
async def test_only_a_program_that_computes_a_verdict_can_refute_a_target(reply, has_examples):
    model = ScriptedModel(
        review=[build_review_reply(), build_review_reply(checks={"1": "passed"})], target_programs=[reply]
    )
    model.capabilities = Capabilities(examples=has_examples)
    assert await get_statuses_after_pinning(model, "1/2 ÷ 1/4 = 2") == ["passed"]


async def test_the_evaluators_targets_are_checked_once_an_answer_is_claimed():
    model = ScriptedModel(
        work=["Six sevens.", "Seven sixes."],
        review=[build_unsolved_review(verify=["42 is even"])] * 2,
        target_programs=[format_code_block("# target 1\nprint(42 % 2 == 0)")],
    )
    _, turn = await solve_with_evidence(model)
    assert [[target.status for target in each.progress.checked] for each in turn.rounds] == [[], [], ["passed"]]


async def test_an_objection_is_not_checked_by_a_program():
    model = ScriptedModel(work=[build_answer_reply(41), build_answer_reply(42)])
    result, _ = await solve_with_evidence(model, effort=4)
    assert (result.rounds, result.evidence, "target_programs" in model.call_names) == (2, "checked", False)
