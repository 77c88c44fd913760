"""The prompt-toolkit REPL: the prompt accepts hints and commands while output streams above it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.styles import Style

from cds_engine import MAX_QUESTION_CHARACTERS, Event, ModelPool
from cds_tui.chat.history import HistoryEntry, add_to_history, load_history
from cds_tui.config import Config
from cds_tui.config.preferences import load_preferences
from cds_tui.repl.base import BaseRepl
from cds_tui.repl.keys import format_keys_help, resolve_keys, to_toolkit_key
from cds_tui.repl.scrollback import Scrollback
from cds_tui.text.escaping import fit_line
from cds_tui.text.pastes import PasteExtractor, describe_paste_limit
from cds_tui.views.formatting import format_usage
from cds_tui.views.labels import describe_status

_MAX_LIVE_ROWS = 12
_READ_BYTES = 2**16
_STYLE = Style.from_dict({"faint": "dim", "mark": "bold"})


class _Completer(Completer):
    def __init__(self, repl: BaseRepl) -> None:
        self._repl = repl

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        line = document.text_before_cursor
        for completion in self._repl.chat.complete_line(line):
            label, note = fit_line(completion.text, 60), fit_line(completion.note, 60)
            yield Completion(completion.text, completion.start - len(line), display=label, display_meta=note)


class PromptRepl(BaseRepl):
    def __init__(self, config: Config, session: str | Path | None = None, *, models: ModelPool | None = None) -> None:
        self._keys = resolve_keys(load_preferences().keys)
        self.keys_help = format_keys_help(self._keys)
        history = load_history()
        self._pastes_by_line = {sent.text: sent.pasted for sent in history}
        self._pasted: list[str] = []
        self._last_text = ""
        self._lines: asyncio.Queue[HistoryEntry] = asyncio.Queue()
        self._prompt: PromptSession[str] = PromptSession(
            self._render_prompt,
            multiline=True,
            prompt_continuation="  ",
            placeholder=lambda: [("class:faint", fit_line(self.chat.placeholder, 70))],
            history=InMemoryHistory([sent.text for sent in history]),
            completer=ThreadedCompleter(_Completer(self)),
            complete_while_typing=Condition(lambda: self._buffer.text.startswith("/")),
            key_bindings=self._build_key_bindings(),
            style=_STYLE,
            tempfile_suffix=".md",
            erase_when_done=True,
            refresh_interval=0.5,
        )
        self._app, self._buffer = self._prompt.app, self._prompt.default_buffer
        self._app.ttimeoutlen = 0.05  # Timeout for distinguishing esc from an escape sequence.
        self._app.timeoutlen = 0.1  # Timeout for distinguishing esc from an alt chord.
        self._buffer.on_text_changed += self._restore_recalled_pastes
        self._buffer.on_text_changed += lambda buffer: self.chat.start_warmup(buffer.text)
        self._pastes = PasteExtractor()
        if reader := getattr(self._app.input, "stdin_reader", None):
            reader.read = partial(self._read_input, reader.read)
        self._scrollback = Scrollback(self._app)
        super().__init__(config, self._scrollback, session, models, attended=True)

    async def run_input_loop(self) -> int:
        pause, answer = (self._keys.get(action, f"/{action}") for action in ("pause", "answer"))
        self.print_greeting(f"{pause} pauses, {answer} answers now, ctrl+c stops, ctrl+d leaves; see /help.\n")
        try:
            async with asyncio.TaskGroup() as tasks:
                submit_task = tasks.create_task(self._submit_lines())
                await self._prompt.prompt_async(set_exception_handler=False)
                submit_task.cancel()
        except* EOFError:  # The terminal was closed.
            pass
        if self.chat.state.turn:
            self.show(f"Saved as {self.chat.state.id}.")
        return 0

    def on_event(self, event: Event) -> None:
        super().on_event(event)
        self._scrollback.schedule_redraw()

    def write_control_sequence(self, sequence: str) -> None:
        self._app.output.write_raw(sequence)
        self._app.output.flush()

    def set_input(self, text: str) -> None:
        self._pasted.append(text)
        self._buffer.document = Document(text)

    def open_editor(self) -> None:
        self._app.create_background_task(self._edit_buffer())

    def quit(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit(result="")

    async def _edit_buffer(self) -> None:
        original_words = self._buffer.text.split()
        try:
            await self._buffer.open_in_editor()
        except (OSError, ValueError) as error:
            self.show(f"! The editor's text could not be read: {error}")
        self._pasted += [word for word in self._buffer.text.split() if "@" in word and word not in original_words]

    async def _submit_lines(self) -> None:
        while True:
            line, pasted = await self._lines.get()
            if line.strip():
                self.echo_line(line)
            if not await self.submit_line(line, pasted) and not line.startswith("/"):
                self.show("Nothing was sent. The up key brings your text back.", "dim")
            self._app.invalidate()

    def _render_prompt(self) -> StyleAndTextTuples:
        partial_line, turn = self._scrollback.get_partial_line(), self.chat.state.turn
        fragments: StyleAndTextTuples = [("class:faint", f"{partial_line.expandtabs()}\n")] if partial_line else []
        fragments += to_formatted_text(
            ANSI("".join(self.progress.get_answer_tail().splitlines(True)[-_MAX_LIVE_ROWS:]))
        )
        if turn and not turn.outcome:
            status = f"{describe_status(turn, time.time())} · {format_usage(turn.usage)}"
            fragments.append(("", fit_line(f"── {status}", self._app.output.get_size().columns - 1) + "\n"))
        return [*fragments, ("class:mark", "❯ ")]

    def _restore_recalled_pastes(self, buffer: Buffer) -> None:
        if buffer.text[:-1] != self._last_text:
            self._pasted += self._pastes_by_line.get(buffer.text, ())
        self._last_text = buffer.text

    def _build_key_bindings(self) -> KeyBindings:
        bindings = KeyBindings()
        handlers: dict[tuple[str, ...], Callable[[KeyPressEvent], None]] = {
            ("enter",): self._handle_enter,
            ("c-j",): lambda _: self._buffer.insert_text("\n"),
            ("escape", "enter"): lambda _: self._buffer.insert_text("\n"),
            ("c-c",): self._handle_interrupt,
            ("<sigint>",): self._handle_interrupt,
            ("c-d",): self._delete_or_quit,
            (Keys.BracketedPaste,): self._handle_paste,
        }
        by_action = {(to_toolkit_key(key),): partial(self._handle_action, action) for action, key in self._keys.items()}
        for keys, handler in (by_action | handlers).items():
            bindings.add(*keys, filter=has_focus("DEFAULT_BUFFER"))(handler)
        return bindings

    def _handle_enter(self, _: KeyPressEvent) -> None:
        buffer = self._buffer
        completion = buffer.complete_state and buffer.complete_state.current_completion
        if completion and completion.text.endswith((" ", "/")):
            buffer.complete_state = None
            buffer.start_completion()
            return
        entry = HistoryEntry(buffer.text, tuple(self._pasted))
        add_to_history(*entry, self.chat.state.id)
        self._pastes_by_line[entry.text] = entry.pasted
        self._clear_input(append_to_history=bool(entry.text.strip()))
        self._lines.put_nowait(entry)

    def _clear_input(self, *, append_to_history: bool) -> None:
        self._buffer.reset(append_to_history=append_to_history)
        self._pasted, self._last_text = [], ""

    def _read_input(self, read: Callable[[int], str]) -> str:
        keys = self._pastes.feed(read(_READ_BYTES))
        while self._pastes.is_in_paste and (chunk := read(_READ_BYTES)):
            keys += self._pastes.feed(chunk)
        return keys

    def _handle_paste(self, event: KeyPressEvent) -> None:
        text = event.data or self._pastes.pop_paste()
        if len(text) + len(self._buffer.text) > MAX_QUESTION_CHARACTERS:
            self.show(f"! {describe_paste_limit()}")
            return
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._pasted.append(text)
        self._buffer.insert_text(text)

    def _handle_action(self, action: str, _: KeyPressEvent) -> None:
        if action != "pause":
            self._lines.put_nowait(HistoryEntry(f"/{action}"))
        elif self._buffer.complete_state:
            self._buffer.cancel_completion()
        else:
            self.chat.toggle_pause()

    def _handle_interrupt(self, _: KeyPressEvent) -> None:
        if self.chat.session.running:
            self._lines.put_nowait(HistoryEntry("/stop"))
        elif self._buffer.text:
            self._clear_input(append_to_history=False)
        else:
            self.show("ctrl+d or /quit leaves.", "dim")

    def _delete_or_quit(self, _: KeyPressEvent) -> None:
        if self._buffer.text:
            self._buffer.delete()
        else:
            self._lines.put_nowait(HistoryEntry("/quit"))
