"""Demand and risk over the rounds, drawn in characters. Each line has its own marker, so colour is not needed."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise

from rich.cells import cell_len
from rich.text import Text

from cds_tui.text.escaping import fit_line
from cds_tui.views.series import Plot, Point, build_plots, normalize_to_axis
lazy from cds_engine import Turn

COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "red")
_MARKERS = "●■▲◆○□△◇▼▽*+#@%&"
_MIN_SIZE = (24, 6)
_STACKED_PANEL_HEIGHT = 14
_GUTTER = 2
# The bit of each dot of a braille character, by row and column.
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


def render_chart(turn: Turn | None, width: int, height: int, colours: Sequence[str] = COLOURS) -> Text:
    """`height` lines of `width` cells, or one line that says why there is no plot. `colours` are rich styles."""
    plots = build_plots(turn) if turn else []
    if not plots:
        return Text(fit_line("Nothing to plot: no demand, risk or signal has been measured.", width))
    column_count = 1 if height >= _STACKED_PANEL_HEIGHT * len(plots) else max(1, min(len(plots), width // 30))
    row_count = math.ceil(len(plots) / column_count)
    if width < _MIN_SIZE[0] or height // row_count < _MIN_SIZE[1]:
        return Text(fit_line("Too small to plot.", width))
    lines: list[Text] = []
    for row in range(row_count):
        row_plots, panel_height = plots[row * column_count : (row + 1) * column_count], (height + row) // row_count
        panel_width = (width - _GUTTER * (len(row_plots) - 1)) // len(row_plots)
        panels = [_render_panel(plot, panel_width, panel_height, colours) for plot in row_plots]
        lines += [_fit_width(Text(" " * _GUTTER).join(parts), width) for parts in zip(*panels, strict=True)]
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def _render_panel(plot: Plot, width: int, height: int, colours: Sequence[str]) -> list[Text]:
    styles = list(zip(plot.lines, cycle(_MARKERS), cycle(colours)))
    legend = _render_legend(styles, width, max_lines=max(1, (height - 3) // 3))
    labels = [f"{tick:g}" for tick in plot.y_ticks]
    margin = max(map(len, labels)) + 1
    canvas = _Canvas(plot, width - margin - 1, height - 3 - len(legend))
    for name, marker, colour in styles:
        canvas.draw_series(plot.lines[name], marker, colour)

    label_at = {canvas.get_cell((0, tick))[1]: label for tick, label in zip(plot.y_ticks, labels, strict=True)}
    label_at[canvas.height - 1] = labels[0]
    body = [
        Text.assemble((f"{label_at.get(y, ''):>{margin - 1}} {'┤' if y in label_at else '│'}", "dim"), row)
        for y, row in enumerate(canvas.render_rows())
    ]
    axis, numbers = ["─"] * canvas.width, ""
    for tick in plot.x_ticks:
        x, label = canvas.get_cell((tick, 0))[0], f"{tick:g}"
        start = min(x, canvas.width - len(label))
        if not numbers or start > len(numbers):
            axis[x], numbers = "┬", numbers.ljust(start) + label
    footer = [Text(f"{' ' * margin}└{''.join(axis)}", "dim"), Text(f"{' ' * margin} {numbers}", "dim")]
    title = Text.assemble((plot.title, "bold"), (" by round", "dim"))
    return [_fit_width(line, width) for line in (title, *body, *footer, *legend)]


def _render_legend(styles: list[tuple[str, str, str]], width: int, max_lines: int) -> list[Text]:
    """Truncate names as needed to fit `max_lines`."""
    for name_width in range(width - 2, -1, -1):
        lines = [Text()]
        for name, marker, colour in styles:
            item = Text.assemble((marker, colour), " ", fit_line(name, name_width))
            if lines[-1] and lines[-1].cell_len + 2 + item.cell_len > width:
                lines.append(Text())
            lines[-1] += Text("  " if lines[-1] else "") + item
        if len(lines) <= max_lines:
            break
    return lines[:max_lines]


def _fit_width(line: Text, width: int) -> Text:
    line.truncate(width, overflow="crop")
    line.pad_right(width - cell_len(line.plain))
    return line


class _Canvas:
    """A character grid: each marker occupies one cell, and braille dots connect the markers."""

    def __init__(self, plot: Plot, width: int, height: int) -> None:
        self._plot, self.width, self.height = plot, max(width, 1), height
        self._dots: dict[tuple[int, int], tuple[int, str]] = {}
        self._markers: dict[tuple[int, int], tuple[str, str]] = {}

    def get_cell(self, point: Point) -> tuple[int, int]:
        x, y = normalize_to_axis(point[0], self._plot.x_ticks), 1 - normalize_to_axis(point[1], self._plot.y_ticks)
        return round(x * (self.width - 1)), round(y * (self.height - 1))

    def draw_series(self, points: list[Point], marker: str, colour: str) -> None:
        cells = [self.get_cell(point) for point in points]
        for (x0, y0), (x1, y1) in pairwise(cells):
            dx, dy = 2 * (x1 - x0), 4 * (y1 - y0)
            steps = max(abs(dx), abs(dy))
            for step in range(1, steps):
                x, y = 2 * x0 + round(dx * step / steps), 4 * y0 + 2 + round(dy * step / steps)
                bits = self._dots.get((x // 2, y // 4), (0, ""))[0]
                self._dots[x // 2, y // 4] = (bits | _DOTS[y % 4][x % 2], colour)
        for x, y in cells:
            # Equal values go in adjacent cells, so that markers do not overlap.
            free_columns = (column for column in range(self.width) if (column, y) not in self._markers)
            self._markers[min(free_columns, key=lambda column: abs(column - x), default=x), y] = (marker, colour)

    def render_rows(self) -> Iterator[Text]:
        drawn = {cell: (chr(0x2800 + bits), colour) for cell, (bits, colour) in self._dots.items()} | self._markers
        for y in range(self.height):
            yield Text.assemble(*(drawn.get((x, y), " ") for x in range(self.width)))
