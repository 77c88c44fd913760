"""Plots as inline SVG, for pages. Lines differ in marker and dash as well as in colour."""

import math
from collections.abc import Mapping

from cds_tui.views.page import escape_html
from cds_tui.views.series import Plot, Point, normalize_to_axis

STYLESHEET = """
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 22rem), 1fr)); gap: 1rem 2rem }
figure { margin: 0 }
figcaption { font-weight: 600 }
svg text { fill: var(--muted); font-size: 12px; stroke: none }
svg .grid { stroke: var(--rule) }
svg .pen { fill: currentColor; stroke: currentColor; stroke-width: 2 }
svg .pen polyline { fill: none }
svg .pen .hollow { fill: var(--paper) }
.legend { display: flex; flex-wrap: wrap; gap: 0 1em; font-size: .85em }
.legend svg { vertical-align: middle }
.pen0 { color: light-dark(#0b63b0, #6db3f2) }
.pen1 { color: light-dark(#c25400, #f5a25d) }
.pen2 { color: light-dark(#00795a, #5fd0a8) }
.pen3 { color: light-dark(#a8447f, #eb9bc8) }
.pen4 { color: light-dark(#5b4fc4, #b3a9f7) }
.pen5 { color: light-dark(#6b6000, #ddd36b) }
"""
_WIDTH, _HEIGHT = 420, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 400, 12, 218
_SHAPES = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-4.5l4.5 8h-9z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0 4.5l4.5-8h-9z",
)
_DASHES = ("none", "7 3", "2 3", "9 3 2 3")
_MAX_X_LABELS = 13


def render_figure(plot: Plot, x_label: str, intervals: Mapping[str, tuple[float, float]] | None = None) -> str:
    """`intervals` gives the lines that are a single point a vertical error bar."""

    def to_pixels(point: Point) -> Point:
        x, y = normalize_to_axis(point[0], plot.x_ticks), normalize_to_axis(point[1], plot.y_ticks)
        return round(_LEFT + x * (_RIGHT - _LEFT), 1), round(_BOTTOM - y * (_BOTTOM - _TOP), 1)

    parts, legend = [], []
    for tick in plot.y_ticks:
        y = to_pixels((0, tick))[1]
        parts.append(f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 9}" y="{y + 4}" text-anchor="end">{tick:g}</text>')
    for tick in plot.x_ticks[:: math.ceil(len(plot.x_ticks) / _MAX_X_LABELS)]:
        parts.append(f'<text x="{to_pixels((tick, 0))[0]}" y="{_BOTTOM + 19}" text-anchor="middle">{tick:,.10g}</text>')
    parts.append(
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{escape_html(x_label)}</text>'
    )

    for index, (name, points) in enumerate(plot.lines.items()):
        content = _render_line(index, [*map(to_pixels, points)])
        if intervals and name in intervals:
            (x, low), (_, high) = (to_pixels((points[0][0], end)) for end in intervals[name])
            content = f'<path stroke-width="1" d="M{x} {low}V{high}m-4 0h8M{x} {low}m-4 0h8"/>{content}'
        values = ", ".join(f"{y:.3g} at {x:,.6g}" for x, y in points)
        parts.append(_render_group(index, f"<title>{escape_html(name)}: {values}</title>{content}"))
        sample = _render_group(index, _render_stroke(index, [(0, 7), (30, 7)]) + _render_marker(index, (15, 7)))
        legend.append(f'<span><svg width="30" height="14" aria-hidden="true">{sample}</svg> {escape_html(name)}</span>')
    label = escape_html(f"{plot.title} by {x_label}")
    return (
        f"<figure><figcaption>{escape_html(plot.title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">'
        f'{"".join(parts)}</svg><div class="legend">{"".join(legend)}</div></figure>'
    )


def _render_group(index: int, content: str) -> str:
    return f'<g class="pen pen{index % 6}">{content}</g>'


def _render_line(index: int, points: list[Point]) -> str:
    return _render_stroke(index, points) + "".join(_render_marker(index, point) for point in points)


def _render_stroke(index: int, points: list[Point]) -> str:
    joined = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline stroke-dasharray="{_DASHES[index % len(_DASHES)]}" points="{joined}"/>'


def _render_marker(index: int, point: Point) -> str:
    hollow, shape = divmod(index, len(_SHAPES))
    fill = ' class="hollow"' if hollow % 2 else ""
    return f'<path{fill} d="M{point[0]} {point[1]}{_SHAPES[shape]}"/>'
