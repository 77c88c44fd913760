"""Render the metrics pane: demand, risks, method-specific signals and targets."""

from collections.abc import Iterator, Mapping, Sequence

from textual.content import Content

from cds_tui.screen.drawing import MARK_STYLES, MUTED, render_plain, wrap_hanging
from cds_tui.text.escaping import fit_line
from cds_tui.views.formatting import format_dimension
from cds_tui.views.labels import TARGET_MARKS
lazy from cds_engine import Target, Turn

MAX_DEMAND = 5
RISK_LABELS = {"uncertainty": "uncertainty", "loop_risk": "loop", "contradiction_risk": "contradiction"}

_NAME_WIDTH = 14
_MIN_WIDE_LAYOUT_WIDTH = 40
_MAX_TEXT_CELLS = 300


def render_bar(fraction: float, cell_count: int, colour: str) -> Content:
    half_cell_count = round(min(max(fraction, 0), 1) * cell_count * 2)
    filled = "━" * (half_cell_count // 2) + "╸" * (half_cell_count % 2)
    return Content.assemble((filled, colour), ("·" * (cell_count - len(filled)), "$border-blurred"))


def get_heading(turn: Turn) -> str:
    effort = next((turn_round.effort for turn_round in reversed(turn.rounds) if turn_round.effort), None)
    name = "Demand and risk" if turn.profile or turn.progress or not _get_latest_signals(turn) else "Signals"
    return f"{name} · effort {effort}" if effort else name


def render_metrics(turn: Turn, width: int) -> Content:
    sections = [
        [*_render_demand_rows(turn, width), *_render_risk_rows(turn, width)],
        [*_render_signal_rows(turn, width)],
        [*_render_target_rows(turn, width)],
    ]
    if not any(sections):
        return render_plain("Nothing was measured." if turn.outcome else "Nothing is measured yet.", MUTED)
    return Content("\n\n" if width >= _MIN_WIDE_LAYOUT_WIDTH else "\n").join(
        Content("\n").join(rows) for rows in sections if rows
    )


def render_profile(turn: Turn) -> Content:
    """Render the initial score of all 16 dimensions in `turn.profile`."""
    assert turn.profile
    rows = []
    for key, score in sorted(turn.profile.scores.items(), key=lambda item: -item[1]):
        is_active = key in turn.residual
        name = render_plain(fit_line(key.replace("_", " "), 30).ljust(31), "bold" if is_active else MUTED)
        note = f"  active, {turn.residual[key]:.1f} left" if is_active else ""
        rows.append(Content.assemble(name, render_bar(score / MAX_DEMAND, 15, "$demand"), f" {score:g}", (note, MUTED)))
    return Content("\n").join(rows)


def _render_demand_rows(turn: Turn, width: int) -> Iterator[Content]:
    scores = turn.profile.scores if turn.profile else {}
    for key, residual in turn.residual.items():
        history = [turn_round.residual[key] for turn_round in turn.rounds if key in turn_round.residual]
        start = scores.get(key, residual)
        yield _render_metric_row(format_dimension(key), [start, *history], MAX_DEMAND, "$demand", width)


def _render_risk_rows(turn: Turn, width: int) -> Iterator[Content]:
    assessments = [turn_round.progress for turn_round in turn.rounds if turn_round.progress]
    spike_threshold = turn.settings.loop.risk_spike if turn.settings else 1
    for field, name in RISK_LABELS.items():
        if history := [getattr(progress, field) for progress in assessments]:
            yield _render_metric_row(name, history, 1, "$risk", width, is_spike=history[-1] > spike_threshold)
        elif turn.profile:
            yield Content.assemble(
                (name.ljust(_NAME_WIDTH), MUTED),
                render_bar(0, _get_bar_width(width), ""),
                ("–".rjust(4 if width >= _MIN_WIDE_LAYOUT_WIDTH else 8), MUTED),
            )


def _get_bar_width(width: int) -> int:
    return 10 if width >= _MIN_WIDE_LAYOUT_WIDTH + 7 else 5


def _render_metric_row(
    name: str, history: Sequence[float], maximum: float, colour: str, width: int, is_spike: bool = False
) -> Content:
    start, latest = f"{round(history[0], 1):g}" if len(history) > 1 else "", f"{history[-1]:.1f}"
    if width >= _MIN_WIDE_LAYOUT_WIDTH:
        values = Content.assemble(
            " ", (latest, "bold"), "! " if is_spike else "  ", ((start and f"from {start}").ljust(9), MUTED)
        )
    else:
        values = Content.assemble(((start and f"{start}→").rjust(5), MUTED), (latest, "bold"), " !"[is_spike])
    row = render_plain(fit_line(name, _NAME_WIDTH - 1).ljust(_NAME_WIDTH)) + render_bar(
        history[-1] / maximum, _get_bar_width(width), colour
    )
    row += values
    recent = history[-max(width - row.cell_length, 1) :]
    return row + Content.styled("".join("▁▂▃▄▅▆▇"[round(value / maximum * 6)] for value in recent), colour)


def _get_latest_signals(turn: Turn) -> Mapping[str, float | str]:
    return next((turn_round.signals for turn_round in reversed(turn.rounds) if turn_round.signals), {})


def _render_signal_rows(turn: Turn, width: int) -> Iterator[Content]:
    signals = _get_latest_signals(turn)
    name_width = min(max(map(len, signals), default=0), width // 2)
    for name, value in signals.items():
        text = fit_line(value, _MAX_TEXT_CELLS) if isinstance(value, str) else f"{round(value, 3):g}"
        yield from wrap_hanging(
            render_plain(fit_line(name, name_width).ljust(name_width + 2), MUTED), Content(text), width
        )


def render_target_text(target: Target) -> Content:
    notes = [word for word in ("you" if target.pinned else "", target.status) if word not in ("", "open")]
    return Content(fit_line(target.text, _MAX_TEXT_CELLS)) + Content.styled(
        f" ({', '.join(notes)})" if notes else "", MUTED
    )


def render_target_mark(target: Target) -> Content:
    mark = TARGET_MARKS[target.status]
    return Content.styled(f"{mark} ", MARK_STYLES.get(mark, ""))


def _render_target_rows(turn: Turn, width: int) -> Iterator[Content]:
    if not (turn.targets or turn.profile or turn.progress):
        return
    for kind in ("missing", "verify"):
        name = Content.styled(kind.ljust(8), "$text-secondary")
        targets = [target for target in turn.targets if target.kind == kind]
        if not targets:
            yield name + Content.styled("nothing", MUTED)
        for index, target in enumerate(targets):
            yield from wrap_hanging(
                (Content(" " * 8) if index else name) + render_target_mark(target), render_target_text(target), width
            )
