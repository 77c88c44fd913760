"""`cds bench`: run methods on a file of questions, report on the results, and grade replies."""

from pathlib import Path
lazy import json
lazy from dataclasses import asdict

import click

from cds_tui.cli.errors import print_notice
from cds_tui.cli.options import Flags, add_run_options, json_option
lazy from cds_engine import CdsError
lazy from cds_tui.bench.grading import check_graders, grade_file
lazy from cds_tui.bench.progress import run_with_progress
lazy from cds_tui.bench.readers import read_questions
lazy from cds_tui.bench.report import print_report, write_report
lazy from cds_tui.bench.results import read_results
lazy from cds_tui.bench.runner import Benchmark, sample_questions
lazy from cds_tui.bench.storage import build_manifest, lock_output_directory
lazy from cds_tui.config import load_config
lazy from cds_tui.views.formatting import format_count

_PATH_TYPE = click.Path(path_type=Path)
_DEFAULT_CONCURRENCY = 4
_HELP_OVERRIDES = {
    "method": "The methods to run, separated by commas, such as cds,cot.",
    "max_cost": "The limit on the total cost, including earlier runs in the same directory.",
}


@click.group()
def bench() -> None:
    """Measure methods on a file of questions."""


@bench.command()
@click.argument("file", type=_PATH_TYPE)
@click.option("--out", type=_PATH_TYPE, metavar="DIR", help="The output directory (bench-NAME, after FILE).")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Ask only a random sample of N questions.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Fixes the sample and shuffling (0).")
@click.option("--repeats", type=click.IntRange(1, 1000), default=1, metavar="N", help="Attempts at each question (1).")
@click.option("--concurrency", type=click.IntRange(1, 1024), metavar="N", help="Questions at once (4; 1 for local).")
@add_run_options
@json_option
def run(
    file: Path,
    out: Path | None,
    limit: int | None,
    seed: int,
    repeats: int,
    concurrency: int | None,
    as_json: bool,
    flags: Flags,
) -> None:
    """Ask each question of FILE with each method, and grade the answers.

    Run it again to resume, to retry errors, or to add methods, questions or repeats.
    """
    method_flag, cost_limit = flags.pop("method", None), flags.pop("max_cost", None)
    settings = load_config(flags).settings
    requested_methods = (
        [None] if method_flag is None else [name.strip() for name in str(method_flag).strip(", ").split(",")]
    )
    methods = list(dict.fromkeys(load_config(flags | {"method": name}).settings.method for name in requested_methods))
    max_cost = load_config(flags | {"max_cost": "none" if cost_limit is None else cost_limit}).settings.max_cost
    concurrency = concurrency or (1 if settings.model.id.partition("/")[0] == "local" else _DEFAULT_CONCURRENCY)
    out = out or Path(f"bench-{file.stem}")

    all_questions = read_questions(file, seed)
    questions = sample_questions(all_questions, seed, limit)
    check_graders(questions)
    with lock_output_directory(out, build_manifest(file, all_questions, settings, methods, seed)) as previous_manifest:
        if previous_manifest.address != settings.model.api_base:
            print_notice(
                f"Earlier results are from {previous_manifest.address or 'its provider'}; assuming the same model."
            )
        bench_run = run_with_progress(
            Benchmark(out, questions, methods, settings, seed, repeats, concurrency, max_cost)
        )

    if as_json:
        click.echo(json.dumps({method: asdict(score) for method, score in bench_run.scores.items()}))
    else:
        for method, score in bench_run.scores.items():
            errors = f", {format_count(score.errors, 'error')}" if score.errors else ""
            click.echo(f"{method}: {score.correct} of {score.total} correct{errors}")
    if bench_run.error_message:
        raise CdsError(bench_run.error_message)
    print_notice(f"Saved in {out}; `cds bench report` on that directory prints the metrics.")


for _parameter in run.params:
    if isinstance(_parameter, click.Option):
        _parameter.help = _HELP_OVERRIDES.get(_parameter.name or "", _parameter.help)


@bench.command()
@click.argument("out", metavar="DIR", type=_PATH_TYPE)
@click.option("--baseline", metavar="METHOD", help="The method to compare against (cot, direct, or the first).")
@click.option("--by", "fields", metavar="FIELD", multiple=True, help="Split by this field (those with few values).")
def report(out: Path, baseline: str | None, fields: tuple[str, ...]) -> None:
    """Print the results in DIR, and save them there as CSV and as a page with plots."""
    results = read_results(out, baseline, fields)
    print_report(results)
    print_notice("Saved " + " and ".join(map(str, write_report(results, out))))


@bench.command()
@click.argument("file", type=_PATH_TYPE)
def grade(file: Path) -> None:
    """Grade replies that were generated elsewhere.

    FILE has rows of `response` and `answer`. Each is printed as a line of JSON, with `correct` added.
    """
    correct = total = 0
    for row in grade_file(file):
        click.echo(json.dumps(row))
        correct, total = correct + row["correct"], total + 1
    print_notice(f"{correct} of {total} correct")
