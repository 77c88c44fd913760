"""Extract a turn's plot data by round: demand, risk and method-specific signals."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cds_tui.views.formatting import format_dimension
lazy from cds_engine import Turn

type Point = tuple[float, float]


@dataclass(frozen=True)
class Plot:
    """Lines that share their axes."""

    title: str
    lines: Mapping[str, list[Point]]
    x_ticks: list[float]
    y_ticks: list[float]
    """In ascending order. The first and last are the axis limits."""


def get_demand_series(turn: Turn) -> dict[str, list[Point]]:
    """Round 0 is the profile. A dimension that becomes active later starts there too."""
    residuals = _collect_series((turn_round.number, turn_round.residual) for turn_round in turn.rounds)
    scores = turn.profile.scores if turn.profile else {}
    keys = dict.fromkeys([*(turn.profile.active if turn.profile else ()), *residuals])
    return {
        format_dimension(key): [*([(0, scores[key])] if key in scores else []), *residuals.get(key, [])] for key in keys
    }


def get_risk_series(turn: Turn) -> dict[str, list[Point]]:
    return _collect_series(
        (
            turn_round.number,
            {
                "uncertainty": progress.uncertainty,
                "contradiction": progress.contradiction_risk,
                "loop": progress.loop_risk,
            },
        )
        for turn_round in turn.rounds
        if (progress := turn_round.progress)
    )


def get_signal_series(turn: Turn) -> dict[str, list[Point]]:
    return _collect_series((turn_round.number, turn_round.signals) for turn_round in turn.rounds)


def build_plots(turn: Turn) -> list[Plot]:
    """Return the plots that have at least one series."""
    rounds = [float(number) for number in range(max(len(turn.rounds), 1) + 1)]
    metrics = get_signal_series(turn)
    # Rates get a separate axis, because the scale of a count would flatten them.
    small = {name: points for name, points in metrics.items() if all(abs(y) <= 1 for _, y in points)}
    large = {name: points for name, points in metrics.items() if name not in small}
    plots = [
        Plot("Demand", get_demand_series(turn), rounds, compute_ticks([5])),
        Plot("Risk", get_risk_series(turn), rounds, compute_ticks([1])),
        *(
            Plot("Signals", lines, rounds, compute_ticks(y for points in lines.values() for _, y in points))
            for lines in (large, small)
        ),
    ]
    return [plot for plot in plots if plot.lines]


def compute_ticks(values: Iterable[float]) -> list[float]:
    """Return about five evenly spaced ticks that span zero and `values`."""
    spanned = [0.0, *values]
    low, high = min(spanned), max(spanned)
    raw_step = max(high / 5 - low / 5, 1e-9) if high > low else 0.2
    power = 10.0 ** math.floor(math.log10(raw_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= raw_step * 0.999)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [round(index * step, 12) for index in range(first, max(last, first + 1) + 1)]


def normalize_to_axis(value: float, axis: list[float]) -> float:
    """Map `value` from the range of `axis` to 0..1."""
    return (value - axis[0]) / (axis[-1] - axis[0])


def _collect_series(rounds: Iterable[tuple[int, Mapping[str, float | str]]]) -> dict[str, list[Point]]:
    lines: dict[str, list[Point]] = {}
    for number, metrics in rounds:
        for name, value in metrics.items():
            # Above this magnitude, the axis range could overflow.
            if not isinstance(value, str) and abs(value) < 1e300:
                lines.setdefault(name, []).append((number, value))
    return lines
