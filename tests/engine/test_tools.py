"""The worker's `python run` blocks, from the model's reply to the sandbox and back."""

import asyncio
import json
import os
from functools import partial

import pytest

from cds_engine import (
    End,
    Force,
    Hint,
    Interpreter,
    ModelPool,
    Outcome,
    Pause,
    Plan,
    Resume,
    Session,
    Settings,
    Stop,
    Usage,
    check_sandbox,
    events,
    fork_session,
    load_session,
    method_names,
)
from cds_engine.tools.sandbox.process import SandboxProcess
from tests.scripted import (
    WORK,
    Gate,
    ScriptedModel,
    build_unsolved_review,
    create_scripted_session,
    drain_event_loop,
    wait_until,
)
from tests.tools.fault_injection import break_sandbox

QUESTION = "What is 6 times 7?"
ENDLESS_LOOP = "while True: pass"
LOST_VARIABLES = "variables and imports are lost"


def format_block(source, info="python run"):
    return f"I will compute it.\n```{info}\n{source}\n```\n"


def create_session(model, **settings):
    return create_scripted_session(model, **{"method": "cot", "tools": "on", **settings})


async def run_question(model, **settings):
    async with create_session(model, **settings) as session:
        await session.ask(QUESTION)
    assert load_session(session.path).state == session.state
    return session.state.turn


def get_outputs(turn):
    return [program.output for program in turn.programs.values()]


def get_statuses(turn):
    return [program.status for program in turn.programs.values()]


def get_last_prompt(model):
    return "\n".join(message.content for message in model.requests[-1].messages)


@pytest.fixture
async def process_ids(monkeypatch):
    """A queue with the id of each process that has started for an interpreter."""
    await check_sandbox()  # The self-test starts a process of its own, once.
    queue, start = asyncio.Queue(), SandboxProcess.start

    async def record_start(*arguments, **options):
        process = await start(*arguments, **options)
        queue.put_nowait(process._child.pid)
        return process

    monkeypatch.setattr(SandboxProcess, "start", record_start)
    return queue


async def test_variables_persist_between_blocks_and_rounds():
    work = [format_block("six = 6"), format_block("six * 7"), WORK, format_block("print(six)\nsix + 1"), WORK]
    model = ScriptedModel(work=work, review=[build_unsolved_review()])
    turn = await run_question(model, method="cds", verify="off")
    assert list(turn.programs) == ["1/worker/block-1", "1/worker/block-2", "2/worker/block-1"]
    assert get_outputs(turn) == ["", "42", "6\n7"]
    assert LOST_VARIABLES not in get_last_prompt(model)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("def broken(:", "SyntaxError"),
        ("bytearray(10**10)", "Memory limit exceeded"),
        ("while True: print('x' * 1000)", "Output limit exceeded"),
    ],
)
async def test_an_error_reaches_the_model_as_text(source, expected):
    model = ScriptedModel(work=[format_block(source)])
    turn = await run_question(model)
    assert get_statuses(turn) == ["failed"]
    assert expected in get_last_prompt(model)
    assert len(model.requests[-1].messages[-1].content) < 5000
    assert turn.outcome.answer == WORK


async def test_a_timeout_reaches_the_model_as_text(monkeypatch):
    monkeypatch.setattr("cds_engine.runtime.worker.Interpreter", partial(Interpreter, timeout=0.2))
    model = ScriptedModel(work=[format_block(ENDLESS_LOOP)])
    await run_question(model)
    assert "Time limit exceeded: timeout=0.2 s." in get_last_prompt(model)
    assert LOST_VARIABLES in get_last_prompt(model)


@pytest.mark.parametrize("comment_count", [0, 300])
@pytest.mark.parametrize("split", [lambda text: [text], lambda text: text.splitlines(keepends=True), list])
async def test_invented_output_stops_the_reply_and_is_withdrawn(split, comment_count):
    block = format_block("".join(f"# step {index}\n" for index in range(comment_count)) + "6 * 7")
    invented = "".join(f"It prints 41 on line {index}.\n" for index in range(40))
    model = ScriptedModel(work=[[*split(block + invented), AssertionError("The reply was not stopped.")]])
    turn = await run_question(model)
    assert [chunk.text for chunk in turn.get_chunks()] == [block, WORK]
    assert get_outputs(turn) == ["42"]
    assert "It prints 41" not in get_last_prompt(model)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("~~~py run\n6 * 7\n~~~", ["42"]),
        ("1. First:\n   ```python run\n   6 * 7\n   ```\nIt prints 41.\n", ["42"]),
        ("````python run\nlen('''\n```\n''')\n````\nIt prints 41.\n", ["5"]),
        ("````markdown\n```python run\n6 * 7\n```\n````\nThat is the syntax.\n", []),
        ("```python run\n6 * 7\n", []),
        (format_block("print(42)", "python") + "FINAL ANSWER: 42", []),
    ],
)
async def test_only_a_closed_block_with_the_marker_runs(reply, expected):
    turn = await run_question(ScriptedModel(work=[reply.splitlines(keepends=True)]))
    assert get_outputs(turn) == expected
    assert turn.outcome.answer == (WORK if expected else reply.strip())


@pytest.mark.parametrize(("kind", "expected"), [("code", []), ("problem", ["42"])])
async def test_cds_runs_a_plain_block_unless_the_question_asks_for_code(kind, expected):
    profile = json.dumps({"kind": kind, "demand": ["quantitative 4", "logic 3"]})
    model = ScriptedModel(open=[profile], work=[format_block("print(6 * 7)", "python")])
    assert get_outputs(await run_question(model, method="cds", verify="off")) == expected


@pytest.mark.parametrize("method", method_names())
@pytest.mark.parametrize("tools", ["on", "off", None])
async def test_every_method_obeys_the_setting_and_only_cds_defaults_to_on(method, tools):
    replies = [format_block("6 * 7") + "FINAL ANSWER: 42"]

    class ComputingModel(ScriptedModel):
        def get_reply(self, name, request):
            return replies.pop() if replies and not request.schema else super().get_reply(name, request)

    turn = await run_question(ComputingModel(), method=method, tools=tools, verify="off")
    has_tools = tools == "on" or (tools is None and method == "cds")
    assert get_outputs(turn) == ["42"] * has_tools
    assert (turn.outcome.status, turn.outcome.short_answer) == ("solved", "42")


async def test_each_sample_has_its_own_interpreter():
    class CountingModel(ScriptedModel):
        def get_reply(self, name, request):
            is_first = "count = " not in request.messages[-2].content
            return format_block("count = globals().get('count', 0) + 1\ncount") if is_first else WORK

    options = {"self-consistency": {"max_samples": 3}}
    turn = await run_question(CountingModel(), method="self-consistency", method_options=options)
    assert get_outputs(turn) == ["1", "1", "1"]


@pytest.mark.parametrize(("sources", "expected_count"), [(range(20), 8), ([1, 2, 1, 3, 4], 3)])
async def test_the_block_limit_and_a_repeated_block_end_the_exchange(sources, expected_count):
    model = ScriptedModel(work=[format_block(source) for source in sources])
    turn = await run_question(model)
    assert (len(turn.programs), len(model.requests)) == (expected_count, expected_count + 1)
    assert "No more code can run" in model.requests[-1].messages[-1].content


async def test_the_process_starts_when_a_runnable_fence_opens(monkeypatch):
    await check_sandbox()
    starts, start = [], SandboxProcess.start
    monkeypatch.setattr(SandboxProcess, "start", lambda *args, **kwargs: starts.append(args) or start(*args, **kwargs))
    prose_gate, code_gate = Gate(), Gate()
    reply = ["Prose.\n```text\nno code\n```\n", prose_gate, "```python run\n", code_gate, "6 * 7\n```"]
    async with create_session(ScriptedModel(work=[reply])) as session:
        run = session.ask(QUESTION)
        await prose_gate.reached.wait()
        await drain_event_loop()
        assert not starts
        prose_gate.open()
        await code_gate.reached.wait()
        await drain_event_loop()
        assert len(starts) == 1
        assert not session.state.turn.programs
        code_gate.open()
        await run
    assert get_outputs(session.state.turn) == ["42"]
    assert len(starts) == 1


async def test_a_pause_holds_the_block_and_then_the_next_reply():
    gate = Gate()
    model = ScriptedModel(work=[[gate, format_block("6 * 7") + "FINAL ANSWER: 41"]])
    async with create_session(model) as session:
        run = session.ask(QUESTION)
        await gate.reached.wait()
        run.send(Pause())
        gate.open()
        await wait_until(session, lambda turn: not turn.in_flight)
        await drain_event_loop()
        assert not session.state.turn.programs
        assert "41" not in session.state.turn.get_chunks()[0].text
        run.send(Resume())
        await wait_until(session, lambda turn: turn.programs)
        run.send(Pause())
        await wait_until(session, lambda turn: get_statuses(turn) == ["succeeded"])
        await drain_event_loop()
        assert len(model.requests) == 1
        run.send(Resume())
        assert (await run).answer == WORK


async def test_a_forced_answer_is_given_the_output_of_the_last_block():
    model = ScriptedModel(work=[format_block("111 * 111")])
    async with create_session(model) as session:
        run = session.ask(QUESTION)
        await wait_until(session, lambda turn: turn.programs)
        run.send(Pause())
        await wait_until(session, lambda turn: get_statuses(turn) == ["succeeded"])
        run.send(Force())
        await run
    assert "12321" in get_last_prompt(model)


@pytest.mark.parametrize(("command", "expected_status"), [(Stop(), "stopped"), (Force(), "forced")])
async def test_stop_and_force_kill_a_running_block(command, expected_status, process_ids):
    async with create_session(ScriptedModel(work=[format_block(ENDLESS_LOOP)])) as session:
        run = session.ask(QUESTION)
        await wait_until(session, lambda turn: turn.programs)
        process_id = await process_ids.get()
        await drain_event_loop()
        run.send(command)
        await wait_until(session, lambda turn: get_statuses(turn) == ["interrupted"])
        assert (await run).status == expected_status
        with pytest.raises(ProcessLookupError):
            os.kill(process_id, 0)


async def test_a_limit_never_returns_an_intermediate_reply_as_the_answer():
    reply = ["FINAL ANSWER: 41, unless:\n" + format_block("6 * 7"), End(usage=Usage(output=10**6))]
    model = ScriptedModel(work=[reply])
    async with create_session(model, max_tokens=10**5) as session:
        session.ask(QUESTION)
        await wait_until(session, lambda turn: turn.outcome)
    turn = session.state.turn
    assert get_outputs(turn) == ["42"]
    assert not turn.outcome.answered
    assert "There is no answer yet" in turn.outcome.note


@pytest.mark.parametrize("is_fork", [False, True])
async def test_a_resume_and_a_fork_read_finished_blocks_from_the_log(is_fork):
    gate = Gate()
    async with create_session(ScriptedModel(work=[format_block("six = 6\nsix * 7"), [gate]])) as original:
        original.ask(QUESTION)
        await gate.reached.wait()
    model = ScriptedModel(work=[format_block("six")])
    path = fork_session(original.path, round=1) if is_fork else original.path
    async with Session.open(path, original.settings, models=ModelPool(model)) as session:
        assert (await session.resume()).answer == WORK
    started = [event.key for event in load_session(path).events if isinstance(event, events.ProgramStarted)]
    assert started == ["1/worker/block-1", "1/worker/block-2"]
    assert "42" in model.requests[0].messages[-1].content
    assert LOST_VARIABLES in model.requests[0].messages[-1].content
    assert "NameError" in get_outputs(session.state.turn)[1]


async def test_a_hint_during_a_block_reaches_the_next_round():
    model = ScriptedModel(work=[format_block("six = 6"), WORK, format_block("six")])
    async with create_session(model) as session:
        run = session.ask(QUESTION)
        await wait_until(session, lambda turn: turn.programs)
        run.send(Hint(text="Use base nine."))
        await run
    turn = session.state.turn
    assert [entry.used_in for entry in turn.log if entry.kind == "hint"] == [2]
    assert "Use base nine." in get_last_prompt(model)
    assert get_outputs(turn) == ["", "6"]


async def test_a_hint_after_a_forced_answer_does_not_rerun_the_interrupted_block():
    async with create_session(ScriptedModel(work=[format_block(ENDLESS_LOOP)])) as session:
        run = session.ask(QUESTION)
        await wait_until(session, lambda turn: turn.programs)
        run.send(Force())
        await run
        session.send(Hint(text="Use no loop."))
        assert (await session.run).answer == WORK
    assert get_statuses(session.state.turn) == ["interrupted"]


async def test_a_duplicate_step_key_is_an_error():
    async def work_twice(ctx):
        await ctx.next_round(done=False)
        await ctx.brief(Plan(action="Answer."))
        await ctx.work(ctx.task())
        await ctx.work(ctx.task())
        return Outcome(answer="42")

    settings, models = Settings(model="scripted", method="twice"), ModelPool(ScriptedModel())
    async with Session(settings, models=models, methods={"twice": work_twice}) as session:
        result = await session.ask(QUESTION)
    assert result.status == "error"
    assert "Duplicate step key '1/worker'" in result.note


async def test_the_fallback_is_reported_to_the_user_once(monkeypatch):
    break_sandbox(monkeypatch)
    turn = await run_question(ScriptedModel(work=[format_block("six = 6"), format_block("six * 7")]))
    assert get_outputs(turn) == ["", "42"]
    assert sum(entry.kind == "note" and "Monty" in entry.text for entry in turn.log) == 1


@pytest.mark.parametrize(("is_concurrent", "expected"), [(True, "agreed"), (False, "checked")])
async def test_a_program_needs_a_prose_solution_to_be_checked(is_concurrent, expected):
    """A concurrent attempt starts as a program; a later one complements the worker's program with prose."""
    model = ScriptedModel(work=[format_block("6 * 7")], attempt=["Seven sixes make 42.\nFINAL ANSWER: 42"])
    model.concurrent = is_concurrent
    turn = await run_question(model, method="cds", verify="auto")
    assert [bool(check.program) for check in turn.checks.values()] == [is_concurrent]
    assert turn.outcome.evidence == expected
