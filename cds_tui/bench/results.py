"""Aggregate the grades in a benchmark's output directory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from cds_engine import CdsError, Usage, nearest
from cds_tui.bench import estimates
from cds_tui.bench.estimates import Estimate
from cds_tui.bench.rows import normalize_column_name
from cds_tui.bench.storage import GRADE_FILENAME, Grade, Manifest, read_grade, read_manifest

MAX_GROUP_COUNT = 10
"""A field with more values than this splits the report only on request."""
NO_VALUE = "(none)"


class GradeSummary:
    """Aggregates one method's grades. A mean weights each question equally, regardless of its repeats."""

    def __init__(self, grades: Iterable[Grade]) -> None:
        self.grades = list(grades)
        self._by_question: dict[str, list[Grade]] = defaultdict(list)
        for grade in self.grades:
            if grade.correct is not None:
                self._by_question[grade.question].append(grade)
        self.scores = self._average_by_question(lambda grade: bool(grade.correct))
        self.error_count = sum(grade.correct is None for grade in self.grades)
        self.attempt_count = len(self.grades) - self.error_count
        self.total_usage = sum((grade.usage for grade in self.grades), Usage())
        """Includes attempts that ended in an error."""

    def compute_mean(self, metric: Callable[[Grade], float]) -> float:
        return fmean(self._average_by_question(metric).values())

    @property
    def accuracy(self) -> Estimate:
        return estimates.estimate_accuracy([*self.scores.values()])

    @property
    def tokens(self) -> float:
        return self.compute_mean(lambda grade: grade.usage.tokens)

    @property
    def means(self) -> dict[str, float | None]:
        """The mean of each metric per question, over all roles."""
        return {
            "calls": self.compute_mean(lambda grade: grade.usage.calls),
            "tokens": self.tokens,
            "fresh_input": self.compute_mean(lambda grade: grade.usage.fresh_input),
            "cached_input": self.compute_mean(lambda grade: grade.usage.cached_input),
            "output": self.compute_mean(lambda grade: grade.usage.output),
            "cost": None if self.total_usage.cost is None else self.compute_mean(lambda grade: grade.usage.cost or 0),
            "seconds": self.compute_mean(lambda grade: grade.seconds),
            "rounds": self.compute_mean(lambda grade: len(grade.by_round)),
            "capped": self.compute_mean(lambda grade: grade.status in ("max_rounds", "budget")),
            "efficiency": estimates.compute_efficiency(self.accuracy.value, self.tokens),
        }

    def compute_accuracy_after(self, round: int) -> float:
        """Return the accuracy if every run had stopped after `round`."""
        return self.compute_mean(lambda grade: grade.by_round[:round][-1])

    def compute_reach_rate(self, round: int) -> float:
        return self.compute_mean(lambda grade: len(grade.by_round) >= round)

    def compare_with(self, other: GradeSummary) -> tuple[int, Estimate | None]:
        """Return the number of questions shared with `other`, and the paired accuracy difference on them."""
        differences = [score - other.scores[name] for name, score in self.scores.items() if name in other.scores]
        return len(differences), estimates.estimate_difference(
            differences
        ) if differences and other is not self else None

    def _average_by_question(self, metric: Callable[[Grade], float]) -> dict[str, float]:
        return {name: fmean(map(metric, grades)) for name, grades in self._by_question.items()}


type SummariesByMethod = dict[str, GradeSummary]


@dataclass(frozen=True)
class Results:
    manifest: Manifest
    overall: SummariesByMethod
    baseline: str
    splits: dict[str, dict[str, SummariesByMethod]]
    """By field, then by its value."""

    @property
    def graded(self) -> SummariesByMethod:
        return {method: summary for method, summary in self.overall.items() if summary.scores}

    @property
    def rounds(self) -> range:
        return range(1, max(len(grade.by_round) for summary in self.overall.values() for grade in summary.grades) + 1)


def read_results(output_directory: Path, baseline: str | None = None, fields: Sequence[str] = ()) -> Results:
    """Read and aggregate the grades. If `fields` is empty, split by each field that has few distinct values."""
    manifest = read_manifest(output_directory)
    overall = {
        method: GradeSummary(
            filter(
                None,
                (read_grade(path.parent) for path in sorted((output_directory / method).glob(f"*/{GRADE_FILENAME}"))),
            )
        )
        for method in manifest.methods
    }
    graded = [method for method, summary in overall.items() if summary.scores]
    if not graded:
        raise CdsError(f"No question in {output_directory} has been graded yet.")
    if baseline and baseline not in graded:
        raise CdsError(f"{output_directory} has no grades of '{baseline}'. {nearest(baseline, graded)}")
    baseline = baseline or next(method for method in ("cot", "direct", *graded) if method in graded)

    questions = {grade.question: grade.fields for summary in overall.values() for grade in summary.grades}
    values = {
        field: sorted(
            {question_fields.get(field, NO_VALUE) for question_fields in questions.values()}, key=_compute_sort_key
        )
        for field in dict.fromkeys(field for question_fields in questions.values() for field in question_fields)
    }
    default_fields = [field for field in values if 1 < len(values[field]) <= min(MAX_GROUP_COUNT, len(questions) / 2)]
    splits = {}
    for field in [*map(normalize_column_name, fields)] or default_fields:
        if field not in values:
            raise CdsError(f"The questions have no field '{field}'. {nearest(field, values) if values else ''}".strip())
        splits[field] = _split_by_field(overall, field, values[field])
    return Results(manifest, overall, baseline, splits)


def _split_by_field(overall: SummariesByMethod, field: str, values: list[str]) -> dict[str, SummariesByMethod]:
    groups: dict[tuple[str, str], list[Grade]] = defaultdict(list)
    for method, summary in overall.items():
        for grade in summary.grades:
            groups[grade.fields.get(field, NO_VALUE), method].append(grade)
    return {value: {method: GradeSummary(groups[value, method]) for method in overall} for value in values}


def _compute_sort_key(value: str) -> tuple[int, str]:
    """Sort difficulty names from easy to hard, and numbers numerically."""
    rank = {"easy": -3, "medium": -2, "hard": -1}.get(value.casefold(), 0)
    return rank, value.zfill(20) if value.isdecimal() else value.casefold()
