"""The worker's exchange with the sandbox: a reply, the output of the block that ends it, and the next reply."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from cds_engine.answers import CodeBlock
from cds_engine.core import events
from cds_engine.core.messages import Message
from cds_engine.core.record import replace_surrogates
from cds_engine.core.state import Call, ProgramRun
from cds_engine.runtime.calls.caller import Caller, CallSpec
from cds_engine.runtime.recorder import Recorder, run_until_interrupted
from cds_engine.runtime.runnable_blocks import BlockScanner, find_runnable_block
from cds_engine.runtime.steps import StepRunner
from cds_engine.runtime.templates import render_prompt
lazy from cds_engine.tools import Interpreter, list_libraries

MAX_BLOCKS = 8
"""The maximum number of blocks run in one call of `Context.work`."""


class Worker:
    """One attempt at the question, with its own interpreter."""

    def __init__(
        self, recorder: Recorder, caller: Caller, steps: StepRunner, get_files: Callable[[], Mapping[str, Path]]
    ) -> None:
        self._recorder, self._caller, self._steps, self._get_files = recorder, caller, steps, get_files
        self._interpreter: Interpreter | None = None
        self._has_run_block = False
        self.last_request: CallSpec | None = None

    async def request_reply(self, call_spec: CallSpec) -> Call:
        """One reply, streamed into the trace. Its `ending` is "cut" if the user's input interrupted it."""
        turn, self.last_request = self._recorder.turn, call_spec
        earlier = turn.calls.get(call_spec.key)
        is_overtaken = call_spec.round < len(turn.rounds) or (turn.has_unseen_input and earlier and earlier.text)
        logged = earlier if earlier and (earlier.ending != "cut" or is_overtaken) else None
        return await self._steps.run(call_spec.key, logged, partial(self._stream_reply, call_spec))

    async def run_exchange(self, call_spec: CallSpec, *, runs_any_python: bool, answer_request: str) -> Call:
        """Alternate replies and blocks until a reply has no block. `runs_any_python` waives the `run` marker."""
        instructions = Message("user", render_prompt("tools", libraries=list_libraries()), keep=True)
        exchange = [] if instructions in call_spec.messages else [instructions]
        sources: list[str] = []
        key, is_last = call_spec.key, False
        needs_block = bool(answer_request)
        for number in count(1):
            should_stop = partial(self._should_stop_reply, call_spec, BlockScanner(runs_any_python))
            until = call_spec.until if is_last else should_stop
            reply = await self.request_reply(
                replace(
                    call_spec,
                    key=key,
                    messages=[*call_spec.messages, *exchange],
                    until=until,
                    block_info="python run" if needs_block else "",
                )
            )
            block = None if is_last or reply.ending == "cut" else find_runnable_block(reply.text, runs_any_python)
            if not block:
                break
            program = await self._run_block(f"{call_spec.key}/block-{number}", reply, block)
            if not program and reply.text[block.end :].strip():
                break  # It was logged without tools, as a complete reply.
            key = f"{call_spec.key}/reply-{number + 1}"
            if not program or (key not in self._recorder.turn.calls and self._is_superseded(call_spec.round)):
                reply = replace(reply, ending="cut")
                break
            is_last = number == MAX_BLOCKS or block.code in sources
            needs_block = bool(answer_request) and not is_last and (program.status == "failed" or not program.output)
            sources.append(block.code)
            output = render_prompt(
                "tool_output",
                program=program,
                answer_request=answer_request,
                is_last=is_last,
                is_restored=not self._has_run_block,
            )
            exchange += [Message("assistant", reply.text[: block.end].rstrip()), Message("user", output)]
        return replace(reply, preceding_messages=tuple(exchange))

    def close(self) -> None:
        if self._interpreter:
            self._interpreter.close()

    async def _stream_reply(self, call_spec: CallSpec) -> Call:
        await run_until_interrupted(self._wait_for_user_input(call_spec.key), self._caller.execute_call(call_spec))
        return self._recorder.turn.calls[call_spec.key]

    async def _wait_for_user_input(self, key: str) -> None:
        """Return when the user resumes with new input while the call `key` has visible text."""
        while True:
            await self._recorder.wait_for_event(lambda event: isinstance(event, events.Resume))
            turn = self._recorder.turn
            if turn.has_unseen_input and (call := turn.calls.get(key)) and call.ending is None and call.text:
                return

    def _should_stop_reply(self, call_spec: CallSpec, scanner: BlockScanner, call: Call) -> bool:
        """True once text follows a runnable block. A reply that ends at the fence keeps the server's token counts."""
        scanner.update(call.text)
        if scanner.is_inside_block:
            # The process starts while the model writes the code. `call_spec.until` must not truncate the block.
            self._get_interpreter().start()
            return False
        if scanner.block:
            return bool(call.text[scanner.block.end :].strip())
        return bool(call_spec.until and call_spec.until(call))

    def _get_interpreter(self) -> Interpreter:
        self._interpreter = self._interpreter or Interpreter(self._get_files())
        return self._interpreter

    def _is_superseded(self, round: int) -> bool:
        """Whether `round` is assessed, or a later round exists or is due because the user reopened its answer."""
        turn = self._recorder.turn
        is_assessed = round > 0 and turn.rounds[round - 1].progress is not None
        return is_assessed or round < len(turn.rounds) or (round in turn.answers and turn.has_unseen_input)

    async def _run_block(self, key: str, reply: Call, block: CodeBlock) -> ProgramRun | None:
        """None if the block never finished and its round is superseded."""
        logged = self._recorder.turn.programs.get(key)
        logged = logged if logged and logged.status in ("succeeded", "failed") else None
        if not logged and self._is_superseded(reply.round):
            return None
        if reply.text[block.end :].strip():
            # What follows the block was written without its output. A pause must not leave it for a forced answer.
            self._recorder.emit(events.TextWithdrawn(key=reply.key, keep=block.end, keep_thought=len(reply.thought)))
        return await self._steps.run(key, logged, partial(self._execute_block, key, reply, block))

    async def _execute_block(self, key: str, reply: Call, block: CodeBlock) -> ProgramRun:
        emit = self._recorder.emit
        emit(events.ProgramStarted(key=key, call_key=reply.key, source=block.code))
        self._has_run_block = True
        try:
            result = await self._get_interpreter().run(block.code)
        except BaseException:
            emit(events.ProgramEnded(key=key, output="", interrupted=True))
            raise
        if result.fallback_notice and all(entry.text != result.fallback_notice for entry in self._recorder.turn.log):
            self._recorder.emit_note(result.fallback_notice)
        emit(
            events.ProgramEnded(
                key=key, output=replace_surrogates(result.format_transcript()), failed=bool(result.error)
            )
        )
        return self._recorder.turn.programs[key]
