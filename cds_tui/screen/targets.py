"""The dialog for editing targets. On close it returns the edits as `Pin` and `Dismiss` commands."""

from dataclasses import dataclass

from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Static
from textual.widgets.option_list import Option

from cds_engine import Command, Dismiss, Pin, Target, TargetKind, events
from cds_tui.screen.dialogs import SearchDialog
from cds_tui.screen.drawing import MUTED, render_plain
from cds_tui.screen.metrics import render_target_mark, render_target_text

_HEADINGS: dict[TargetKind, str] = {"missing": "Missing information", "verify": "To verify"}
_ADD_LABELS = {"missing": "add something that is missing", "verify": "add something to verify"}
_HINTS = [("enter", "add or reword"), ("del", "dismiss"), ("tab", "other list"), ("^c", "cancel"), ("esc", "apply")]


@dataclass(eq=False)
class _Row:
    """A target, or the placeholder row for adding one if `text` is empty."""

    kind: TargetKind
    original: Target | None = None
    text: str = ""
    is_dismissed: bool = False

    def render_label(self) -> Content:
        if not self.text:
            return Content.styled(f"+ {_ADD_LABELS[self.kind]}", MUTED)
        unchanged = self.original if self.original and self.original.text == self.text else None
        target = unchanged or Target(kind=self.kind, text=self.text, pinned=True)
        if self.is_dismissed:
            return Content.assemble("– ", render_target_text(target).stylize("strike"), (" (dismissed)", MUTED))
        return render_target_mark(target) + render_target_text(target)

    def build_command(self) -> Command | None:
        original_text = self.original.text if self.original else None
        if self.is_dismissed:
            return Dismiss(kind=self.kind, text=original_text) if original_text else None
        return Pin(kind=self.kind, text=self.text, replaces=original_text) if self.text != original_text else None


class TargetsEditor(SearchDialog[list[Command]]):
    """Submitted text replaces the target being edited, or else is added to the highlighted row's list."""

    BINDINGS = [
        Binding("delete", "dismiss_row", priority=True),
        Binding("tab", "other_list"),
        Binding("ctrl+c", "dismiss(None)"),
    ]

    def __init__(self, targets: tuple[Target, ...], note: str) -> None:
        super().__init__("Targets", _HINTS, "", "targets")
        self.input_field.max_length = events.MAX_STEERING_CHARACTERS
        self._note = note
        self._rows = [_Row(target.kind, target, target.text) for target in targets]
        self._placeholder_rows = {kind: _Row(kind) for kind in _HEADINGS}
        self._rows_by_index: list[_Row | None] = []
        self._edited_row: _Row | None = None

    def compose_body(self) -> ComposeResult:
        yield Static(self._note, classes="note")
        yield self.options
        yield self.input_field

    def on_mount(self) -> None:
        self._update_options(self._placeholder_rows["verify"])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "dismiss_row" or not self.input_field.value

    def on_option_list_option_highlighted(self) -> None:
        if not self.input_field.value:
            self._edited_row = None
        row = self._highlighted_row
        self.input_field.placeholder = f"type to {_ADD_LABELS[row.kind]}" + ", or enter to reword this" * bool(row.text)

    def on_option_list_option_selected(self) -> None:
        self.on_input_submitted()

    def on_input_submitted(self) -> None:
        row = self._highlighted_row
        if self.input_field.value.strip():
            self._commit_input()
        elif row.text:
            self._edited_row = row
            self.input_field.insert_text_at_cursor(render_plain(row.text).plain.replace("\n", " "))

    def action_other_list(self) -> None:
        self._update_options(self._placeholder_rows["missing" if self._highlighted_row.kind == "verify" else "verify"])

    def action_dismiss_row(self) -> None:
        row = self._highlighted_row
        row.is_dismissed = bool(row.text) and not row.is_dismissed
        self._update_options(row)

    def action_leave(self) -> None:
        self._commit_input()
        self.dismiss([command for row in self._rows if (command := row.build_command())])

    @property
    def _highlighted_row(self) -> _Row:
        return self._rows_by_index[self.options.highlighted or 0] or self._placeholder_rows["verify"]

    def _commit_input(self) -> None:
        if not (text := self.input_field.value.strip()):
            return
        row = self._edited_row or _Row(self._highlighted_row.kind)
        if row not in self._rows:
            self._rows.append(row)
        row.text, row.is_dismissed, self._edited_row = text, False, None
        self.input_field.clear()
        self._update_options(row)

    def _update_options(self, highlighted_row: _Row) -> None:
        self._rows_by_index, options = [], []
        for kind, heading in _HEADINGS.items():
            rows = [*(row for row in self._rows if row.kind == kind), self._placeholder_rows[kind]]
            self._rows_by_index += [None, *rows]
            options.append(Option(Content.styled(heading, "bold $text-secondary"), disabled=True))
            options += [Option(" " + row.render_label()) for row in rows]
        self.options.set_options(options)
        self.options.highlighted = self._rows_by_index.index(highlighted_row)
