"""Show a run's progress on stderr: a bar on a terminal, and otherwise a periodic line."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cds_engine import ModelPool, Usage
from cds_tui.bench.runner import Benchmark, BenchRun
from cds_tui.signals import run_until_terminated
from cds_tui.text.escaping import fit_line
from cds_tui.views.formatting import format_cost, format_count, format_duration

_PRINT_INTERVAL = 10


def run_with_progress(benchmark: Benchmark) -> BenchRun:
    async def run_benchmark() -> BenchRun:
        async with ModelPool() as models:
            run = BenchRun(benchmark, models)
            with _show_progress(run) as on_change:
                await run.run(on_change)
        return run

    return run_until_terminated(run_benchmark())


@contextmanager
def _show_progress(run: BenchRun) -> Iterator[Callable[[], None]]:
    """Yield the callback to call after each change in `run`."""
    console, start_time, initial_finished_count = Console(stderr=True), time.monotonic(), run.finished_count
    last_print_time = start_time

    def render_line() -> Text:
        parts = [
            f"{run.finished_count}/{run.planned_count}",
            format_count(run.error_count, "error") if run.error_count else "",
            run.loading_status,
        ]
        if run.total_cost:
            parts.append(format_cost(Usage(cost=run.total_cost)))
        if initial_finished_count < run.finished_count < run.planned_count:
            seconds_per_attempt = (time.monotonic() - start_time) / (run.finished_count - initial_finished_count)
            parts.append(
                f"about {format_duration(seconds_per_attempt * (run.planned_count - run.finished_count))} left"
            )
        return Text(fit_line(" · ".join(filter(None, parts)), 200))

    def render_bar() -> Table:
        grid = Table.grid(padding=(0, 1))
        grid.add_row(ProgressBar(run.planned_count, run.finished_count, width=24), render_line())
        return grid

    def print_if_due() -> None:
        nonlocal last_print_time
        if time.monotonic() - last_print_time >= _PRINT_INTERVAL:
            last_print_time = time.monotonic()
            console.print(render_line(), soft_wrap=True)

    if console.is_interactive:
        with Live(console=console, get_renderable=render_bar, refresh_per_second=2, transient=True):
            yield lambda: None
    else:
        console.print(render_line())
        yield print_if_due
