"""Execute one run for `ask` and `resume`: print its progress and result, and handle signals."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import click

from cds_engine import CdsError, Event, Outcome, Result, Session, Stop, Usage, events, find_session, sessions_folder
from cds_tui.cli.errors import EXIT_FAILURE, EXIT_INTERRUPTED, print_notice
from cds_tui.cli.options import Flags
from cds_tui.cli.output import print_answer, print_json
from cds_tui.config import Config, InvalidFlagError
from cds_tui.views.labels import describe_ending, summarize_turn
from cds_tui.views.progress import ProgressPrinter

_UNSAVED_FLAGS = ("api_base", "timeout", "max_cost", "max_tokens", "max_seconds")
"""Flags that `resume` needs again, because a session file is not trusted to select API keys or limits."""


class UnattendedRunner:
    """Context manager. With `as_json`, it prints a JSON result even for an error that precedes the run."""

    def __init__(self, flags: Flags, *, as_json: bool, events: bool, quiet: bool) -> None:
        if as_json and events:
            raise click.UsageError("Choose one of --json and --events.")
        self._flags, self._as_json, self._events = flags, as_json, events
        self._progress = None if quiet else ProgressPrinter(sys.stderr)
        self._output_error: OSError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if self._as_json and isinstance(error, CdsError) and not isinstance(error, InvalidFlagError):
            result = dict.fromkeys(Result.model_fields) | Outcome(status="error", note=str(error)).model_dump()
            print_json(result | {"rounds": 0, "seconds": 0, "usage": Usage().model_dump(), "usage_by_role": {}})

    def reopen_session(self, config: Config, reference: str) -> Session:
        path = find_session(reference)
        session = config.open_session(path)
        if session.path != path and (turn := session.state.turn):
            # The session is corrupt and continues in a copy, whose last note reports that.
            print_notice(next((entry.text for entry in reversed(turn.log) if entry.kind == "note"), ""))
        return session

    def run(self, open_session: Callable[[], Session], start: Callable[[Session], object]) -> None:
        """Print the result. Exit with a nonzero status unless `result.answered`."""
        session, result = asyncio.run(self._run_to_completion(open_session, start))
        if self._output_error:
            raise self._output_error
        if self._progress and result.answered:
            self._progress.writer.print_lines(summarize_turn(session.state.turns[-1]), "dim")
        if result.answered and result.status != "solved":
            # Printed even with --quiet: nothing else distinguishes this answer from a solved one.
            print_notice(
                f"cds: This is the best answer so far. {result.note or describe_ending(session.state.turns[-1])}"
            )
        elif result.answered and result.truncated_attachments and not self._progress:
            print_notice(f"cds: {result.note}")

        if self._as_json:
            print_json(result.model_dump(mode="json"))
        elif result.answered and not self._events:
            print_answer(result.answer)
        if not result.answered:
            has_failed = result.status == "error"
            print_notice(f"cds: {result.note if has_failed else 'Stopped.'} {self._format_resume_command(result)}")
            raise click.exceptions.Exit(EXIT_FAILURE if has_failed else EXIT_INTERRUPTED)

    async def _run_to_completion(
        self, open_session: Callable[[], Session], start: Callable[[Session], object]
    ) -> tuple[Session, Result]:
        session = open_session()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(signal_number, session.send, Stop())
        try:
            state = session.state
            self._print_event(events.SessionStarted(id=state.id, at=state.started, parent=state.parent), session)
            with session.listening(lambda event: self._handle_event(event, session)):
                start(session)
                assert session.run
                return session, await session.run
        finally:
            try:
                await session.close()
            except CdsError as save_error:  # The answer is still printed.
                print_notice(f"cds: {save_error}")

    def _handle_event(self, event: Event, session: Session) -> None:
        self._print_event(event, session)
        if self._progress:
            self._progress.handle_event(event, session.state)

    def _print_event(self, event: Event, session: Session) -> None:
        if self._events and not self._output_error:
            try:
                print_json(event.model_dump(mode="json"))
            except OSError as error:  # stdout is closed, so stop the run to avoid further cost.
                self._output_error = error
                asyncio.get_running_loop().call_soon(lambda: session.send(Stop()) if session.running else None)

    def _format_resume_command(self, result: Result) -> str:
        if not result.path or not result.path.exists():
            return ""
        arguments = ["cds", "resume", result.path.stem if result.path.parent == sessions_folder() else str(result.path)]
        for key in _UNSAVED_FLAGS:
            arguments += [f"--{key.replace('_', '-')}", str(self._flags[key])] if key in self._flags else []
        return f"Resume with: {shlex.join(arguments)}"
