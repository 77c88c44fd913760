import json
from itertools import repeat

import pytest

from cds_engine import Capabilities, Force, Hint
from cds_tui.views.reports import render_evidence
from tests.methods.evidence_helpers import (
    INCONCLUSIVE,
    build_answer_reply,
    create_code_model,
    format_code_block,
    solve_with_evidence,
)
from tests.scripted import (
    WORK,
    Gate,
    ScriptedModel,
    build_comparison_reply,
    build_profile_reply,
    create_scripted_session,
    wait_until,
)

RIDDLE = build_profile_reply(demand=["logic 3"])
DOUBLE = "Write double(x).\n>>> double(2)\n4\n>>> double(-1)\n-2\n"


@pytest.mark.parametrize(("expression", "answer"), [("10 / 3", "3.33"), ("20 / 3", "$6.67")])
async def test_the_evaluator_decides_whether_a_rounded_answer_matches_the_program(expression, answer):
    comparison = build_comparison_reply(answer, answer, same=True)
    model = ScriptedModel(
        program=[format_code_block(f"print({expression})")], work=[f"FINAL ANSWER: {answer}"], compare=[comparison]
    )
    result, _ = await solve_with_evidence(model)
    assert (result.answer, result.evidence, result.rounds) == (answer, "checked", 1)


async def test_a_program_runs_concurrently_with_the_worker_and_checks_the_answer():
    gate = Gate()
    model = ScriptedModel(work=[[gate, WORK]])
    async with create_scripted_session(model) as session:
        run = session.ask("What is 6 * 7?")
        await wait_until(session, lambda turn: turn.checks)
        gate.open()
        result = await run
    assert (result.status, result.evidence, result.rounds, len(model.requests)) == ("solved", "checked", 1, 4)
    assert "print(6 * 7)\n  Output:\n  42" in render_evidence(session.state.turn)


@pytest.mark.parametrize(
    ("computed", "answer", "rounds"),
    [
        ("0.1 + 0.2", "0.3", 1),
        ("10 / 3", "3.34", 2),
        ("10 / 3", "3", 2),
        ("5 / 6", "5/6", 1),
        ("5 / 6", "6/7", 2),
    ],
)
async def test_a_program_confirms_an_answer_only_if_it_has_the_same_value(computed, answer, rounds):
    model = ScriptedModel(
        program=[format_code_block(f"print({computed})")],
        work=[f"FINAL ANSWER: {answer}"] * 2,
        attempt=repeat(INCONCLUSIVE),
        compare=repeat(build_comparison_reply(same=False)),
    )
    result, _ = await solve_with_evidence(model, max_rounds=2)
    assert (result.rounds, result.evidence == "checked") == (rounds, rounds == 1)


@pytest.mark.parametrize(
    "source", ["print(42)", "x = 42\nprint(x)", "import no_such_module\nprint(6 * 7)", "print(1 +"]
)
async def test_an_inconclusive_program_neither_passes_nor_fails(source):
    result, _ = await solve_with_evidence(ScriptedModel(program=[format_code_block(source)]))
    assert (result.evidence, result.rounds, result.rivals) == ("agreed", 1, ())


async def test_disagreement_becomes_a_target_raises_the_risks_and_is_resolved():
    model = ScriptedModel(work=[build_answer_reply(41), WORK])
    result, turn = await solve_with_evidence(model)
    first = turn.rounds[0].progress
    assert not first.solved
    assert first.contradiction_risk > turn.settings.loop.risk_spike
    assert "A program gives 42, where the work gives 41" in model.get_last_messages("work")[1]
    assert (result.short_answer, result.evidence, result.rivals, result.rounds) == ("42", "checked", (), 2)


async def test_attempts_receive_the_users_hints_but_not_the_trace():
    model = ScriptedModel(
        open=[RIDDLE], work=[WORK, build_answer_reply(33)], attempt=[build_answer_reply(42), build_answer_reply(33)]
    )
    async with create_scripted_session(model) as session:
        await session.ask("What is 6 * 7?")
        session.send(Hint(text="use base 13"))
        result = await session.run
    attempts = [request for request, part in zip(model.requests, model.call_names, strict=True) if part == "attempt"]
    assert not any("Six sevens" in message.content for request in attempts for message in request.messages)
    assert "use base 13" in attempts[1].messages[-1].content
    assert (result.short_answer, result.evidence, result.rivals) == ("33", "agreed", ())


async def test_code_is_run_against_the_tasks_examples_until_it_passes():
    programs = [f"FINAL ANSWER:\n{format_code_block(f'def double(x): return {body}')}" for body in ("x * x", "2 * x")]
    model = create_code_model(*programs)
    result, _ = await solve_with_evidence(model, DOUBLE)
    assert "double(-1)" in model.get_last_messages("work")[1]
    assert (result.evidence, result.rounds) == ("tested", 2)


async def test_a_program_that_reads_input_is_run_on_the_samples():
    task = "Add them.\nSample Input 1\n\n2 3\n\nSample Output 1\n\n5\n\nAs 2 + 3 = 5."
    work = f"FINAL ANSWER:\n{format_code_block('print(sum(map(int, input().split())))')}"
    result, _ = await solve_with_evidence(create_code_model(work), task)
    assert result.evidence == "tested"


async def test_examples_that_cannot_run_leave_the_answer_judged():
    work = f"FINAL ANSWER:\n{format_code_block('import no_such_module')}"
    result, _ = await solve_with_evidence(create_code_model(work), DOUBLE)
    assert (result.evidence, result.rounds) == ("judged", 1)


@pytest.mark.parametrize(("objections", "evidence", "rounds"), [(1, "judged", 2), (9, "unsettled", 3)])
async def test_a_demanding_proof_goes_to_a_critic_who_has_not_seen_the_trace(objections, evidence, rounds):
    objection = json.dumps({"flaw": "n = 1 is missed", "sound": False})
    model = ScriptedModel(
        open=[build_profile_reply(kind="proof")], critic=[*[objection] * objections, '{"sound":true}']
    )
    result, _ = await solve_with_evidence(model)
    critic = model.requests[model.call_names.index("critic")]
    assert [message.role for message in critic.messages] == ["user"]
    assert "n = 1 is missed" in model.get_last_messages("work")[1]
    assert (result.evidence, result.rounds) == (evidence, rounds)


@pytest.mark.parametrize(
    ("script", "settings", "calls", "evidence"),
    [
        ({"open": [build_profile_reply(kind="text")]}, {}, 3, "judged"),
        ({"open": [build_profile_reply(kind="chat")]}, {}, 2, None),
        ({}, {"verify": "off"}, 3, "judged"),
        ({"review": ["no JSON"], "again": ["no JSON"]}, {"verify": "off"}, 4, "unsettled"),
        ({}, {"verify": "always"}, 4, "checked"),
        ({}, {"method": "cds-paper"}, 5, None),
    ],
)
async def test_evidence_costs_calls_only_where_it_is_sought(script, settings, calls, evidence):
    model = ScriptedModel(**script)
    result, _ = await solve_with_evidence(model, "Tell me", **settings)
    assert (len(model.requests), result.evidence) == (calls, evidence)


async def test_a_forced_answer_is_unsettled_and_leaves_no_attempt_running():
    gates = Gate(), Gate()
    async with create_scripted_session(ScriptedModel(work=[[gates[0]]], program=[[gates[1]]])) as session:
        run = session.ask("What is 6 * 7?")
        for gate in gates:
            await gate.reached.wait()
        run.send(Force())
        result = await run
    assert (result.evidence, result.usage.calls) == ("unsettled", 4)


async def test_attempts_decide_for_a_model_that_cannot_critique():
    model = ScriptedModel(work=[build_answer_reply(41)], review=['{"solved":false}'], attempt=[build_answer_reply(42)])
    model.capabilities = Capabilities(critique=False)
    result, _ = await solve_with_evidence(model)
    assert (result.short_answer, result.evidence, result.rivals, result.rounds) == ("42", "checked", ("41",), 1)
    assert "ask" not in model.get_last_messages("review")[0].split("next:")[1]


@pytest.mark.parametrize(("quoted_second", "evidence"), [("Ed", "agreed"), ("Ivy", "unsettled")])
async def test_a_comparison_counts_only_if_it_quotes_each_answer(quoted_second, evidence):
    model = ScriptedModel(
        open=[build_profile_reply(demand=["logic 3"])],
        work=["FINAL ANSWER: Ivy\nShe finished before the others did."],
        attempt=["FINAL ANSWER: Ed"],
        compare=[build_comparison_reply("Ivy", quoted_second, same=True)],
    )
    result, _ = await solve_with_evidence(model, loop={"extra_attempts": 1, "extra_rounds": 0})
    assert (result.short_answer, result.evidence) == ("Ivy", evidence)
