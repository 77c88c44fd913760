"""Wrap streaming text into rows of a given width, without truncation."""

import re
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from cds_tui.text.blocks import Block, BlockSplitter, Code, Line, Table
from cds_tui.text.escaping import escape_controls
from cds_tui.text.spans import Span, highlight_code, parse_inline, parse_line_spans

type Row = list[Span]

_WORD = re.compile(r"[^ ]+ *| +")
_COLUMN_SEPARATOR = Span(" │ ", "border")
_MIN_COLUMN_WIDTH = 4


class TextLayout:
    """`feed` returns the rows that a chunk completes; `peek_tail` returns the remainder without consuming it."""

    def __init__(self, width: int) -> None:
        self._width = max(width, 2)
        self._splitter = BlockSplitter()
        self._open_row: Row | None = None  # the last row of a line that the next block continues
        self._hanging_indent: Row = []

    def feed(self, chunk: str) -> list[Row]:
        return self._layout_blocks(self._splitter.feed(escape_controls(chunk)))

    def peek_tail(self) -> list[Row]:
        snapshot = copy(self)
        return snapshot._layout_blocks(self._splitter.peek_tail()) + (
            [snapshot._open_row] if snapshot._open_row else []
        )

    def _layout_blocks(self, blocks: list[Block]) -> list[Row]:
        rows: list[Row] = []
        for block in blocks:
            if isinstance(block, Table):
                rows += _layout_table(block, self._width)
            elif isinstance(block, Code):
                rows += self._layout_code(block)
            else:
                rows += self._layout_line(block)
        return rows

    def _layout_code(self, code: Code) -> list[Row]:
        border = [Span("▏ ", "border")] if self._width > 8 else []
        *complete_lines, partial_line = _split_lines(highlight_code(code))
        rows = [row for line in complete_lines for row in self._wrap_line(line, border, border, ends_line=True)]
        return rows + self._wrap_line(partial_line, border, border, ends_line=False) if partial_line else rows

    def _layout_line(self, line: Line) -> list[Row]:
        if line.kind == "rule":
            return [[Span("─" * self._width, "border")]]
        marker = line.marker.expandtabs(4)
        prefix, indent = ([Span(marker, "marker")], [Span(" " * len(marker))]) if marker else ([], [])
        spans = parse_line_spans(line)
        if len(marker) > self._width // 2:
            spans, prefix, indent = prefix + spans, [], []
        return [row for part in _split_lines(spans) for row in self._wrap_line(part, prefix, indent, line.ends_line)]

    def _wrap_line(self, spans: Row, prefix: Row, indent: Row, ends_line: bool) -> list[Row]:
        if self._open_row is None:
            self._hanging_indent = indent
        else:
            prefix, spans = (
                self._open_row[: len(self._hanging_indent)],
                self._open_row[len(self._hanging_indent) :] + spans,
            )
        wrapped = _wrap_spans(spans, self._width - _measure_width(self._hanging_indent))
        rows = [(self._hanging_indent if index else prefix) + row for index, row in enumerate(wrapped)]
        self._open_row = None if ends_line else rows.pop()
        return rows


def _measure_width(row: Iterable[Span]) -> int:
    return sum(cell_len(span.text) for span in row)


def _split_lines(spans: Iterable[Span]) -> list[Row]:
    """Split at newlines and expand tabs."""
    lines: list[Row] = [[]]
    column = 0
    for span in spans:
        for index, text in enumerate(span.text.split("\n")):
            if index:
                lines.append([])
                column = 0
            if "\t" in text:
                text = (" " * (column % 4) + text).expandtabs(4)[column % 4 :]
            if text:
                lines[-1].append(Span(text, span.role, span.bold))
                column += len(text)
    return lines


def _wrap_spans(spans: Sequence[Span], width: int) -> list[Row]:
    """Wrap at spaces, and inside a word only if it exceeds `width`. Trailing spaces may overflow."""
    if _measure_width(spans) <= width:
        return [list(spans)]
    text = "".join(span.text for span in spans)
    breaks = []
    used_width = 0
    for word in _WORD.finditer(text):
        offset, stripped = word.start(), word[0].rstrip(" ")
        word_width = cell_len(stripped)
        if used_width and used_width + word_width > width:
            breaks.append(offset)
            used_width = 0
        if word_width > width:
            *full_rows, remainder = chop_cells(stripped, width)
            for fragment in full_rows:
                offset += len(fragment)
                breaks.append(offset)
            word_width = cell_len(remainder)
        used_width += word_width + len(word[0]) - len(stripped)
    breaks.reverse()
    rows: list[Row] = [[]]
    offset = 0
    for span in spans:
        end = offset + len(span.text)
        while breaks and breaks[-1] < end:
            rows[-1].append(Span(text[offset : breaks[-1]], span.role, span.bold))
            rows.append([])
            offset = breaks.pop()
        rows[-1].append(Span(text[offset:end], span.role, span.bold))
        offset = end
    return rows


def _layout_table(table: Table, width: int) -> list[Row]:
    column_count = len(table.alignments)
    grid = [[_parse_cell(cell, table.is_first and not y) for cell in row] for y, row in enumerate(table.rows)]
    available_width = width - len(_COLUMN_SEPARATOR.text) * (column_count - 1)
    if available_width < _MIN_COLUMN_WIDTH * column_count:
        return [row for cells in grid for row in _wrap_spans(_join_cells(cells), width)]
    widths = [
        max([2] + [_measure_width(cells[x]) for cells in grid if len(cells) == column_count])
        for x in range(column_count)
    ]
    for rank, x in enumerate(sorted(range(column_count), key=widths.__getitem__)):
        widths[x] = min(widths[x], available_width // (column_count - rank))
        available_width -= widths[x]
    rows: list[Row] = []
    for y, cells in enumerate(grid):
        if len(cells) < column_count:
            rows += _wrap_spans(cells[0], width)
            continue
        for parts in zip_longest(*map(_wrap_spans, cells, widths, strict=False), fillvalue=()):
            rows.append(_join_cells(map(_pad_cell, parts, widths, table.alignments, strict=False)))
        if table.is_first and not y:
            rows.append([Span("─┼─".join("─" * size for size in widths), "border")])
    return rows


def _parse_cell(cell: str, is_header: bool) -> Row:
    return [Span(re.sub(r"[\t\n]", " ", text), role, bold or is_header) for text, role, bold in parse_inline(cell)]


def _join_cells(cells: Iterable[Row]) -> Row:
    return [span for cell in cells for span in (_COLUMN_SEPARATOR, *cell)][1:]


def _pad_cell(spans: Sequence[Span], width: int, align: str) -> Row:
    row = list(spans)
    while row and not row[-1].text.strip(" "):
        row.pop()
    if row:
        row[-1] = row[-1]._replace(text=row[-1].text.rstrip(" "))
    padding = width - _measure_width(row)
    left_padding = {"left": 0, "center": padding // 2, "right": padding}[align]
    return [Span(" " * left_padding), *row, Span(" " * (padding - left_padding))]
