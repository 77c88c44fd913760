"""Base classes and generic modal dialogs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import RenderableType
from textual.app import ComposeResult, RenderResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from cds_tui.screen.drawing import MUTED, Drawing, render_key_hints, render_plain, render_title
from cds_tui.text.escaping import fit_line

_MENU_FRAME_HEIGHT = 6
_MAX_INPUT_LENGTH = 2000


class Dialog[T](ModalScreen[T | None]):
    """A modal with a title and key hints. Escape dismisses it with None."""

    CSS_PATH = Path(__file__).with_suffix(".tcss")
    BINDINGS = [Binding("escape,ctrl+c", "leave")]

    def __init__(self, heading: str, hints: Sequence[tuple[str, str]], classes: str = "") -> None:
        super().__init__(classes=f"dialog {classes}")
        self._heading = heading
        self._hints = Drawing(lambda width: render_key_hints(hints, width), classes="hints")

    def compose(self) -> ComposeResult:
        with Vertical(classes="box") as box:
            box.border_title = render_title(self._heading) if self._heading else None
            yield from self.compose_body()
            yield self._hints

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def action_leave(self) -> None:
        self.dismiss(None)


class InfoDialog(Dialog[None]):
    """A read-only, scrollable dialog."""

    BINDINGS = [Binding("q,enter", "leave")]

    def __init__(self, heading: str, *content: Widget, classes: str = "", scroll_hint: str = "scroll") -> None:
        super().__init__(heading, [("↑↓", scroll_hint), ("esc", "close")], classes)
        self._content = content

    def compose_body(self) -> ComposeResult:
        yield VerticalScroll(*self._content)


class ResizableCanvas(Widget):
    """A widget that calls `draw(width, height)` on every render."""

    def __init__(self, draw: Callable[[int, int], RenderableType]) -> None:
        super().__init__()
        self._draw = draw

    def render(self) -> RenderResult:
        return self._draw(*self.size)


class ConfirmDialog(Dialog[bool]):
    BINDINGS = [Binding("y", "agree"), Binding("n", "leave")]

    def __init__(self, heading: str, question: str, confirm_label: str) -> None:
        super().__init__(heading, [("y", confirm_label), ("n", "cancel")], "small")
        self._question = question

    def compose_body(self) -> ComposeResult:
        yield Static(render_plain(self._question))

    def action_agree(self) -> None:
        self.dismiss(True)


class PromptDialog(Dialog[str]):
    def __init__(self, heading: str, value: str) -> None:
        super().__init__(heading, [("enter", "save"), ("esc", "cancel")], "small")
        self._value = value

    def compose_body(self) -> ComposeResult:
        yield Input(render_plain(self._value).plain, compact=True, max_length=_MAX_INPUT_LENGTH)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip() or None)


class SearchDialog[T](Dialog[T]):
    """An input field and an option list. The input keeps the focus and forwards the arrow keys to the list."""

    BINDINGS = [
        Binding("up", "move('cursor_up')"),
        Binding("down", "move('cursor_down')"),
        Binding("pageup", "move('page_up')"),
        Binding("pagedown", "move('page_down')"),
    ]

    def __init__(self, heading: str, hints: Sequence[tuple[str, str]], placeholder: str, classes: str = "") -> None:
        super().__init__(heading, hints, f"finder {classes}")
        self.input_field = Input(
            placeholder=placeholder, compact=True, select_on_focus=False, max_length=_MAX_INPUT_LENGTH
        )
        self.options = OptionList(compact=True)
        self.options.can_focus = False

    def compose_body(self) -> ComposeResult:
        yield self.input_field
        yield self.options

    def action_move(self, action: str) -> None:
        getattr(self.options, f"action_{action}")()


class MenuItem(NamedTuple):
    value: str
    label: str
    note: str = ""


class Menu(SearchDialog[str]):
    def __init__(
        self,
        heading: str,
        items: Sequence[MenuItem],
        placeholder: str,
        *,
        current: str = "",
        allows_custom_value: bool = False,
        notes_below: bool = False,
    ) -> None:
        """With `allows_custom_value`, the query itself is listed as an option."""
        super().__init__(heading, [("↑↓", "move"), ("enter", "choose"), ("esc", "cancel")], placeholder, "menu")
        self._items, self._current, self._allows_custom_value = items, current, allows_custom_value
        self._notes_below = notes_below
        self._matches: list[MenuItem] = []

    @property
    def highlighted_value(self) -> str | None:
        return None if self.options.highlighted is None else self._matches[self.options.highlighted].value

    def on_mount(self) -> None:
        row_count = len(self._items) * (2 if self._notes_below else 1) + self._allows_custom_value
        self.query_one(".box").styles.height = row_count + _MENU_FRAME_HEIGHT
        self.on_input_changed()

    def on_input_changed(self) -> None:
        query = self.input_field.value.strip()
        terms = query.casefold().split()
        matches = [
            item for item in self._items if all(word in f"{item.label} {item.note}".casefold() for word in terms)
        ]
        self._matches = sorted(matches, key=lambda item: not item.value.startswith(query.lstrip("/")))
        if self._allows_custom_value and query and all(item.value != query for item in matches):
            # A complete model id ranks first, so that a longer id containing it is not selected instead.
            self._matches.insert(0 if "/" in query else len(matches), MenuItem(query, query, "as typed"))
        labels = [fit_line(item.label, 60) for item in self._matches]
        column_width = max(map(len, labels), default=0) + 2
        self.options.set_options(
            Option(
                Content.assemble(
                    f"{label}\n  " if self._notes_below else label.ljust(column_width),
                    (render_plain(item.note[:200]).plain.replace("\n", " "), MUTED),
                )
            )
            for label, item in zip(labels, self._matches, strict=True)
        )
        current_indexes = (
            index for index, item in enumerate(self._matches) if item.value == self._current and not query
        )
        self.options.highlighted = next(current_indexes, 0) if self._matches else None

    def on_input_submitted(self) -> None:
        if self.highlighted_value:
            self.dismiss(self.highlighted_value)

    def on_option_list_option_selected(self) -> None:
        self.on_input_submitted()
