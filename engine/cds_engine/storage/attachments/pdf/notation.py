"""Writes in plain text what a page shows by position: superscripts, subscripts, fractions, roots and strikeouts."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from typing import NamedTuple

# Distances in this package are multiples of the font size unless they are coordinates, which are in points.
_WORD_GAP = 0.15
_MAX_SCRIPT_DEPTH = 3
_MAX_RULES = 500  # More horizontal lines than this are a drawing.


@dataclass(frozen=True, slots=True)
class Glyph:
    text: str
    left: float
    right: float
    baseline: float
    size: float
    degrees: int = 0
    follows_space: bool = False


class Rule(NamedTuple):
    """A thin horizontal line."""

    left: float
    right: float
    y: float


def join_glyphs(glyphs: Sequence[Glyph], depth: int = 0) -> str:
    """Return the text of one line, with `^{...}` around raised glyphs and `_{...}` around lowered ones."""
    largest = max(glyph.size for glyph in glyphs)
    body = next((glyph for glyph in glyphs[:2] if glyph.size > 0.9 * largest), glyphs[0])
    if len(glyphs) > 1 and glyphs[0].size > 1.8 * glyphs[1].size:  # A drop cap.
        body = glyphs[1]
    markers = []
    for glyph in glyphs:
        offset = (glyph.baseline - body.baseline) / body.size
        threshold = 0.08 if glyph.size < 0.9 * body.size else 0.25
        is_script = abs(offset) > threshold and glyph.size < 1.05 * body.size and depth < _MAX_SCRIPT_DEPTH
        markers.append(("^" if offset > 0 else "_") if is_script else "")
        if not is_script and glyph.size > 0.9 * body.size and abs(offset) <= threshold:
            body = glyph  # The baseline of a scanned page drifts.
    text, extent = "", None
    for marker, pairs in groupby(zip(markers, glyphs, strict=True), lambda pair: pair[0]):
        group = [glyph for _, glyph in pairs]
        for glyph in [merge_glyphs(group, f"{marker}{{{join_glyphs(group, depth + 1)}}}")] if marker else group:
            if extent and (glyph.follows_space or measure_gap(extent, glyph) > _WORD_GAP * glyph.size):
                text += " "
            text += glyph.text
            extent = merge_glyphs([glyph, extent], "") if marker and extent else glyph
    return text


def measure_gap(first: Glyph, second: Glyph) -> float:
    """Return the horizontal distance between two glyphs in either order, negative if they overlap."""
    return max(second.left - first.right, first.left - second.right)


def merge_glyphs(glyphs: Sequence[Glyph], text: str) -> Glyph:
    left, right = min(glyph.left for glyph in glyphs), max(glyph.right for glyph in glyphs)
    return replace(glyphs[0], text=text, left=left, right=right)


def apply_rules(glyphs: list[Glyph], rules: Sequence[Rule]) -> list[Glyph]:
    """Merge the glyphs of each fraction, root or strikeout into one glyph. Short rules go first: they are innermost."""
    if not glyphs or len(rules) > _MAX_RULES:
        return glyphs
    # In some fonts the origin of a radical sign is its top.
    glyphs = [
        replace(glyph, baseline=following.baseline) if glyph.text == "√" else glyph
        for glyph, following in zip(glyphs, [*glyphs[1:], glyphs[-1]], strict=True)
    ]
    by_baseline = sorted((glyph.baseline, index) for index, glyph in enumerate(glyphs) if not glyph.degrees)
    slots: list[Glyph | None] = list(glyphs)
    for rule in sorted(rules, key=lambda rule: rule.right - rule.left):
        candidates = by_baseline[bisect_left(by_baseline, (rule.y - 30,)) : bisect_left(by_baseline, (rule.y + 30,))]
        covered = {index: glyph for _, index in candidates if (glyph := slots[index]) and _is_covered(glyph, rule)}
        for indexes in _split_consecutive(sorted(covered), slots):
            before = next(filter(None, (slots[index] for index in range(indexes[0] - 1, -1, -1))), None)
            after = next(filter(None, (slots[index] for index in range(indexes[-1] + 1, len(slots)))), None)
            if merged := _merge_at_rule([covered[index] for index in indexes], rule, before, after):
                for index in indexes:
                    slots[index] = None
                slots[indexes[0]] = merged
                break
        else:
            struck = [index for index in sorted(covered) if _is_struck(covered[index], rule)]
            if struck and _is_spanning(rule, [covered[index] for index in struck]):
                group = [covered[index] for index in struck]
                for index in struck:
                    slots[index] = None
                slots[struck[0]] = merge_glyphs(group, f"~~{join_glyphs(group)}~~")
    return [glyph for glyph in slots if glyph]


def _is_covered(glyph: Glyph, rule: Rule) -> bool:
    return rule.left < (glyph.left + glyph.right) / 2 < rule.right and abs(glyph.baseline - rule.y) < 1.5 * glyph.size


def _is_struck(glyph: Glyph, rule: Rule) -> bool:
    return 0.15 < (rule.y - glyph.baseline) / glyph.size < 0.45


def _is_spanning(rule: Rule, glyphs: Sequence[Glyph]) -> bool:
    """Whether `rule` is as wide as `glyphs`, unlike the border of a table or a line in a chart."""
    extent = merge_glyphs(glyphs, "")
    return max(abs(extent.left - rule.left), abs(extent.right - rule.right)) < 0.4 * extent.size


def _split_consecutive(indexes: Sequence[int], slots: Sequence[Glyph | None]) -> list[list[int]]:
    groups: list[list[int]] = []
    for index in indexes:
        if not groups or any(slots[between] for between in range(groups[-1][-1] + 1, index)):
            groups.append([])
        groups[-1].append(index)
    return groups


def _merge_at_rule(glyphs: list[Glyph], rule: Rule, before: Glyph | None, after: Glyph | None) -> Glyph | None:
    """Return `glyphs` as a radicand or a fraction, if they are one. `before` and `after` are their neighbours."""
    if not _is_spanning(rule, glyphs):
        return None
    if before and before.text == "√" and abs(before.right - rule.left) < 0.3 * before.size:
        return merge_glyphs(glyphs, _parenthesize_expression(glyphs))
    numerator = list(takewhile(lambda glyph: glyph.baseline > rule.y, glyphs))
    denominator = glyphs[len(numerator) :]
    # A fraction bar is level with the operators beside it. The line above a column total is not.
    neighbour = next((glyph for glyph in (before, after) if glyph and _is_struck(glyph, rule)), None)
    if not (numerator and denominator and neighbour):
        return None
    fraction = merge_glyphs(glyphs, f"({_parenthesize_expression(numerator)}/{_parenthesize_expression(denominator)})")
    return replace(fraction, baseline=neighbour.baseline, size=neighbour.size)


def _parenthesize_expression(glyphs: Sequence[Glyph]) -> str:
    text = join_glyphs(glyphs)
    return text if text.isdigit() or len(text) == 1 else f"({text})"
