"""The REPL without cursor movement, for a dumb terminal or for piped input or output."""

import asyncio
import os
import signal
import threading
from contextlib import nullcontext, suppress
from pathlib import Path

from cds_engine import MAX_QUESTION_CHARACTERS, CdsError, Event, ModelPool, Stop
from cds_tui.config import Config
from cds_tui.repl.base import BaseRepl
from cds_tui.views.terminal_writer import Stream
lazy from cds_tui.repl.terminal_input import TerminalInput

EXIT_INTERRUPTED = 130


class LineRepl(BaseRepl):
    """Interactive lines are submitted immediately. A piped line waits until the previous run ends or pauses."""

    keys_help = "Keys\n  Enter sends, ctrl+c stops the run, ctrl+d leaves. Files need /attach here, not @path."

    def __init__(
        self,
        config: Config,
        descriptor: int,
        stream: Stream,
        session: str | Path | None = None,
        *,
        models: ModelPool | None = None,
    ) -> None:
        self._is_interactive = os.isatty(descriptor)
        super().__init__(config, stream, session, models, attended=self._is_interactive)
        self._input = os.fdopen(descriptor, encoding="utf-8-sig", errors="replace", closefd=False)
        self._terminal = TerminalInput(descriptor) if self._is_interactive and os.name == "posix" else None
        self._changed = asyncio.Event()
        self._should_exit = False

    async def run_input_loop(self) -> int:
        loop, conversation = asyncio.get_running_loop(), asyncio.create_task(self._read_and_submit())
        with suppress(NotImplementedError):
            loop.add_signal_handler(
                signal.SIGINT, self._handle_interrupt if self._is_interactive else conversation.cancel
            )
        with self._terminal or nullcontext():
            await asyncio.wait([conversation])
        if conversation.cancelled():
            return EXIT_INTERRUPTED
        conversation.result()
        return int(self.has_failed and not self._is_interactive)

    def on_event(self, event: Event) -> None:
        super().on_event(event)
        self._changed.set()

    def write_control_sequence(self, sequence: str) -> None:
        if self._stream.isatty():
            self._stream.write(sequence)
            self._stream.flush()

    def set_input(self, text: str) -> None:
        self.show(f"Send this, with your changes:\n{text}")

    def open_editor(self) -> None:
        raise CdsError("The editor needs a full terminal. Write the text in a file, and /attach it.")

    def quit(self) -> None:
        self._should_exit = True

    async def _read_and_submit(self) -> None:
        if self._is_interactive:
            self.print_greeting("/help lists the commands; ctrl+c stops a run and ctrl+d leaves.")
        while not self._should_exit and (line := await self._read_line()):
            if len(line) > MAX_QUESTION_CHARACTERS:
                raise CdsError(f"An input line exceeds the limit of {MAX_QUESTION_CHARACTERS:,} characters.")
            line = line.removesuffix("\n")
            if line.strip() and not self._is_interactive:
                self.echo_line(line)
            # Pasted and typed text are indistinguishable here, so all of it counts as pasted.
            await self.submit_line(line, pasted=[line])
            while not self._is_interactive and self._is_busy():
                self._changed.clear()
                await self._changed.wait()

    def _is_busy(self) -> bool:
        return self.chat.session.running and not self.chat.turn.pause

    def _handle_interrupt(self) -> None:
        if self._terminal:
            self._terminal.discard_line()
        if self.chat.session.running:
            self.chat.session.send(Stop())
        else:
            self.show("\nctrl+d or /quit leaves.")

    async def _read_line(self) -> str:
        if self._terminal:
            return await self._terminal.read_line()
        # A daemon thread, since the loop's own executor would block the exit until the read returned.
        loop = asyncio.get_running_loop()
        lines: asyncio.Queue[str] = asyncio.Queue()

        def read_blocking() -> None:
            line = ""
            with suppress(OSError):  # A closed terminal is treated as EOF.
                line = self._input.readline(MAX_QUESTION_CHARACTERS + 1)
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(lines.put_nowait, line)

        threading.Thread(target=read_blocking, daemon=True).start()
        return await lines.get()
