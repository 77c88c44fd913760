"""The widgets of the trace, one for each kind of row."""

from functools import partial

from textual import events
from textual.binding import Binding
from textual.containers import VerticalGroup
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.reactive import Reactive
from textual.selection import Selection
from textual.widget import Widget

from cds_tui.screen.drawing import (
    MARK_STYLES,
    MUTED,
    Drawing,
    TransparentContainer,
    justify_line,
    render_plain,
    render_title,
    wrap_hanging,
)
from cds_tui.screen.prose import Prose
from cds_tui.screen.rows import Row
from cds_tui.text.escaping import fit_line

_MAX_LINE_CELLS = 2000
_MIN_WIDTH_FOR_EFFORT = 60


class _Removable(Widget):
    @property
    def text_selection(self) -> Selection | None:
        # Textual may paint a widget once more after its removal, when accessing `screen` raises NoScreen.
        return super().text_selection if self.is_attached else None


class Stack(VerticalGroup, _Removable):
    virtual_size = Reactive(Size(0, 0), repaint=False)  # as in ProseScroll


class Group(Stack, TransparentContainer):
    pass


class Line(Drawing, _Removable):
    def show_row(self, row: Row) -> None:
        prefix = Content.styled(
            row.prefix, "$text-primary" if row.widget == "question" else MARK_STYLES.get(row.prefix[:1], "")
        )
        text = render_plain(row.text) if row.widget == "question" else Content(fit_line(row.text, _MAX_LINE_CELLS))
        self.set_renderer(lambda width: Content("\n").join(wrap_hanging(prefix, text, width)))


class Fold(Drawing, _Removable, can_focus=True):
    """A heading that expands and collapses the rows under it."""

    ALLOW_SELECT = False
    FOCUS_ON_CLICK = False
    BINDINGS = [Binding("enter,space", "toggle_fold")]

    row: Row

    class Toggled(Message):
        def __init__(self, row: Row) -> None:
            super().__init__()
            self.row = row

    def show_row(self, row: Row) -> None:
        self.row = row
        self.set_renderer(partial(_render_heading, row))

    def on_click(self, event: events.Click) -> None:
        self.action_toggle_fold()

    def action_toggle_fold(self) -> None:
        self.post_message(self.Toggled(self.row))


def _render_heading(row: Row, width: int) -> Content:
    style = MARK_STYLES.get(row.prefix[:1], "$text-primary" if row.prefix else "")
    prefix = Content.styled(f"{'▾' if row.is_expanded else '▸'} {row.prefix}", style)
    fields = (
        (row.candidate and f"→ {row.candidate}", "$text-secondary"),
        (row.verdict_mark, MARK_STYLES.get(row.verdict_mark, "")),
        (row.warning, "$text-warning"),
        (row.suffix if width >= _MIN_WIDTH_FOR_EFFORT or not row.prefix else "", MUTED),
    )
    suffix = Content("  ").join(Content.styled(fit_line(field, width // 3), style) for field, style in fields if field)
    text = Content(fit_line(row.text, _MAX_LINE_CELLS))
    if not row.is_expanded:
        return justify_line(prefix + text, suffix, width)
    first, *rest = wrap_hanging(prefix, text, width - suffix.cell_length - 2)
    return Content("\n").join([justify_line(first, suffix, width), *rest])


class Text(Prose, _Removable):
    def show_row(self, row: Row) -> None:
        self.set_text(row.text.strip("\n"))


class Answer(Stack):
    def __init__(self, *, classes: str) -> None:
        self._text = Text()
        super().__init__(self._text, classes=classes)

    def show_row(self, row: Row) -> None:
        if self.border_title != row.prefix or row.suffix:
            self.border_title, self.border_subtitle = render_title(row.prefix), render_title(row.suffix)
        self._text.show_row(row)


RowView = Line | Fold | Text | Answer
VIEW_CLASSES: dict[str, type[RowView]] = {"question": Line, "line": Line, "fold": Fold, "prose": Text, "answer": Answer}


def create_view(row: Row) -> RowView:
    view = VIEW_CLASSES[row.widget](classes=f"{row.widget} {row.classes}")
    view.show_row(row)
    return view
