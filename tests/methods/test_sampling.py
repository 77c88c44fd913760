"""Chain of thought, self-consistency and Tree of Thoughts."""

from itertools import repeat

import pytest

from cds_engine import Capabilities, CdsError, End, Usage, events
from cds_engine.methods.self_consistency import compute_lead_probability
from tests.methods.helpers import HINT, QUESTION, HintAwareModel, run_method
from tests.scripted import WORK, ScriptedModel, build_comparison_reply, create_scripted_session


def build_answer_replies(*values):
    return [f"Some work.\nFINAL ANSWER: {value}" for value in values]


def build_rating_replies(*words):
    return [f'{{"rating":"{word}"}}' for word in words]


async def test_cot_returns_its_complete_reply():
    assert (await run_method("cot", HintAwareModel())).outcome.answer == WORK


@pytest.mark.parametrize("method", ["cot", "self-consistency"])
async def test_a_small_model_sees_the_same_solutions_as_in_cds(method):
    in_cds, in_other = ScriptedModel(), HintAwareModel()
    in_cds.capabilities = in_other.capabilities = Capabilities(examples=True)
    async with create_scripted_session(in_cds) as session:
        await session.ask(QUESTION)
    await run_method(method, in_other)

    def extract_solutions(requests):
        return {m.content for r in requests for m in r.messages if "\nFINAL ANSWER:" in m.content} - {WORK}

    # The worker of `cds` sees a shorter form of the last one, and its independent attempts see them all.
    assert extract_solutions(in_other.requests[:1]) == extract_solutions(in_cds.requests[-1:]) != set()


@pytest.mark.parametrize(
    ("leader", "second", "chance"),
    [(4, 0, 0.9688), (6, 1, 0.9648), (8, 2, 0.9673), (9, 3, 0.9539), (3, 0, 0.9375), (5, 1, 0.9375), (7, 2, 0.9453)],
)
def test_the_lead_probability_matches_reference_values(leader, second, chance):
    assert compute_lead_probability(leader, second) == pytest.approx(chance, abs=1e-4)


@pytest.mark.parametrize(("dissenters", "samples"), [(0, 4), (1, 7), (2, 10), (3, 12)])
async def test_sampling_stops_at_the_first_clear_lead(dissenters, samples):
    turn = await run_method("self-consistency", HintAwareModel(work=build_answer_replies(*[41] * dissenters)))
    assert (turn.outcome.status, turn.outcome.short_answer, turn.usage.calls) == ("solved", "42", samples)


async def test_equal_answers_vote_together_and_different_units_apart():
    turn = await run_method(
        "self-consistency",
        HintAwareModel(
            work=build_answer_replies("5", "5 km", "5.0", "5 miles"), compare=repeat(build_comparison_reply(same=False))
        ),
        max_rounds=1,
    )
    assert turn.rounds[0].signals["votes"] == "5 (2), 5 km (1), 5 miles (1)"
    assert turn.outcome.status == "max_rounds"


async def test_a_split_vote_ends_at_max_samples_with_a_note():
    turn = await run_method(
        "self-consistency", HintAwareModel(work=build_answer_replies(1, 2, 2, 1, 2, 3)), {"max_samples": 6}
    )
    assert (turn.outcome.short_answer, turn.outcome.status, turn.usage.calls) == ("2", "max_rounds", 6)
    assert "6 samples" in turn.outcome.note


async def test_a_spent_budget_gives_the_leader_rather_than_the_last_sample():
    expensive_sample = [*build_answer_replies(8), End(usage=Usage(output=100_000))]
    turn = await run_method(
        "self-consistency", HintAwareModel(work=[*build_answer_replies(7, 7, 7), expensive_sample]), max_tokens=100_000
    )
    assert (turn.outcome.short_answer, turn.outcome.status, turn.usage.calls) == ("7", "budget", 4)


async def test_truncated_samples_neither_vote_nor_end_the_vote():
    truncated_reply = [build_answer_replies(4)[0], End("length")]
    model = HintAwareModel(work=[truncated_reply] * 3, **{"continue": [["0", End("length")]] * 6})
    turn = await run_method("self-consistency", model)
    assert turn.rounds[-1].signals["votes"] == "42 (4)"


@pytest.mark.parametrize(
    "reply",
    [
        "FINAL ANSWER:\n```python\nprint({})\n```",
        "FINAL ANSWER: Air scatters the short waves of light far more than the long ones, so the sky is blue{}.",
    ],
)
async def test_essays_and_programs_get_one_batch(reply):
    turn = await run_method("self-consistency", HintAwareModel(work=[reply.format("!" * n) for n in range(40)]))
    assert (turn.outcome.status, turn.outcome.answer, turn.usage.calls) == ("solved", reply.format(""), 4)


async def test_a_pin_restarts_the_count_once_and_not_every_round():
    async with create_scripted_session(
        HintAwareModel(work=build_answer_replies(1, 1, 1, 1, 2)), method="self-consistency"
    ) as session:
        await session.ask(QUESTION)
        session.send(events.Pin(kind="verify", text=HINT))
        await session.run
        assert session.state.turn.rounds[-1].signals["votes"] == "46 (6), 2 (1)"


async def test_tot_extends_only_the_best_paths():
    model = HintAwareModel(
        work=["Dead end.", "Fair start.", "Good start."], rate=build_rating_replies("impossible", "likely", "Sure")
    )
    turn = await run_method("tot", model)
    later = model.get_transcripts("work")[3:]
    assert ["Good start." in request for request in later] == [True] * 3 + [False] * 3
    assert not any("Dead end." in request for request in later)
    assert turn.rounds[0].signals == {"depth": "1 of 4", "branch-1": 0, "branch-2": 0.5, "branch-3": 1}
    assert len(model.get_transcripts("rate")) == 3 + 2, "duplicates are rated once"


async def test_tot_prefers_a_sure_start_to_a_doubtful_answer_but_keeps_the_answer():
    work = [*build_answer_replies(41), "Good start.", "Dead end.", "Oh dear.", "Oh dear.", "Oh dear."]
    model = HintAwareModel(work=work, rate=build_rating_replies("likely", "sure", "impossible", "impossible"))
    turn = await run_method("tot", model)
    assert (len(turn.rounds), turn.outcome.answer) == (2, "41")


@pytest.mark.parametrize(("max_rounds", "calls"), [(12, 42), (2, 18)])
async def test_tot_is_instructed_to_finish_at_its_last_level(max_rounds, calls):
    model = HintAwareModel(work=[f"Step {n}." for n in range(21)])
    turn = await run_method("tot", model, max_rounds=max_rounds)
    assert sum(request.endswith("Finish the solution.") for request in model.get_transcripts("work")) == 6
    assert (turn.usage.calls, turn.outcome.short_answer) == (calls + 1, "42")


async def test_an_unknown_option_is_named():
    with pytest.raises(CdsError, match="deepth"):
        await run_method("tot", HintAwareModel(), {"deepth": 2})
