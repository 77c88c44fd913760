"""Rendering helpers and base widgets shared by the panes."""

from collections.abc import Callable, Iterable

from textual.app import RenderResult
from textual.content import Content
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from cds_tui.text.escaping import escape_controls, fit_line

MUTED = "$text-muted"
MARK_STYLES = {"✓": "$text-success", "✗": "$text-error", "⚖": "$text-secondary", "=": "$text-secondary", "?": MUTED}

type Renderer = Callable[[int], Content]


def render_plain(text: str, style: str = "") -> Content:
    """Render untrusted `text` literally: markup is not parsed and control characters are escaped."""
    return Content.styled(escape_controls(text).expandtabs(4), style)


def render_title(text: str) -> Content:
    return Content(fit_line(text, 200))


def justify_line(left: Content, right: Content, width: int) -> Content:
    """Align `left` and `right` to the edges of `width` cells, truncating `left` if necessary."""
    available_width = max(0, width - right.cell_length - (2 if right else 0))
    left = left.truncate(available_width, ellipsis=True)
    return left + " " * max(0, width - left.cell_length - right.cell_length) + right


def wrap_hanging(prefix: Content, text: Content, width: int) -> list[Content]:
    """Wrap `text` to `width` with a hanging indent; the first line starts with `prefix`."""
    lines = text.wrap(max(width - prefix.cell_length, 8)) or [text]
    return [
        (Content(" " * prefix.cell_length) if index else prefix) + line.rstrip() for index, line in enumerate(lines)
    ]


def render_key_hints(hints: Iterable[tuple[str, str]], width: int) -> Content:
    """`esc pause   ^t targets`. Hints before the last one are dropped until the line fits `width`."""
    parts = [Content.assemble((key, "bold $text-primary"), (f" {label}", MUTED)) for key, label in hints]
    while len(parts) > 1 and sum(part.cell_length + 2 for part in parts) - 2 > width:
        del parts[-2]
    has_wide_gaps = sum(part.cell_length + 3 for part in parts) <= width
    return Content("   " if has_wide_gaps else "  ").join(parts)


class TransparentContainer(Widget):
    """A container that paints nothing. Textual would otherwise paint it under its children in every frame."""

    def render_lines(self, crop: Region) -> list[Strip]:
        return []


class Drawing(Widget):
    """Text that is rendered for the widget's width, and repainted only when it changes."""

    DEFAULT_CSS = "Drawing { height: auto; }"

    def __init__(
        self, renderer: Renderer = lambda _: Content(), *, id: str | None = None, classes: str | None = None
    ) -> None:
        super().__init__(id=id, classes=classes)
        self._renderer = renderer
        self._cached_content: tuple[int, Content] | None = None

    def set_renderer(self, renderer: Renderer) -> None:
        previous, self._renderer, self._cached_content = self._cached_content, renderer, None
        if previous is None:
            self.refresh(layout=True)
        elif not (current := self._get_content(previous[0])).is_same(previous[1]):
            self.refresh(
                layout=self._measure_height(current, previous[0]) != self._measure_height(previous[1], previous[0])
            )

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self._measure_height(self._get_content(width), width)

    def render(self) -> RenderResult:
        return self._get_content(self.size.width)

    def _measure_height(self, content: Content, width: int) -> int:
        return content.get_height({}, width) if content and width else 0

    def _get_content(self, width: int) -> Content:
        if self._cached_content is None or self._cached_content[0] != width:
            self._cached_content = (width, self._renderer(width))
        return self._cached_content[1]
