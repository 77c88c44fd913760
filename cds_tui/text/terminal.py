"""Render Markdown answers for a rich console."""

from collections.abc import Iterable, Mapping

from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment, Segments
from rich.style import Style

from cds_tui.text.layout import Row, TextLayout

# ANSI palette colours, which the user has configured for the terminal's background.
_ANSI_COLOURS = {
    "marker": Style(color="cyan"),
    "border": Style(dim=True),
    "comment": Style(dim=True),
    "code": Style(color="cyan"),
    "maths": Style(color="magenta"),
    "keyword": Style(color="magenta"),
    "string": Style(color="green"),
    "number": Style(color="cyan"),
    "name": Style(bold=True),
}
_EFFECTS = {"quote": Style(italic=True), "comment": Style(italic=True), "link": Style(underline=True)}
_BOLD = Style(bold=True)


class Answer:
    """A complete text, rendered to the console's width: `console.print(Answer(text))`."""

    def __init__(self, text: str, colours: Mapping[str, Style] | None = None) -> None:
        self._text, self._colours = text, colours or _ANSI_COLOURS

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        typesetter = TextLayout(options.max_width)
        rows = typesetter.feed(self._text) + typesetter.peek_tail()
        yield Segments([segment for row in rows for segment in (*build_segments(row, self._colours), Segment.line())])


class StreamingAnswer:
    """Renders a streaming answer incrementally, one completed row at a time."""

    def __init__(self, width: int, *, styled: bool) -> None:
        self._typesetter = TextLayout(width)
        self._color_system = ColorSystem.STANDARD if styled else None

    def feed(self, chunk: str) -> str:
        return self._render_rows(self._typesetter.feed(chunk))

    def peek_tail(self) -> str:
        """Return the rows that `feed` has buffered, without consuming them."""
        return self._render_rows(self._typesetter.peek_tail())

    def _render_rows(self, rows: Iterable[Row]) -> str:
        parts = (segment for row in rows for segment in (*build_segments(row, _ANSI_COLOURS), Segment.line()))
        return "".join(
            style.render(text, color_system=self._color_system) if style else text for text, style, _ in parts
        )


def build_segments(row: Row, colours: Mapping[str, Style], base: Style | None = None) -> list[Segment]:
    base = base or Style.null()
    return [
        Segment(text, base + colours.get(role) + _EFFECTS.get(role) + (_BOLD if bold else None))
        for text, role, bold in row
        if text
    ]
