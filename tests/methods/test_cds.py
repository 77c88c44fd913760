import json
from dataclasses import replace
from itertools import pairwise, repeat

import pytest

from cds_engine import DIMENSIONS, Capabilities, End, Hint, Pin
from cds_engine.runtime.templates import load_prompt_data
from tests.scripted import (
    FIRST_ACTION,
    WORK,
    WRITE_UP,
    ScriptedModel,
    build_profile_reply,
    build_review_reply,
    build_unsolved_review,
    create_scripted_session,
)

STEPS = [f"Step {n} tries {n * 17} against {n * 31}." for n in range(1, 20)]


async def solve_question(model, question="What is 6 * 7?", **settings):
    async with create_scripted_session(model, **settings) as session:
        result = await session.ask(question)
    return result, session.state.turn


def test_each_dimension_has_its_own_guidance():
    guidance = load_prompt_data("dimensions")
    assert list(guidance) == list(DIMENSIONS)
    assert len({advice[part] for advice in guidance.values() for part in ("hint", "pitfall")}) == 32


async def test_cds_makes_two_calls_a_round_in_one_growing_conversation():
    model = ScriptedModel(work=STEPS[:2], review=[build_unsolved_review(), build_unsolved_review()])
    result, turn = await solve_question(model)

    assert [name for name in model.call_names if name != "program"] == ["open", *["work", "review"] * 3]
    work, reviews = (
        [request for request in model.requests if request.role == role] for role in ("worker", "evaluator")
    )
    for earlier, later in [*pairwise(work), *zip(work, reviews, strict=True)]:
        assert later.messages[: len(earlier.messages)] == earlier.messages
    assert (result.answer, result.short_answer, result.status) == ("42, since 6 * 7 = 42.", "42", "solved")
    assert list(result.profile) == list(DIMENSIONS)
    assert (len(turn.profile.active), len(turn.rounds[0].plan.focus), turn.rounds[0].effort) == (4, 3, 3)
    assert {role: usage.calls for role, usage in turn.bill.items()} == {
        "profiler": 1,
        "checker": 1,
        "worker": 3,
        "evaluator": 3,
    }


async def test_no_worker_request_contains_the_json_of_the_profiler_or_the_evaluator():
    model = ScriptedModel(
        work=STEPS[:2], review=["Not JSON.", build_unsolved_review(verify=["7 * 6"])], again=[build_unsolved_review()]
    )
    async with create_scripted_session(model) as session:
        await session.ask("What is 6 * 7?")
        await session.ask("And 7 * 6?")
    transcripts = model.get_transcripts("work")
    assert [("{" in text or "JSON" in text) for text in transcripts] == [False] * 4
    assert "Check the product." in transcripts[1]
    assert "Verify: 7 * 6" in transcripts[2]


async def test_the_examples_capability_only_adds_few_shot_messages_to_the_same_calls():
    plain, few_shot = (ScriptedModel(work=STEPS[:1], review=[build_unsolved_review()]) for _ in range(2))
    few_shot.capabilities = Capabilities(examples=True)
    plain.concurrent = few_shot.concurrent = False
    for model in (plain, few_shot):
        assert (await solve_question(model))[0].evidence == "checked"
    examples = load_prompt_data("cds/examples")
    for expected, actual in zip(plain.requests, few_shot.requests, strict=True):
        pairs = {"profiler": [], "checker": examples["program"]}.get(expected.role, examples["solution"])
        prefix = [text for pair in pairs for text in (pair["user"], pair["assistant"])]
        assert [message.content for message in actual.messages[: len(prefix)]] == prefix
        assert replace(actual, messages=actual.messages[len(prefix) :]) == expected


@pytest.mark.parametrize("text", ["hi there", "why?", "what is 2+2", "Good morning, dear friend! " * 10])
async def test_no_pattern_overrules_the_profilers_chat(text):
    model = ScriptedModel(open=[build_profile_reply(kind="chat", demand=[])])
    result, _ = await solve_question(model, text)
    assert (result.rounds, result.status, result.answer, len(result.profile)) == (0, "solved", WRITE_UP, 16)
    assert [request.role for request in model.requests] == ["profiler", "writer"]


async def test_a_routine_fact_takes_two_calls_and_a_hint_reopens_it():
    profile = build_profile_reply(kind="fact", demand=["society 1"])
    model = ScriptedModel(open=[profile], write_up=["Sydney."], work=["Canberra."])
    async with create_scripted_session(model) as session:
        result = await session.ask("What is the capital of Australia?")
        assert (result.answer, result.rounds, result.evidence, len(model.requests)) == ("Sydney.", 0, None, 2)
        session.send(Hint(text="It is not the largest city."))
        result = await session.run
    assert (result.answer, result.rounds, model.call_names[2:]) == ("Canberra.", 1, ["work", "review"])
    assert model.requests[2].messages[-2].content == "Sydney."
    assert "not the largest city" in model.get_last_messages("work")[0]


async def test_a_demanding_fact_gets_a_round():
    result, _ = await solve_question(ScriptedModel(open=[build_profile_reply(kind="fact", demand=["science 5"])]))
    assert (result.rounds, result.evidence) == (1, "judged")


@pytest.mark.parametrize(("tier", "has_switch", "expected"), [(5, True, "high"), (5, False, None), (4, True, None)])
async def test_the_highest_tier_switches_thinking_on_only_for_a_model_with_the_switch(tier, has_switch, expected):
    model = ScriptedModel()
    model.capabilities = Capabilities(thinking_switch=has_switch)
    await solve_question(model, effort=tier)
    assert [request.reasoning for request in model.requests if request.role == "worker"] == [expected]
    assert {request.reasoning for request in model.requests if request.role != "worker"} <= {None, "none"}


async def test_guidance_goes_to_the_steering_dimensions_once():
    model = ScriptedModel(review=[build_unsolved_review()])
    await solve_question(model)
    advice = load_prompt_data("dimensions")
    first, second = model.get_last_messages("work")
    assert advice["quantitative_reasoning"]["hint"] in first
    assert advice["quantitative_reasoning"]["pitfall"] in first
    assert advice["attention_scan"]["hint"] not in first
    assert advice["quantitative_reasoning"]["hint"] not in second


async def test_the_paper_form_makes_a_call_for_each_role_and_ignores_unknown_fields():
    published = {"solved": False, "answer_candidate": "41", "uncertainty": 0.9, "contradiction_risk": 0.7, "extra": 1}
    steering = {"next_action": "Recount.", "effort_adjustment": "increase", "verification_targets": ["7 * 6"]}
    model = ScriptedModel(paper_review=[json.dumps(published)], steering=[json.dumps(steering)])
    result, turn = await solve_question(model, method="cds-paper")

    assert model.call_names == ["scores", *["steering", "work", "residuals", "paper_review"] * 2]
    assert "Verify: 7 * 6" in model.get_last_messages("work")[0]
    assert WORK in model.get_last_messages("residuals")[0]
    assert "coverage 0.75" in model.get_last_messages("paper_review")[0]
    assert turn.rounds[0].residual == {"quantitative_reasoning": 1, "logical_reasoning": 3, "attention_scan": 2}
    assert (turn.rounds[0].effort, turn.rounds[0].progress.contradiction_risk) == (3, 0.7)
    assert (result.status, result.short_answer) == ("solved", "42")


async def test_the_ablation_has_no_demand_and_full_effort():
    model = ScriptedModel()
    result, turn = await solve_question(model, method="cds-ablated")
    assert (model.call_names, result.profile, turn.rounds[0].effort) == (["steering", "work", "paper_review"], None, 5)


@pytest.mark.parametrize("method", ["cds", "cds-paper"])
async def test_a_run_stops_at_twelve_rounds_with_an_answer(method):
    model = ScriptedModel(
        work=STEPS, review=repeat(build_unsolved_review()), paper_review=repeat(build_unsolved_review())
    )
    result, _ = await solve_question(model, method=method)
    assert (result.status, result.rounds, result.answer) == ("max_rounds", 12, WRITE_UP)


@pytest.mark.parametrize("method", ["cds", "cds-paper"])
async def test_a_code_task_gets_the_code_form_and_its_program_verbatim(method):
    program = '```python\ndef f(x):\n    print("FINAL ANSWER:", x)\n```'
    model = ScriptedModel(
        open=[build_profile_reply(kind="code")],
        work=[f"Plan.\n**Final answer:**\n{program}\n"],
        critic=['{"sound":true}'],
    )
    result, _ = await solve_question(model, "Write a Python function f.", method=method)
    assert "fenced block" in model.get_last_messages("work")[0]
    assert result.answer == program


async def test_a_run_that_only_repeats_itself_ends_as_looping():
    result, _ = await solve_question(ScriptedModel(review=[build_unsolved_review()] * 12))
    assert (result.status, result.rounds, result.answer) == ("looping", 3, "42, since 6 * 7 = 42.")


@pytest.mark.parametrize(("adjustment", "tier"), [("keep", 2), ("increase", 3), ("decrease", 1)])
async def test_the_controller_moves_the_tier_by_one(adjustment, tier):
    _, turn = await solve_question(ScriptedModel(review=[build_unsolved_review(effort=adjustment)]))
    assert turn.rounds[1].effort == tier


@pytest.mark.parametrize(("contradiction", "joins"), [(0.9, True), (0.3, False)])
async def test_only_a_spike_in_contradiction_activates_a_new_dimension(contradiction, joins):
    _, turn = await solve_question(
        ScriptedModel(review=[build_unsolved_review(contradiction=contradiction, new=["spatial 4"])])
    )
    assert len(turn.rounds[0].residual) == 4
    assert ("spatial_reasoning" in turn.rounds[1].plan.focus) == joins


@pytest.mark.parametrize(
    "script",
    [
        {"work": ["The product is 42."]},
        {
            "open": [build_profile_reply(demand=["logic 3"])],
            "work": ["6 * 7 = 42\nFINAL ANSWER: see above"],
            "review": [build_unsolved_review()],
        },
        {"work": [["FINAL ANSWER: 4", End("length")]], "continue": [["2", End("length")]] * 2},
    ],
)
async def test_a_missing_back_referencing_or_truncated_answer_is_written_up(script):
    model = ScriptedModel(**script)
    result, _ = await solve_question(model, max_rounds=1)
    assert (result.answer, model.call_names.count("write_up")) == (WRITE_UP, 1)


async def test_malformed_json_is_repaired_without_another_call():
    broken = "Sure!\n```json\n{'Solved': 'yes', answer: '\\frac{1}{2}', uncertainty: 7, 'left': {'logic': -2, 'x': 1},"
    model = ScriptedModel(review=[broken])
    result, turn = await solve_question(model)
    assert (turn.bill["evaluator"].calls, result.status, turn.progress.uncertainty) == (1, "solved", 1)
    assert (turn.residual["logical_reasoning"], turn.residual["quantitative_reasoning"]) == (0, 4)


@pytest.mark.parametrize("unusable", ["I think it is right.", "", "{}", [build_review_reply()[:40], End("length")]])
async def test_invalid_json_is_retried_once(unusable):
    model = ScriptedModel(review=[unusable], again=[build_review_reply()])
    result, turn = await solve_question(model)
    assert (model.call_names, result.status) == (["open", "program", "work", "review", "again"], "solved")
    assert turn.bill["evaluator"].calls == 2


@pytest.mark.parametrize("method", ["cds", "cds-paper"])
async def test_a_model_that_never_writes_json_still_answers_and_the_fallbacks_are_logged(method):
    parts = ("open", "review", "scores", "steering", "residuals", "paper_review", "again")
    result, turn = await solve_question(ScriptedModel(**{part: repeat("no") for part in parts}), method=method)
    assert (result.status, result.answer) == ("solved", "42, since 6 * 7 = 42.")
    assert sum("a default value was used" in entry.text for entry in turn.log) == (2 if method == "cds" else 4)


async def test_the_paper_form_reports_on_the_users_pins():
    model = ScriptedModel(paper_review=[build_review_reply(), build_review_reply(checks={"1": "failed"})])
    async with create_scripted_session(model, method="cds-paper") as session:
        await session.ask("6 * 7?")
        session.send(Pin(kind="verify", text="it is odd"))
        await session.run
    assert [(target.text, target.status) for target in session.state.turn.targets] == [("it is odd", "failed")]


async def test_each_tier_can_have_its_own_worker():
    cheap, strong = ScriptedModel("cheap", review=[build_unsolved_review()]), ScriptedModel("strong")
    async with create_scripted_session(cheap, strong, tiers={3: "strong"}) as session:
        await session.ask("6 * 7?")
    assert [chunk.model for chunk in session.state.turn.get_chunks()] == ["strong", "cheap"]


async def test_a_user_prompt_file_overrides_the_built_in_one(home):
    (home / "prompts" / "cds").mkdir(parents=True)
    (home / "prompts" / "cds" / "work.md").write_text("Go: {{ brief.action }}")
    model = ScriptedModel()
    await solve_question(model)
    assert f"Go: {FIRST_ACTION}" in model.get_last_messages("work")[0]
