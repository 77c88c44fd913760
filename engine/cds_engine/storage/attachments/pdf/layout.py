"""Arranges the glyphs of a page into lines. Text columns follow each other; table cells are aligned with spaces."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from cds_engine.storage.attachments.pdf.notation import Glyph, join_glyphs, measure_gap, merge_glyphs

_CELL_GAP = 0.8
_MIN_COLUMN_WIDTH = 10
_CHARACTER_WIDTH = 0.45
_PARAGRAPH_GAP = 1.7
_MAX_INDENT = 300


def render_page(glyphs: Sequence[Glyph], annotations: Sequence[Glyph]) -> str:
    """Return the text of a page. `glyphs` are in drawing order; `annotations` go beside the nearest text."""
    by_direction: dict[int, list[Glyph]] = {}
    for span in _build_spans(glyphs):
        by_direction.setdefault(span.degrees, []).append(span)
    columns = [column for spans in by_direction.values() for column in _split_columns(spans)]
    horizontal = [(span, column) for column in columns for span in column if not span.degrees]
    for annotation in annotations if horizontal else ():
        _, nearest = min(horizontal, key=lambda pair: _measure_distance(pair[0], annotation))
        nearest.append(annotation)
    if annotations and not horizontal:
        columns.append(list(annotations))
    return "\n\n".join("\n".join(_render_column(column)) for column in columns)


def _measure_distance(first: Glyph, second: Glyph) -> float:
    return max(measure_gap(first, second), 0) + abs(first.baseline - second.baseline)


def _build_spans(glyphs: Sequence[Glyph]) -> Iterator[Glyph]:
    """Merge each sequence of adjacent glyphs, which is a line of prose or of a table cell, into one glyph."""
    groups: list[list[Glyph]] = []
    body = None
    for glyph in glyphs:
        if body is None or not _continues_line(groups[-1][-1], body, glyph):
            groups.append([])
            body = glyph
        groups[-1].append(glyph)
        if glyph.size > 0.9 * body.size:
            body = glyph
    for group in groups:
        body = max(group, key=lambda glyph: glyph.size)
        yield replace(merge_glyphs(group, join_glyphs(group)), baseline=body.baseline, size=body.size)


def _continues_line(previous: Glyph, body: Glyph, glyph: Glyph) -> bool:
    """`body` is the last full-size glyph of the line."""
    size = max(body.size, glyph.size)
    is_shifted = min(body.size, glyph.size) < 0.9 * size
    return (
        glyph.degrees == body.degrees
        and abs(glyph.baseline - body.baseline) < (0.95 if is_shifted else 0.6) * size
        and min(measure_gap(previous, glyph), measure_gap(body, glyph)) < _CELL_GAP * size
    )


def _split_columns(spans: Sequence[Glyph]) -> list[list[Glyph]]:
    """Split where drawing moves up from one block of prose to another. Other upward moves fill in a table or form."""
    blocks = [[spans[0]]]
    for previous, span in pairwise(spans):
        if span.baseline - previous.baseline > 0.9 * span.size:
            blocks.append([])
        blocks[-1].append(span)
    columns = [blocks[0].copy()]
    for previous_block, block in pairwise(blocks):
        if _is_prose(previous_block[-6:]) and _is_prose(block[:6]):
            columns.append([])
        columns[-1] += block
    return columns


def _is_prose(spans: Sequence[Glyph]) -> bool:
    return sum(span.right - span.left > _MIN_COLUMN_WIDTH * span.size for span in spans) > 1


def _render_column(spans: Sequence[Glyph]) -> Iterator[str]:
    margin = min(span.left for span in spans)
    character_width = _CHARACTER_WIDTH * median(span.size for span in spans)
    rows: list[list[Glyph]] = []
    for span in sorted(spans, key=lambda span: -span.baseline):
        if not rows or rows[-1][0].baseline - span.baseline > 0.6 * min(span.size, rows[-1][0].size):
            rows.append([])
        rows[-1].append(span)
    for index, row in enumerate(rows):
        if index and rows[index - 1][0].baseline - row[0].baseline > _PARAGRAPH_GAP * row[0].size:
            yield ""
        if _is_right_to_left(row):
            yield "  ".join(span.text for span in sorted(row, key=lambda span: -span.left))
            continue
        line = ""
        for span in sorted(row, key=lambda span: span.left):
            offset = min(round((span.left - margin) / character_width), _MAX_INDENT)
            line = (line and f"{line}  ").ljust(offset) + span.text
        yield line


def _is_right_to_left(row: Sequence[Glyph]) -> bool:
    directions = [unicodedata.bidirectional(character) for span in row for character in span.text]
    return directions.count("R") + directions.count("AL") > directions.count("L")
