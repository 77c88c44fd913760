"""End-to-end runs on a real model. It is too small to answer correctly, so only the run's structure is checked."""

import pytest

from cds_engine import DIMENSIONS, Force, Session, Settings, events, load_session
from tests.real_model import real_model_id  # noqa: F401

pytestmark = pytest.mark.real_model
QUESTION = "Mia has 3 apples and buys 4 more. How many apples has she now?"


def build_settings(model_id, method):
    return Settings(
        model={"id": model_id, "max_output": 300, "threads": 1}, method=method, max_rounds=1, loop={"extra_attempts": 1}
    )


@pytest.mark.parametrize("method", ["cds", "cds-paper"])
async def test_the_loop_runs_end_to_end(real_model_id, method):  # noqa: F811
    async with Session(build_settings(real_model_id, method)) as session:
        result = await session.ask(QUESTION)
    turn = session.state.turn

    assert result.answered, result.note
    assert result.answer.strip()
    assert list(result.profile) == list(DIMENSIONS)
    assert turn.rounds[0].progress
    assert {"profiler", "worker", "evaluator"} <= set(turn.bill)
    assert result.usage.cost == 0
    assert load_session(session.path).state == session.state
    if method == "cds":
        assert not any("a default value was used" in entry.text for entry in turn.log)
        assert turn.bill["evaluator"].cached_input > turn.bill["evaluator"].fresh_input


async def test_answer_can_be_forced_mid_chunk(real_model_id):  # noqa: F811
    async with Session(build_settings(real_model_id, "cds")) as session:
        run = session.ask(QUESTION)
        async for event in run:
            if isinstance(event, events.Streamed) and event.key == "1/worker":
                run.send(Force())
        result = await run
    assert (result.status, bool(result.answer)) == ("forced", True)
