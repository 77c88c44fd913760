"""Render the controller's log: each round's action and the user's input."""

from collections.abc import Iterator

from textual.content import Content

from cds_tui.screen.drawing import MARK_STYLES, MUTED, wrap_hanging
from cds_tui.text.escaping import fit_line
from cds_tui.views.formatting import format_dimension
from cds_tui.views.labels import describe_entry, get_check_mark
lazy from cds_engine import Check, Entry, Turn

_MAX_ENTRY_CELLS = 400
_MIN_WIDTH_FOR_FOCUS = 40
_ENTRY_STYLES = {"critique": ("↳", MUTED), "note": ("!", "$text-warning")}


def render_controller_log(turn: Turn, width: int) -> Content:
    checks = iter(turn.checks.values())
    parts = (part for entry in turn.log for part in _render_entry(turn, entry, checks, width))
    rows = [row for prefix, text in parts for row in wrap_hanging(prefix, text, width)]
    return Content("\n").join(rows) if rows else Content.styled("No step is chosen yet." * (not turn.outcome), MUTED)


def _render_entry(turn: Turn, entry: Entry, checks: Iterator[Check], width: int) -> list[tuple[Content, Content]]:
    text = fit_line(describe_entry(entry), _MAX_ENTRY_CELLS)
    if entry.kind == "check" and (check := next(checks, None)):
        mark = get_check_mark(check)
        return [(Content.styled(mark.ljust(3), MARK_STYLES[mark]), Content.styled(text, MARK_STYLES[mark]))]
    if entry.kind != "plan":
        mark, style = _ENTRY_STYLES.get(entry.kind, ("✎", "$text-accent"))
        return [(Content.styled(mark.ljust(3), style), Content.styled(text, style))]
    round = turn.rounds[entry.round - 1]
    assert round.plan
    number = Content.styled(str(entry.round).ljust(3), "bold $text-primary")
    action = Content.styled(text, "strike" if round.brief and round.brief.rewritten else "")
    effort = Content.styled(f"effort {round.effort}  " if round.effort else "", MUTED)
    focus = ", ".join(map(format_dimension, round.plan.focus)) if width >= _MIN_WIDTH_FOR_FOCUS else ""
    detail = fit_line(" · ".join(filter(None, (focus, round.plan.reason))), _MAX_ENTRY_CELLS)
    return [(number, effort + action), *([(Content("   "), Content.styled(detail, MUTED))] if detail else [])]
