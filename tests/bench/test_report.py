import csv
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from cds_engine import Settings, Usage
from cds_tui.bench import estimates
from cds_tui.bench.question import Question
from cds_tui.bench.storage import (
    GRADE_FILENAME,
    Grade,
    build_manifest,
    get_attempt_directory,
    lock_output_directory,
    write_record,
)
from cds_tui.cli import main


def write_grades(output_directory, method, attempts, level="easy", cost=0.01, **settings):
    """`attempts` gives each question's repeats, each as its rounds: + correct, - incorrect, or empty for an error."""
    with lock_output_directory(
        output_directory, build_manifest(Path("sums.jsonl"), [], Settings(**settings), [method], 0)
    ):
        for name, repeats in attempts.items():
            for repeat, rounds in enumerate(repeats, 1):
                marks = [mark == "+" for mark in rounds]
                grade = Grade(
                    question=name,
                    repeat=repeat,
                    correct=marks[-1] if marks else None,
                    by_round=marks,
                    status={0: "error", 3: "max_rounds"}.get(len(marks), "solved"),
                    evidence={1: "agreed", 2: "unsettled"}.get(len(marks)) if method == "cds" else None,
                    note="",
                    usage=Usage(calls=len(marks), fresh_input=100, cached_input=50, output=50 * len(marks), cost=cost),
                    seconds=2,
                    fields={"level": level if name < "c" else "hard"},
                )
                directory = get_attempt_directory(output_directory, method, Question(name, ""), repeat)
                directory.mkdir()
                write_record(directory / GRADE_FILENAME, grade)


def run_report(output_directory, *options):
    return CliRunner().invoke(main, ["bench", "report", str(output_directory), *options])


def read_csv_rows(output_directory):
    with (output_directory / "bench-report.csv").open(encoding="utf-8") as file:
        return {(row["method"], row["value"]): row for row in csv.DictReader(file)}


@pytest.fixture
def output_directory(tmp_path):
    write_grades(tmp_path, "cds", {"a": ["-+", "-+", "-+"], "b": ["+", "-"], "c": ["--+"], "d": ["+-"], "e": [""]})
    write_grades(tmp_path, "cot", {"a": ["-"], "b": ["+"], "c": ["-"], "e": ["+"]})
    return tmp_path


def test_metrics_count_each_question_once_and_exclude_errors(output_directory):
    assert "graded on different questions" in " ".join(run_report(output_directory).stdout.split())
    row = read_csv_rows(output_directory)["cds", ""]
    expected = {"questions": 4, "attempts": 7, "errors": 1, "accuracy": 2.5 / 4, "capped": 0.25, "tokens": 250}
    expected |= {"shared_questions": 3, "difference": 1.5 / 3, "cost": 0.01, "total_cost": 0.08}
    expected |= {"accuracy_after_round_1": 1.5 / 4, "accuracy_after_round_2": 1.5 / 4, "reaching_round_2": 0.75}
    expected |= {"accuracy_after_round_3": 2.5 / 4, "efficiency": 0.625 / (1 + 250 / 16384) ** 0.5}
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected)
    assert float(read_csv_rows(output_directory)["cds", "easy"]["accuracy"]) == 0.75


def test_the_page_has_the_three_plots_and_loads_nothing(output_directory):
    run_report(output_directory)
    page = (output_directory / "bench-report.html").read_text(encoding="utf-8")
    assert page.count("<figure>") == 3
    assert "62.5%" in page
    assert not any(sign in page for sign in ("<script", "src=", "href=", "url("))


def test_fields_stay_text_and_an_unknown_price_is_not_zero(tmp_path):
    write_grades(tmp_path, "cot", {"a": ["+"]}, level="=1+<b>[/]\x1b", cost=None)
    printed = run_report(tmp_path, "--by", "Level").stdout
    assert "=1+<b>[/]␛" in printed
    assert "unknown" in printed
    assert read_csv_rows(tmp_path)["cot", "'=1+<b>[/]␛"]["cost"] == ""
    assert "<b>" not in (tmp_path / "bench-report.html").read_text(encoding="utf-8")


def test_methods_with_only_errors_or_other_settings_are_shown(output_directory):
    write_grades(output_directory, "tot", {"a": [""]}, max_rounds=3)
    assert "Settings that differ" in run_report(output_directory, "--baseline", "cds").stdout
    assert (
        read_csv_rows(output_directory)["tot", ""]["accuracy"],
        read_csv_rows(output_directory)["cot", ""]["difference"],
    ) == ("", "-0.5")


@pytest.mark.parametrize(("options", "cause"), [("--by levl", "'level'"), ("--baseline tot", "no grades of 'tot'")])
def test_an_unknown_field_or_baseline_is_reported(output_directory, options, cause):
    assert cause in run_report(output_directory, *options.split()).stderr


def test_a_directory_without_grades_gives_an_error(tmp_path):
    assert "contains no benchmark" in run_report(tmp_path).stderr
    write_grades(tmp_path, "cot", {"a": [""]})
    assert "graded yet" in run_report(tmp_path).stderr


@pytest.mark.parametrize(("correct_count", "n", "bounds"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))])
def test_wilson_intervals_match_newcombe_1998(correct_count, n, bounds):
    assert estimates.estimate_accuracy([1] * correct_count + [0] * (n - correct_count))[1:] == pytest.approx(
        bounds, abs=5e-5
    )


@pytest.mark.parametrize(("n", "wins", "losses"), [(10, 0.2, 0.05), (30, 0.1, 0.1), (100, 0.15, 0.05)])
def test_paired_intervals_have_95_percent_coverage(n, wins, losses):
    draw = random.Random(0).choices
    intervals = [
        estimates.estimate_difference(draw([1, -1, 0], [wins, losses, 1 - wins - losses], k=n)) for _ in range(1000)
    ]
    assert 930 <= sum(low <= wins - losses <= high for _, low, high in intervals) <= 995


def test_accuracy_is_split_by_the_evidence_label(output_directory):
    output = " ".join(run_report(output_directory).stdout.split())
    assert "cds agreed 2 29% 50.0%" in output and "cds unsettled 4 57% 50.0%" in output
