"""The input widget. It tracks pasted text, because a pasted @path must not attach a file."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from textual import events
from textual.content import Content
from textual.message import Message
from textual.widgets import TextArea

import cds_engine
from cds_tui.chat import slash
from cds_tui.chat.history import HistoryEntry, load_history
from cds_tui.screen.drawing import MUTED, Drawing, render_plain
from cds_tui.text.escaping import escape_controls, fit_line
from cds_tui.text.pastes import describe_paste_limit
from cds_tui.views.formatting import format_count

MAX_INLINE_PASTE_LENGTH = 5_000
"""A longer paste is displayed as a placeholder label, to keep input latency low."""
_MAX_VISIBLE_SUGGESTIONS = 7
_PASTE_LABEL = re.compile(r"\[text \d+: [\d,]+ characters?\]")


class Suggestions(Drawing):
    def __init__(self) -> None:
        super().__init__(id="suggestions")
        self.set_completions([])

    def set_completions(self, completions: Sequence[slash.Completion]) -> None:
        self.completions, self.selected_index, self.was_navigated = completions, 0, False
        self.display = bool(completions)
        self.set_renderer(self._render_rows)

    def move_selection(self, step: int) -> None:
        self.selected_index, self.was_navigated = (self.selected_index + step) % len(self.completions), True
        self.set_renderer(self._render_rows)

    def _render_rows(self, width: int) -> Content:
        first_index = max(
            0,
            min(self.selected_index - _MAX_VISIBLE_SUGGESTIONS // 2, len(self.completions) - _MAX_VISIBLE_SUGGESTIONS),
        )
        names = [fit_line(_get_usage(completion.text), width // 2) for completion in self.completions]
        rows = [
            Content.assemble(
                ("❯ " if index == self.selected_index else "  ", "$text-primary"),
                (
                    names[index].ljust(max(map(len, names)) + 2),
                    "bold $text-primary" if index == self.selected_index else "",
                ),
                (fit_line(completion.note, width), MUTED),
            ).truncate(width, ellipsis=True)
            for index, completion in enumerate(
                self.completions[first_index : first_index + _MAX_VISIBLE_SUGGESTIONS], first_index
            )
        ]
        return Content("\n").join(rows)


def _get_usage(text: str) -> str:
    command = slash.COMMANDS.get(text.strip()[1:]) if text.startswith("/") else None
    return command.usage if command else text


class Composer(TextArea):
    class Submitted(Message):
        def __init__(self, draft: HistoryEntry) -> None:
            super().__init__()
            self.draft = draft

    class Refused(Message):
        def __init__(self, reason: str) -> None:
            super().__init__()
            self.reason = reason

    class Left(Message):
        pass

    def __init__(self, move_in_list: Callable[[int], bool]) -> None:
        """`move_in_list` receives the arrow keys first; if it returns False, they navigate the history."""
        super().__init__(compact=True, highlight_cursor_line=False, placeholder="a question, or / for commands")
        self.cursor_blink = False
        self.suggestions = Suggestions()
        self.get_completions: Callable[[str], list[slash.Completion]] = slash.complete_line
        self._move_in_list = move_in_list
        self._pasted: list[str] = []
        self._text_by_label: dict[str, str] = {}
        self._history: list[HistoryEntry] = []
        self._history_index = 0
        self._last_suggested_text = ""

    @property
    def draft(self) -> HistoryEntry:
        return HistoryEntry(
            _PASTE_LABEL.sub(lambda label: self._text_by_label.get(label[0], label[0]), self.text), tuple(self._pasted)
        )

    def set_draft(self, draft: HistoryEntry) -> None:
        self._pasted, self._text_by_label = list(draft.pasted), {}
        self.text = self._last_suggested_text = self._get_display_text(draft.text)
        self.move_cursor(self.document.end)
        self.suggestions.set_completions([])

    def prepend_command(self, command: str) -> None:
        """Insert `command` before the current text and move the cursor to the end."""
        self.insert(command, (0, 0))
        self.move_cursor(self.document.end)

    def pop_draft(self) -> HistoryEntry:
        draft, self._history = self.draft, []
        self.set_draft(HistoryEntry(""))
        return draft

    def restore_draft(self, draft: HistoryEntry) -> None:
        """Insert the rejected `draft` before any text typed since it was submitted."""
        current_draft = self.draft
        self.set_draft(
            HistoryEntry("\n".join(filter(None, (draft.text, current_draft.text))), draft.pasted + current_draft.pasted)
        )

    def insert_paste(self, text: str) -> None:
        if (
            len(text) > MAX_INLINE_PASTE_LENGTH
            and len(text) + len(self.draft.text) > cds_engine.MAX_QUESTION_CHARACTERS
        ):
            self.post_message(self.Refused(describe_paste_limit()))
            return
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._pasted.append(text)
        self.move_cursor(self.replace(self._get_display_text(text), *self.selection).end_location)
        self._last_suggested_text = self.text

    def action_paste(self) -> None:
        self.insert_paste(self.app.clipboard)

    def on_paste(self, event: events.Paste) -> None:
        event.stop().prevent_default()
        self.insert_paste(event.text)

    def on_key(self, event: events.Key) -> None:
        # Bindings could run before characters that were typed earlier, so these keys are handled here.
        actions: dict[str, Callable[[], object]] = {
            "enter": self._handle_enter,
            "ctrl+j": partial(self.insert, "\n"),
            "shift+enter": partial(self.insert, "\n"),
            "backspace": self.action_delete_left,
            "tab": self._handle_tab,
            "up": partial(self._handle_arrow, -1),
            "down": partial(self._handle_arrow, 1),
        }
        if action := actions.get(event.key):
            event.stop().prevent_default()
            action()

    def on_text_area_changed(self) -> None:
        self._update_suggestions()

    def _get_display_text(self, text: str) -> str:
        if len(text) <= MAX_INLINE_PASTE_LENGTH and escape_controls(text) == text:
            return text
        label = f"[text {len(self._text_by_label) + 1}: {format_count(len(text), 'character')}]"
        self._text_by_label[label] = text
        return label

    def _update_suggestions(self) -> None:
        if self.text != self._last_suggested_text:
            self._last_suggested_text = self.text
            self.suggestions.set_completions(self.get_completions(self.text) if self.cursor_at_end_of_text else [])

    def _handle_enter(self) -> None:
        self._update_suggestions()
        completions = self.suggestions.completions
        is_partial_command = re.fullmatch(r"/[A-Za-z]+", self.text) and self.text[1:].lower() not in slash.COMMANDS
        if completions and (is_partial_command or self.suggestions.was_navigated):
            is_unambiguous = self.text.startswith("/") and (self.suggestions.was_navigated or len(completions) == 1)
            self._accept_suggestion()
            if not is_unambiguous or self.text.endswith((" ", "/")):
                return
        self.post_message(self.Submitted(self.pop_draft()))

    def _handle_tab(self) -> None:
        self._update_suggestions()
        if self.suggestions.completions:
            self._accept_suggestion()
        else:
            self.post_message(self.Left())

    def _accept_suggestion(self) -> None:
        completion = self.suggestions.completions[self.suggestions.selected_index]
        self.text = self._last_suggested_text = self.text[: completion.start] + render_plain(completion.text).plain
        self.move_cursor(self.document.end)
        self.suggestions.set_completions(self.get_completions(self.text) if self.text.endswith((" ", "/")) else [])

    def _handle_arrow(self, step: int) -> None:
        self._update_suggestions()
        is_at_edge = self.navigator.is_first_wrapped_line if step < 0 else self.navigator.is_last_wrapped_line
        if self.suggestions.completions:
            self.suggestions.move_selection(step)
        elif not is_at_edge(self.cursor_location):
            self.action_cursor_up() if step < 0 else self.action_cursor_down()
        elif self._history or not self._move_in_list(step):
            self._navigate_history(step)

    def _navigate_history(self, step: int) -> None:
        if not self._history:
            self._history = [*load_history(), self.draft]
            self._history_index = len(self._history) - 1
        self._history[self._history_index] = self.draft
        if 0 <= self._history_index + step < len(self._history):
            self._history_index += step
            self.set_draft(self._history[self._history_index])
        if self._history_index == len(self._history) - 1:
            self._history = []
