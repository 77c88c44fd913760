"""The REPL's base class: all output, independent of the input method."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console, RenderableType

from cds_engine import CdsError, Event, ModelPool, Saved, State, events, list_sessions
from cds_tui.chat import Chat, slash
from cds_tui.chat.clipboard import build_copy_sequence
from cds_tui.config import Config
from cds_tui.config.preferences import load_preferences, update_config
from cds_tui.text.escaping import fit_line
from cds_tui.views.blocks import Answer, RoundHeading
from cds_tui.views.formatting import format_count, format_model
from cds_tui.views.labels import should_ring_bell
from cds_tui.views.progress import ProgressPrinter, print_session
from cds_tui.views.reports import render_evidence, render_listing, render_targets
from cds_tui.views.terminal_writer import Stream, Style, is_capable_terminal
from cds_tui.views.transcript import build_transcript
lazy from cds_tui.config.themes import load_themes
lazy from cds_tui.views.chart import render_chart
lazy from cds_tui.views.compare import render_comparison

MAX_LISTED_SESSIONS = 20
MAX_REPRINTED_TURNS = 3
MAX_ECHOED_CHARACTERS = 5000
PLOT_HEIGHT = 20


class BaseRepl(ABC):
    """Implements the output methods of `chat.FrontEnd`."""

    keys_help: str

    def __init__(
        self, config: Config, stream: Stream, session: str | Path | None, models: ModelPool | None, *, attended: bool
    ) -> None:
        self._stream = stream
        self._bell = load_preferences().bell and attended
        self._console = Console(force_terminal=is_capable_terminal(stream), legacy_windows=False)
        self.progress = ProgressPrinter(stream, prints_answers=True)
        self.has_failed = False
        """True once a line has been rejected or a run has ended with an error."""
        self.chat = Chat(config, self, session, models=models, attended=attended)

    async def run(self) -> int:
        try:
            if self.chat.state.turn:
                self.on_switch()
            return await self.run_input_loop()
        finally:
            await self.chat.close()

    @abstractmethod
    async def run_input_loop(self) -> int:
        """Read and submit lines until EOF or quit, and return the exit status."""

    @abstractmethod
    def write_control_sequence(self, sequence: str) -> None:
        """Write a non-printing `sequence`, such as the bell, to the terminal."""

    @abstractmethod
    def set_input(self, text: str) -> None: ...

    @abstractmethod
    def open_editor(self) -> None: ...

    @abstractmethod
    def quit(self) -> None: ...

    def print_greeting(self, key_summary: str) -> None:
        settings = self.chat.settings
        self.show(f"cds on {format_model(settings.model)}, method {settings.method}", "bold")
        self.show(f"Ask a hard question. While it works, what you type is a hint.\n{key_summary}")

    def echo_line(self, line: str) -> None:
        suffix = f"… ({format_count(len(line), 'character')} in all)" if len(line) > MAX_ECHOED_CHARACTERS else ""
        self.show("❯ " + line[:MAX_ECHOED_CHARACTERS].replace("\n", "\n  ") + suffix, "bold")

    async def submit_line(self, line: str, pasted: Sequence[str]) -> bool:
        """Submit `line`, print any CdsError, and return whether the line was accepted."""
        try:
            await self.chat.submit_line(line, pasted)
        except CdsError as error:
            self.has_failed = True
            self.show(f"! {error}")
            return False
        return True

    def on_event(self, event: Event) -> None:
        turn = self.chat.state.turn
        self.progress.handle_event(event, self.chat.state)
        if turn and isinstance(event, events.Finished):
            self.has_failed |= event.outcome.status == "error"
            self.show("" if event.outcome.answered else "/retry goes on from here, after /model if you like.\n")
        if turn and self._bell and should_ring_bell(event, turn):
            self.write_control_sequence("\a")

    def on_switch(self) -> None:
        state = self.chat.state
        self.progress = ProgressPrinter(self._stream, state.turn, prints_answers=True)
        self.show(f"\nSession {state.id}: {state.title}" if state.turn else "\nA new session.", "bold")
        turns = [turn for turn in state.turns if not turn.replaced]
        if omitted_count := len(turns[:-MAX_REPRINTED_TURNS]):
            self.show(f"({format_count(omitted_count, 'earlier question')}; /replay prints everything)")
        for turn in turns[-MAX_REPRINTED_TURNS:]:
            self.echo_line(fit_line(turn.question, 400))
            is_answered = turn.outcome and turn.outcome.answered
            for block in build_transcript(turn):
                if isinstance(block, Answer if is_answered else RoundHeading):
                    self.progress.print_block(block)
            self.show("")

    def show(self, text: str, style: Style = "plain") -> None:
        self.progress.writer.print_lines(text, style)

    def copy(self, text: str) -> None:
        self.write_control_sequence(build_copy_sequence(text))

    def show_targets(self) -> None:
        self.show(render_targets(self.chat.turn))

    def show_models(self) -> None:
        self.show(f"The model is {format_model(self.chat.settings.model)}.")
        for name, spec in self.chat.config.named_models.items():
            self.show(f"  {name}: {format_model(spec)}")
        self.show("/model NAME changes it, and `cds models` lists what can be used here.")

    def show_sessions(self, search: str) -> None:
        sessions = list_sessions(search)
        for listing in sessions[:MAX_LISTED_SESSIONS]:
            self.show(render_listing(listing, time.time()))
        if len(sessions) > MAX_LISTED_SESSIONS:
            self.show(f"…and {len(sessions) - MAX_LISTED_SESSIONS} older ones; /sessions TEXT searches them.")
        self.show("/open ID takes one up; the start of an id is enough." if sessions else "No session was found.")

    def show_evidence(self) -> None:
        self.show(render_evidence(self.chat.turn))

    def show_plot(self) -> None:
        self._print_renderable(render_chart(self.chat.turn, self._console.width, PLOT_HEIGHT))

    def show_comparison(self, other: State) -> None:
        self._print_renderable(render_comparison(other, self.chat.state))

    def show_replay(self, saved: Saved) -> None:
        self.show(f"Replay of {saved.state.id}", "bold")
        print_session(saved.events, self._stream)
        self.show(saved.corruption_error or "End of the replay.", "bold")

    def show_help(self) -> None:
        self.show(f"{slash.render_help()}\n{self.keys_help}")

    def list_theme_names(self) -> Sequence[str]:
        return list(load_themes().themes)

    def set_theme(self, name: str | None) -> None:
        if name:
            update_config(theme=name)
        message = (
            f"The screen will use {name}." if name else f"The screen's themes: {', '.join(self.list_theme_names())}."
        )
        self.show(f"{message} The REPL keeps to your terminal's own colours.")

    def _print_renderable(self, renderable: RenderableType) -> None:
        with self._console.capture() as capture:
            self._console.print(renderable)
        self.progress.writer.end_line()
        self._stream.write(capture.get())
        self._stream.flush()
