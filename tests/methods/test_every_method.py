"""The runner's guarantees, tested with every method."""

import pytest

from cds_engine import Capabilities, End, Session, Usage, events, fork_session, load_session, method_names
from tests.methods.helpers import HINT, QUESTION, HintAwareModel, run_method
from tests.scripted import WORK, Gate, create_scripted_session, drain_event_loop, join_messages, wait_until

pytestmark = pytest.mark.parametrize("method", method_names())

START = "First I take six."


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def streaming_session(method, gate):
    """Yield a session blocked in its first chunk, and its model. On teardown, its file must match its state."""
    model = HintAwareModel(work=[[START, gate, f" {WORK}"]])
    async with create_scripted_session(model, method=method) as session:
        session.ask(QUESTION)
        await wait_until(session, lambda turn: any(chunk.text == START for chunk in turn.get_chunks()))
        await gate.reached.wait()
        await drain_event_loop()
        yield session, model
    assert load_session(session.path).state == session.state
    assert not session.state.turn.in_flight


@pytest.mark.parametrize("small", [False, True])
async def test_it_answers_and_bills_every_call(method, small):
    model = HintAwareModel()
    model.capabilities = Capabilities(examples=small)
    turn = await run_method(method, model)
    assert (turn.outcome.status, turn.outcome.short_answer) == ("solved", "42")
    assert turn.usage.calls == len(model.requests)
    assert any(entry.kind == "plan" for entry in turn.log)


async def test_a_pause_starts_no_call(streaming_session, gate):
    session, model = streaming_session
    session.send(events.Pause())
    request_count = len(model.requests)
    gate.open()
    await wait_until(session, lambda turn: not turn.in_flight)
    await drain_event_loop()
    assert len(model.requests) == request_count
    session.send(events.Resume())
    assert (await session.run).short_answer == "42"


async def test_a_hint_while_paused_interrupts_the_chunk_and_changes_the_answer(streaming_session):
    session, _ = streaming_session
    session.send(events.Pause())
    await drain_event_loop()
    session.send(events.Hint(text=HINT))
    session.send(events.Resume())
    assert (await session.run).short_answer == "46"
    assert [chunk.text for chunk in session.state.turn.get_chunks() if chunk.ending == "cut"] == [START]


@pytest.mark.parametrize("max_rounds", [1, 12])
@pytest.mark.parametrize(
    "steer", [events.Hint(text=HINT), events.Pin(kind="verify", text=HINT), events.RewriteAction(text=HINT)]
)
async def test_steering_reopens_a_finished_run_and_changes_the_answer(method, steer, max_rounds):
    model = HintAwareModel()
    async with create_scripted_session(model, method=method, max_rounds=max_rounds) as session:
        assert (await session.ask(QUESTION)).short_answer == "42"
        session.send(steer)
        result = await session.run
        assert "46" in result.answer
        assert (result.status, result.rounds) == ("solved", 2)
        assert len(model.requests) == len(session.state.turn.calls)


async def test_a_force_makes_one_call_that_sees_the_work(streaming_session):
    session, model = streaming_session
    request_count = len(model.requests)
    session.send(events.Force())
    result = await session.run
    assert (result.status, result.short_answer) == ("forced", "42")
    [write_up] = model.requests[request_count:]
    assert START in join_messages(write_up)


async def test_a_hint_reopens_a_forced_run(streaming_session):
    session, _ = streaming_session
    session.send(events.Force())
    await session.run
    session.send(events.Hint(text=HINT))
    assert (await session.run).short_answer == "46"


async def test_a_stopped_run_resumes_from_its_file_and_repeats_only_the_interrupted_call(method, gate):
    first, second = HintAwareModel(work=[[START, gate, WORK]]), HintAwareModel()
    async with create_scripted_session(first, method=method) as stopped:
        stopped.ask(QUESTION)
        await gate.reached.wait()
        await drain_event_loop()
    assert stopped.state.turn.outcome.status == "stopped"
    async with Session.open(stopped.path, models=create_scripted_session(second).models) as session:
        assert (await session.resume()).short_answer == "42"
        assert len(first.requests) + len(second.requests) == len(session.state.turn.calls) + 1


async def test_it_takes_over_a_fork_of_another_method(method):
    model = HintAwareModel(work=["An earlier idea.\nFINAL ANSWER: 41"])
    async with create_scripted_session(model, method="cot" if method == "direct" else "direct") as original:
        await original.ask(QUESTION)
    async with Session.open(fork_session(original.path, 1), models=original.models) as fork:
        fork.settings = fork.settings.model_copy(update={"method": method, "max_rounds": 1})
        result = await fork.resume()
    assert (result.status, result.short_answer, result.rounds) == ("solved", "42", 2)
    assert "An earlier idea." in model.get_transcripts("work")[1]


async def test_malformed_json_still_gives_the_answer(method):
    model = HintAwareModel(work=[f"Wait, let me see. {WORK}"])
    model.returns_malformed_json = True
    turn = await run_method(method, model, max_rounds=2)
    assert turn.outcome.answered
    assert "42" in turn.outcome.answer


async def test_a_run_with_only_truncated_replies_is_never_solved(method):
    model = HintAwareModel(**{part: [["It goes on", End("length")]] * 60 for part in ("work", "continue", "write_up")})
    model.returns_malformed_json = True
    turn = await run_method(method, model, max_rounds=2)
    assert turn.outcome.status in ("budget", "max_rounds")
    assert len(turn.rounds) <= 2


async def test_an_exhausted_budget_gives_an_answer_and_no_error(method):
    turn = await run_method(method, HintAwareModel(work=[[WORK, End(usage=Usage(output=100_000))]]), max_tokens=100_000)
    assert turn.outcome.status in ("budget", "solved")
    assert "42" in turn.outcome.answer
