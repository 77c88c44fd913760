"""A widget for streaming Markdown."""

from collections.abc import Mapping

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.cache import LRUCache
from textual.color import Color, ColorParseError
from textual.containers import VerticalScroll
from textual.geometry import Region, Size
from textual.reactive import Reactive
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from cds_tui.text.layout import Row, TextLayout
from cds_tui.text.terminal import build_segments

_CACHED_ROWS = 200
_ROLE_VARIABLES = {
    "heading": "text-primary",
    "marker": "text-primary",
    "link": "text-primary",
    "name": "text-primary",
    "code": "text-secondary",
    "maths": "text-accent",
    "keyword": "text-accent",
    "string": "text-success",
    "number": "text-warning",
    "comment": "text-muted",
    "border": "text-muted",
}


def build_role_colours(theme_variables: Mapping[str, str]) -> dict[str, Style]:
    colours = {}
    for role, variable in _ROLE_VARIABLES.items():
        try:
            colours[role] = Style(color=Color.parse(theme_variables[variable]).rich_color)
        except ColorParseError:  # Textual's built-in themes define muted text as an opacity
            colours[role] = Style(dim=True)
    return colours


class _Layout:
    """The rows of the text wrapped to `width`, with a cache of rendered strips."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.rows: list[Row] = []
        self.strips: LRUCache[int, Strip] = LRUCache(_CACHED_ROWS)
        self._typesetter = TextLayout(width)
        self._character_count = self._finished_row_count = 0

    def update_text(self, text: str) -> None:
        if len(text) == self._character_count:
            return
        start = self._finished_row_count
        finished = self._typesetter.feed(text[self._character_count :])
        new_rows = finished + self._typesetter.peek_tail()
        for offset, row in enumerate(self.rows[start:]):
            if new_rows[offset : offset + 1] != [row]:
                self.strips.discard(start + offset)
        self.rows[start:] = new_rows
        self._character_count, self._finished_row_count = len(text), start + len(finished)


class ProseScroll(VerticalScroll):
    """A `VerticalScroll` for streaming text. The base class lays out and repaints twice for each new row."""

    virtual_size = Reactive(Size(0, 0), repaint=False)


class Prose(Widget):
    """Rendered Markdown in a single widget. When text is appended, only the incomplete tail is laid out again."""

    DEFAULT_CSS = "Prose { height: auto; }"

    virtual_size = Reactive(Size(0, 0), repaint=False)  # as in ProseScroll

    def __init__(self, text: str = "", *, id: str | None = None, classes: str | None = None) -> None:
        self._text = text
        self._layouts: dict[int, _Layout] = {}
        self._colours: dict[str, Style] = {}
        super().__init__(id=id, classes=classes)

    @property
    def text(self) -> str:
        return self._text

    def set_text(self, text: str) -> None:
        if text == self._text:
            return
        width = self.size.width
        height = len(self._layouts[width].rows) if width in self._layouts else None
        if not text.startswith(self._text):
            self._layouts.clear()
        self._text = text
        self.refresh(layout=height is None or height != len(self._get_text_layout(width).rows))

    def get_content_width(self, container: Size, viewport: Size) -> int:
        return container.width

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._get_text_layout(width).rows) if width else 0

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual restyles every visible row on resize. Without a gutter or selection, the cached strips suffice.
        width = self.size.width
        if self.styles.gutter.totals != (0, 0) or self.text_selection or self.opacity < 1 or crop.width != width:
            return super().render_lines(crop)
        layout, background = self._get_text_layout(width), self.background_colors[1]
        strips = [self._get_strip(layout, y) for y in crop.line_range]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, background) for strip in strips]
        return strips

    def render_line(self, y: int) -> Strip:
        strip = self._get_strip(self._get_text_layout(self.size.width), y)
        selection = self.text_selection
        span = selection.get_span(y) if selection else None
        return self._highlight_selection(strip, *span).apply_offsets(0, y) if span else strip

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        lines = []
        for y, row in enumerate(self._get_text_layout(self.size.width).rows):
            if span := selection.get_span(y):
                text = "".join(part.text for part in row)
                start = max(span[0], len(row[0].text) if row and row[0].role == "border" else 0)
                lines.append(text[start : None if span[1] < 0 else span[1]].rstrip())
        return "\n".join(lines), "\n"

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._colours = {}
        for layout in self._layouts.values():
            layout.strips.clear()

    def _get_text_layout(self, width: int) -> _Layout:
        # Cache two widths, because showing or hiding the scrollbar alternates between them.
        layout = self._layouts.pop(width, None) or _Layout(width)
        self._layouts = {**dict(list(self._layouts.items())[-1:]), width: layout}
        layout.update_text(self._text)
        return layout

    def _get_strip(self, layout: _Layout, y: int) -> Strip:
        if y >= len(layout.rows):
            return Strip.blank(layout.width, self.rich_style)
        if y not in layout.strips:
            base = self.visual_style.rich_style
            strip = Strip(build_segments(layout.rows[y], self._get_role_colours(), base)).simplify()
            layout.strips[y] = strip.adjust_cell_length(layout.width, base).apply_offsets(0, y)
        return layout.strips[y]

    def _get_role_colours(self) -> dict[str, Style]:
        self._colours = self._colours or build_role_colours(self.app.theme_variables)
        return self._colours

    def _highlight_selection(self, strip: Strip, start: int, end: int) -> Strip:
        text = strip.text
        left, right = cell_len(text[:start]), cell_len(text.rstrip() if end < 0 else text[:end])
        middle = Segment.apply_style(strip.crop(left, right), post_style=Style(reverse=True))
        return Strip([*strip.crop(0, left), *middle, *strip.crop(max(left, right))])
