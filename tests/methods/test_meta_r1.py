import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.triggers import iterate_labelled_steps, select_triggered_steps, split_chunks
from cds_engine import Thought
from cds_engine.methods._triggers import compute_keyword_rate, find_chunk_end
from tests.methods.helpers import QUESTION, HintAwareModel, run_method
from tests.scripted import WORK, build_plan_reply, create_scripted_session

SHORT_CHUNK_OPTIONS = {"chunk_tokens": 2}
CHUNKS_WITHOUT_KEYWORDS = ["Six sevens make a product.\n\n", "This is never read."]
CHUNKS_WITH_KEYWORDS = ["Wait, maybe it is 43.\n\n", "This is never read."]
FACTUAL_ERROR_REPLY = '{"verdict":"Factual","advice":"Count the sevens again."}'


def list_checked_rounds(turn):
    return [call.round for call in turn.calls.values() if call.label == "check"]


def test_keywords_count_as_whole_words_in_any_case():
    assert compute_keyword_rate("LET the letter wait; not sure", "factual") == 1 / 8
    assert compute_keyword_rate("LET the letter wait; not sure", "thinking") == 2 / 8
    assert compute_keyword_rate("", "factual") == 0


def test_a_chunk_never_ends_inside_a_code_block():
    text = "Run this:\n```\na = 1\n\nb = 2\n```\n\nDone."
    assert text[find_chunk_end(text, 1) :] == "Done."


@given(st.lists(st.sampled_from(["word " * 200, "\n\n", "\n", "```"]), max_size=30).map("".join))
def test_chunks_lose_nothing_and_end_at_paragraphs(trace):
    chunks = list(split_chunks(trace))
    assert "".join(chunks) == trace
    assert all(chunk.endswith("\n\n") and len(chunk) > 2048 for chunk in chunks[:-1])


def test_the_benchmark_drops_unlabelled_steps_and_gives_the_controls_the_same_rate():
    solutions = [{"steps": ["a", "Let x", "unlabelled"], "label": 1}, {"steps": ["Assume y", "b"], "label": -1}]
    steps, wrong = zip(*iterate_labelled_steps(solutions), strict=True)
    assert wrong == (False, True, False, False)
    selected = select_triggered_steps(steps)
    assert (selected["keyword"], selected["periodic"], len(selected["random"])) == ([1, 2], [1, 3], 2)


@pytest.mark.parametrize(("difficulty", "strategy"), [("easy", "at once"), ("medium", "draft"), ("hard", "in full")])
async def test_the_plan_reaches_the_worker(difficulty, strategy):
    model = HintAwareModel(plan=[build_plan_reply(difficulty)])
    await run_method("meta-r1", model)
    [request] = model.get_transcripts("work")
    assert "Known: six; seven\nGoal: their product" in request
    assert strategy in request


@pytest.mark.parametrize(
    ("options", "checked"),
    [
        ({}, [2, 7]),
        ({"trigger": "periodic"}, [5]),
        ({"thresholds": {"thinking": 1}}, [5]),
        ({"trigger": "random", "chance": 0}, []),
        ({"trigger": "random", "chance": 1}, [1, 2, 3, 4, 5, 6, 7, 8]),
        ({"monitoring": False}, []),
    ],
)
async def test_the_trigger_selects_the_chunks_to_check(options, checked):
    turn = await run_method(
        "meta-r1",
        HintAwareModel(work=[CHUNKS_WITHOUT_KEYWORDS, CHUNKS_WITH_KEYWORDS, *[CHUNKS_WITHOUT_KEYWORDS] * 5]),
        {**SHORT_CHUNK_OPTIONS, **options},
    )
    assert list_checked_rounds(turn) == checked
    assert turn.outcome.status == "solved"


async def test_the_random_trigger_repeats_with_its_seed():
    options = {**SHORT_CHUNK_OPTIONS, "trigger": "random", "chance": 0.5}
    turns = [
        await run_method("meta-r1", HintAwareModel(work=[CHUNKS_WITHOUT_KEYWORDS] * 7), options, seed=seed)
        for seed in (1, 1, 2)
    ]
    assert list_checked_rounds(turns[0]) == list_checked_rounds(turns[1]) != list_checked_rounds(turns[2])


async def test_thinking_is_checked_and_resent_as_text_with_the_advice():
    model = HintAwareModel(
        work=[[Thought(CHUNKS_WITH_KEYWORDS[0]), Thought(CHUNKS_WITH_KEYWORDS[1])]], check=[FACTUAL_ERROR_REPLY]
    )
    turn = await run_method("meta-r1", model, SHORT_CHUNK_OPTIONS)
    assert CHUNKS_WITH_KEYWORDS[0] in model.get_transcripts("check")[0]
    *_, carried, advice = model.requests[-1].messages
    assert (carried.role, carried.content) == ("assistant", CHUNKS_WITH_KEYWORDS[0])
    assert "Count the sevens again." in advice.content
    assert turn.outcome.short_answer == "42"


async def test_an_error_in_the_last_chunk_is_corrected():
    turn = await run_method(
        "meta-r1", HintAwareModel(work=["Let it be 43.\nFINAL ANSWER: 43"], check=[FACTUAL_ERROR_REPLY])
    )
    assert (len(turn.rounds), turn.outcome.short_answer) == (2, "42")


async def test_the_answer_is_never_split_into_chunks():
    turn = await run_method(
        "meta-r1",
        HintAwareModel(work=[["So.\n**Final Answer**\n\n", "One part.\n\n", "Another."]]),
        SHORT_CHUNK_OPTIONS,
    )
    assert (len(turn.rounds), turn.outcome.answer) == (1, "One part.\n\nAnother.")


@pytest.mark.parametrize(
    ("options", "rounds", "note"),
    [
        ({}, 2, "The step budget of 2 was spent."),
        ({"budgets": {"easy": 3}}, 3, "The step budget of 3 was spent."),
        ({"termination": False}, 4, ""),
        ({"planning": False}, 4, ""),
    ],
)
async def test_the_step_budget_forces_the_answer(options, rounds, note):
    model = HintAwareModel(plan=[build_plan_reply("easy")], work=[CHUNKS_WITHOUT_KEYWORDS] * 9)
    turn = await run_method("meta-r1", model, {**SHORT_CHUNK_OPTIONS, **options}, max_rounds=4)
    assert (len(turn.rounds), turn.outcome.note) == (rounds, note)
    assert (turn.outcome.status, turn.outcome.short_answer) == ("max_rounds", "42")
    assert len(model.get_transcripts("plan")) == options.get("planning", True)


async def test_the_meta_model_plans_and_checks_and_is_billed():
    worker, meta = HintAwareModel(work=[f"Let me see. {WORK}"]), HintAwareModel("meta")
    async with create_scripted_session(worker, meta, method="meta-r1", roles={"meta": "meta"}) as session:
        result = await session.ask(QUESTION)
    assert (len(worker.requests), len(meta.requests), result.usage_by_role["meta"].calls) == (1, 2, 2)
