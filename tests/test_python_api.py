"""The public API, as called from a script or a notebook."""

import asyncio
import contextvars
import inspect
import pickle
import signal
import subprocess
import sys
from functools import reduce

import pytest

import cds_engine as cds
from tests.fake_servers import FakeServer, Reply
from tests.scripted import Gate, ScriptedModel, create_scripted_session

QUESTION = "What is 6 * 7?"


def test_solve_returns_a_result_and_saves_the_events_that_it_reported():
    received_events = []
    result = cds.solve(QUESTION, model=ScriptedModel(), on_event=received_events.append)
    assert (result.short_answer, result.status) == ("42", "solved")
    saved = cds.load_session(result.session)
    assert cds.Result.of(reduce(cds.fold, received_events, cds.State(id=result.session)), saved.path) == result
    assert cds.Result.of(saved.state, saved.path) == result


def test_nothing_is_written_without_save(home):
    assert cds.solve(QUESTION, model=ScriptedModel(), save=False).path is None
    assert not home.exists()


async def test_solve_works_inside_a_running_loop_and_keeps_the_callers_context():
    trace_id, trace_ids = contextvars.ContextVar("trace_id"), set()
    trace_id.set("mine")
    assert cds.solve(QUESTION, model=ScriptedModel(), on_event=lambda _: trace_ids.add(trace_id.get(None))).answered
    assert trace_ids == {"mine"}


@pytest.mark.parametrize("call", ["cell()", "asyncio.new_event_loop().run_until_complete(notebook())"])
def test_an_interrupt_stops_the_run_and_saves_it(call):
    with FakeServer(script=Reply("Thinking", fault="stall")) as upstream:
        program = f"""
import asyncio, cds_engine as cds
def cell():
    show = lambda event: event.type == "streamed" and print(event.text, flush=True)
    cds.solve("Why?", model="openai/test", api_base="{upstream.url}", method="direct", on_event=show)
async def notebook():
    cell()
try:
    {call}
except KeyboardInterrupt:
    print(cds.load_session("last").state.turn.outcome.status)
"""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
            assert process.stdout.readline() == "Thinking\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate() == ("stopped\n", "")
        upstream.calls[0].closed.wait()


async def test_cancelling_solve_async_stops_the_run_and_saves_it():
    gate = Gate()
    task = asyncio.create_task(cds.solve_async(QUESTION, model=ScriptedModel(work=[["Six", gate]])))
    await gate.reached.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert cds.load_session("last").state.turn.outcome.status == "stopped"


async def test_a_failed_run_names_its_session_which_can_be_resumed():
    model = ScriptedModel(work=[cds.ModelError("Out of credit.")])
    with pytest.raises(cds.RunFailed, match=r"^Out of credit\.$") as exc_info:
        await cds.solve_async(QUESTION, model=model)
    result = pickle.loads(pickle.dumps(exc_info.value)).result
    async with cds.Session.open(result.session, models=cds.ModelPool(model)) as session:
        assert (await session.resume()).short_answer == "42"
    assert model.call_names.count("open") == 1


def test_an_exception_in_a_custom_model_keeps_its_traceback():
    bug = ZeroDivisionError("mine")
    with pytest.raises(cds.RunFailed) as exc_info:
        cds.solve(QUESTION, model=ScriptedModel(open=[bug]))
    assert exc_info.value.__cause__ is bug


def test_an_error_in_the_callback_stops_the_run_and_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        cds.solve(QUESTION, model=ScriptedModel(open=[[Gate()]]), on_event=lambda _: 1 / 0)
    assert cds.load_session("last").state.turn.outcome.status == "stopped"


async def return_none(_):
    pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"question": " "}, "empty"),
        ({"question": [{"role": "user"}]}, "must be text, not list"),
        ({"attachments": ["notes.txt"]}, "list of Attachment"),
        ({"model": ScriptedModel}, "instance of a subclass of Model"),
        ({"model": "openai/test", "api_base": "localhost"}, "must be a URL"),
        ({"api_base": "http://127.0.0.1:9/v1"}, "goes with a model's id"),
        ({"api_key": "secret"}, "CDS_API_KEY"),
        ({"method": "cdss"}, "Did you mean 'cds'"),
        ({"method": None}, "must be a method's name"),
        ({"method": return_none}, "must return an Outcome, not NoneType"),
        ({"on_event": return_none}, "plain function"),
        ({"max_round": 3}, "Did you mean 'max_rounds'"),
        ({"max_rounds": 0}, "'max_rounds' should be greater than 0"),
    ],
)
def test_an_invalid_argument_is_named_before_any_call(arguments, message):
    model = ScriptedModel()
    with pytest.raises(cds.CdsError, match=message):
        cds.solve(**{"question": QUESTION, "model": model, **arguments})
    assert model.requests == []


async def test_a_session_rejects_invalid_commands_and_any_use_after_close():
    async with create_scripted_session(ScriptedModel()) as session:
        run = session.ask(QUESTION)
        for invalid_command in ("stop", cds.Stop):
            with pytest.raises(cds.CdsError, match="is not a command"):
                run.send(invalid_command)
        assert (await run).status == "solved"
    for operation in (lambda: session.ask("Again?"), lambda: session.send(cds.Hint(text="More."))):
        with pytest.raises(cds.CdsError, match="closed"):
            operation()
    assert not session.running


def test_completion_and_help_show_the_api():
    assert {"solve", "Session", "CdsError"} <= set(dir(cds))
    assert list(inspect.signature(cds.solve).parameters) == list(inspect.signature(cds.solve_async).parameters)
    with pytest.raises(AttributeError, match="module 'cds_engine' has no attribute 'solv'"):
        _ = cds.solv
