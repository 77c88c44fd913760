"""Render a benchmark's results as terminal text, CSV and HTML."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from cds_tui.bench.results import GradeSummary, Results, SummariesByMethod
from cds_tui.bench.tables import build_sections, format_title
from cds_tui.text.escaping import escape_controls, escape_csv_cell, fit_line
from cds_tui.views import svg
from cds_tui.views.page import render_element, render_page, render_table
from cds_tui.views.series import Plot, compute_ticks

_PERCENT_TICKS = compute_ticks([100])
_MAX_CELL_WIDTH = 60


def print_report(results: Results) -> None:
    console = Console()
    console.print(Text(escape_controls(format_title(results)), "bold"))
    for section in build_sections(results):
        console.print(Text(f"\n{escape_controls(section.title)}", "bold"))
        rows = [[fit_line(cell, _MAX_CELL_WIDTH) for cell in row] for row in section.rows]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for row_index, row in enumerate(rows):
            paddings = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            cells = [row[0] + paddings[0], *map(str.__add__, paddings[1:], row[1:], strict=False)]
            # Rich's tables would truncate numbers in a narrow terminal.
            console.print(Text("  ".join(cells), "" if row_index else "underline"), soft_wrap=True)
        if section.note:
            console.print(Text(section.note, "dim"))


def write_report(results: Results, output_directory: Path) -> list[Path]:
    files = {
        output_directory / "bench-report.csv": render_csv(results),
        output_directory / "bench-report.html": render_html(results),
    }
    for path, content in files.items():
        path.write_text(content, encoding="utf-8")
    return list(files)


def render_csv(results: Results) -> str:
    """Return a row for each method, overall and in each group. Proportions range from 0 to 1."""
    groups = [("", "", results.overall)]
    groups += [
        (field, value, summaries) for field, split in results.splits.items() for value, summaries in split.items()
    ]
    rounds = results.rounds
    rows = [
        {"method": method, "field": field, "value": value}
        | _collect_metrics(summary, summaries, results.baseline, rounds)
        for field, value, summaries in groups
        for method, summary in summaries.items()
    ]
    buffer, widest_row = io.StringIO(), max(rows, key=len)
    writer = csv.DictWriter(buffer, list(widest_row), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _format_cell(value) for name, value in row.items()} for row in rows)
    return buffer.getvalue()


def _collect_metrics(
    summary: GradeSummary, peers: SummariesByMethod, baseline: str, rounds: range
) -> dict[str, object]:
    counts = {"questions": len(summary.scores), "attempts": summary.attempt_count, "errors": summary.error_count}
    if not summary.scores:
        return {**counts, "total_cost": summary.total_usage.cost}
    shared_count, difference = summary.compare_with(peers[baseline])
    return {
        **counts,
        **dict(zip(("accuracy", "accuracy_low", "accuracy_high"), summary.accuracy, strict=True)),
        "baseline": baseline,
        "shared_questions": shared_count,
        **dict(zip(("difference", "difference_low", "difference_high"), difference or [None] * 3, strict=True)),
        **summary.means,
        "estimated": summary.total_usage.estimated,
        "total_cost": summary.total_usage.cost,
        **{f"accuracy_after_round_{number}": summary.compute_accuracy_after(number) for number in rounds},
        **{f"reaching_round_{number}": summary.compute_reach_rate(number) for number in rounds},
    }


def _format_cell(value: object) -> str:
    return "" if value is None else escape_csv_cell(str(round(value, 8) if isinstance(value, float) else value))


def render_html(results: Results) -> str:
    first, *others = (
        render_element("h2", section.title) + render_table(section.rows) + render_element("p", section.note, "muted")
        for section in build_sections(results)
    )
    return render_page(
        format_title(results),
        [first, f'<div class="plots">{"".join(_render_plots(results))}</div>', *others],
        svg.STYLESHEET,
    )


def _render_plots(results: Results) -> Iterator[str]:
    summaries, rounds = results.graded, results.rounds
    points = {method: [(summary.tokens, 100 * summary.accuracy.value)] for method, summary in summaries.items()}
    yield svg.render_figure(
        Plot(
            "Accuracy (%) with 95% intervals",
            points,
            compute_ticks(summary.tokens for summary in summaries.values()),
            _PERCENT_TICKS,
        ),
        "mean tokens for a question, all roles",
        {method: (100 * summary.accuracy.low, 100 * summary.accuracy.high) for method, summary in summaries.items()},
    )

    def render_round_plot(heading: str, measure: Callable[[GradeSummary, int], float]) -> str:
        lines = {
            method: [(float(n), 100 * measure(summary, n)) for n in rounds] for method, summary in summaries.items()
        }
        return svg.render_figure(Plot(heading, lines, [*rounds], _PERCENT_TICKS), "round")

    if len(rounds) > 1:
        yield render_round_plot("Accuracy (%) with runs truncated after a round", GradeSummary.compute_accuracy_after)
        yield render_round_plot("Runs (%) that reached a round", GradeSummary.compute_reach_rate)
