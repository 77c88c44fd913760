"""A report's tables and the notes under them, as plain text that the terminal and the page share."""

from collections.abc import Iterator
from typing import NamedTuple

from cds_engine import Usage
from cds_tui.bench.estimates import EFFICIENCY_TOKENS
from cds_tui.bench.results import GradeSummary, Results
from cds_tui.views.formatting import format_cost, format_duration

type Row = list[str]
_EMPTY_CELL = "–"


class Section(NamedTuple):
    title: str
    rows: list[Row]
    """The first row is the header."""
    note: str = ""


def format_title(results: Results) -> str:
    return f"{results.manifest.file} on {results.manifest.model}, seed {results.manifest.seed}"


def build_sections(results: Results) -> Iterator[Section]:
    yield _build_accuracy_section(results)
    if len(results.graded) > 1:
        yield _build_difference_section(results)
    yield _build_usage_section(results)
    if any(grade.evidence for summary in results.graded.values() for grade in summary.grades):
        yield _build_evidence_section(results)
    if len(results.rounds) > 1:
        yield _build_round_section(results)
    for field, groups in results.splits.items():
        rows = [
            [value, method, f"{len(summary.scores):,}", *_format_accuracy(summary)]
            for value, summaries in groups.items()
            for method, summary in summaries.items()
            if summary.scores
        ]
        yield Section(f"By {field}", [[field, "method", "questions", "accuracy", "95% interval"], *rows])
    if differing := _find_differing_settings(results):
        rows = [
            [method, *(str(settings.get(name)) for name in differing)]
            for method, settings in results.manifest.methods.items()
        ]
        yield Section("Settings that differ between methods", [["method", *differing], *rows])


def _build_accuracy_section(results: Results) -> Section:
    rows = [
        [
            method,
            *(f"{n:,}" for n in (len(summary.scores), summary.attempt_count, summary.error_count)),
            *_format_accuracy(summary),
        ]
        for method, summary in results.overall.items()
    ]
    note = "Wilson intervals over questions; a question's repeats are averaged. Errors are neither right nor wrong."
    if len({frozenset(summary.scores) for summary in results.graded.values()}) > 1:
        note += " The methods were graded on different questions, so compare them by the paired differences."
    return Section("Accuracy", [["method", "questions", "attempts", "errors", "accuracy", "95% interval"], *rows], note)


def _format_accuracy(summary: GradeSummary) -> Row:
    if not summary.scores:
        return [_EMPTY_CELL] * 2
    value, low, high = summary.accuracy
    return [f"{value:.1%}", f"{low:.1%} to {high:.1%}"]


def _build_difference_section(results: Results) -> Section:
    rows = [["method", "shared", "points", "95% interval", "verdict"]]
    for method, summary in results.graded.items():
        shared_count, difference = summary.compare_with(results.overall[results.baseline])
        if difference:
            value, low, high = (f"{100 * proportion:+.1f}" for proportion in difference)
            verdict = "better" if difference.low > 0 else "worse" if difference.high < 0 else "unclear"
            rows.append([method, f"{shared_count:,}", value, f"{low} to {high}", verdict])
        elif method != results.baseline:
            rows.append([method, "0", *[_EMPTY_CELL] * 3])
    note = "On the questions that both answered, with Bonett-Price intervals, not adjusted for the number of methods."
    return Section(f"Paired differences from {results.baseline}", rows, note)


def _build_usage_section(results: Results) -> Section:
    rows = [["method", "calls", "tokens", "cost", "time", "capped", "efficiency"]]
    for method, summary in results.graded.items():
        means, estimated = summary.means, summary.total_usage.estimated
        rows.append(
            [
                method,
                f"{means['calls']:.1f}",
                f"{'~' if estimated else ''}{summary.tokens:,.0f}",
                format_cost(Usage(cost=means["cost"], estimated=estimated)).removeprefix("cost "),
                format_duration(means["seconds"] or 0),
                f"{means['capped']:.0%}",
                f"{means['efficiency']:.3f}",
            ]
        )
    note = (
        "Tokens are all input, output and thinking of every role. Capped runs hit a limit of rounds, tokens, cost or "
        f"time. Efficiency = accuracy / sqrt(1 + tokens / {EFFICIENCY_TOKENS:,})."
    )
    if any(summary.total_usage.estimated for summary in results.graded.values()):
        note += " ~ marks an estimate: the server sent no count for some calls."
    return Section("Mean use for a question", rows, note)


def _build_evidence_section(results: Results) -> Section:
    rows = [["method", "evidence", "attempts", "share", "accuracy", "95% interval"]]
    for method, summary in results.graded.items():
        for label in sorted({grade.evidence for grade in summary.grades if grade.evidence}):
            label_summary = GradeSummary(grade for grade in summary.grades if grade.evidence == label)
            proportion = f"{label_summary.attempt_count / summary.attempt_count:.0%}"
            rows.append(
                [method, label, f"{label_summary.attempt_count:,}", proportion, *_format_accuracy(label_summary)]
            )
    return Section("By evidence", rows, "Accuracy by the evidence label that the method assigned.")


def _build_round_section(results: Results) -> Section:
    rounds = results.rounds
    rows = [
        [method, *(f"{summary.compute_accuracy_after(round_number):.0%}" for round_number in rounds)]
        for method, summary in results.graded.items()
    ]
    note = (
        "Each run is graded on the candidate or final section that it had recorded by that round, and from its last "
        "round on, on its answer. No model is asked again."
    )
    return Section("Accuracy with runs truncated after each round", [["method", *map(str, rounds)], *rows], note)


def _find_differing_settings(results: Results) -> list[str]:
    all_settings = results.manifest.methods.values()
    names = dict.fromkeys(name for settings in all_settings for name in settings if name != "method_options")
    return [name for name in names if len({str(settings[name]) for settings in all_settings if name in settings}) > 1]
