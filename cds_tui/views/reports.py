"""Plain-text reports, for `/cost`, `/targets`, `/evidence`, `/status` and the session list."""

import textwrap

from cds_tui.views.blocks import Program
from cds_tui.views.formatting import (
    format_age,
    format_cost,
    format_demand,
    format_model,
    format_risks,
    format_usage,
    get_total_usage,
)
from cds_tui.views.labels import describe_entry, describe_evidence, describe_round, describe_status
from cds_tui.views.transcript import build_checks
lazy from cds_engine import Listing, Settings, State, Turn, Usage

NO_EVIDENCE = "No evidence was sought."


def _build_bill_rows(state: State) -> list[tuple[str, ...]]:
    """A header row, the last question's usage by role, its total and, after several questions, the session's total."""
    usages: dict[str, Usage] = {}
    if state.turn:
        usages = {str(role): usage for role, usage in state.turn.bill.items()} | {"question": state.turn.usage}
    if state.earlier:
        usages["session"] = get_total_usage(state)
    rows: list[tuple[str, ...]] = [("role", "calls", "fresh", "cached", "output", "thinking", "cost")]
    for name, usage in usages.items():
        counts = (usage.fresh_input, usage.cached_input, usage.output, usage.thinking)
        fresh, cached, output, thinking = (f"{'~' if usage.estimated and n else ''}{n:,}" for n in counts)
        rows.append((name, str(usage.calls), fresh, cached, output, thinking, format_cost(usage).removeprefix("cost ")))
    return rows


def render_bill(state: State) -> str:
    """Token usage and cost in aligned columns, with a legend."""
    rows = _build_bill_rows(state)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=False)]) for row in rows]
    lines.append("Counts are tokens; output includes thinking.")
    if get_total_usage(state).estimated:
        lines.append("~ marks an estimate: the server sent no count for some calls.")
    return "\n".join(lines)


def render_targets(turn: Turn) -> str:
    """List the targets with the numbers that `/dismiss` accepts."""
    lines = [
        f"{number}. {item.kind}, {item.status}, added by {'you' if item.pinned else 'the model'}: {item.text}"
        for number, item in enumerate(turn.targets, 1)
    ]
    return "\n".join(lines) or "There are no targets. /verify TEXT and /missing TEXT add one."


def render_evidence(turn: Turn) -> str:
    """Describe the answer's evidence, then every check with its program and output."""
    parts = [describe_evidence(turn.outcome)] if turn.outcome and turn.outcome.evidence else []
    for check in build_checks(turn):
        if isinstance(check, Program):
            title = check.title
            sections = {"Attempt": check.explanation, "Program": check.source, "Output": check.output}
        else:
            title, sections = check.text, {"Attempt": check.details}
        details = (textwrap.indent(f"{name}:\n{text}", "  ") for name, text in sections.items() if text)
        parts.append("\n".join([f"{check.mark} {title}", *details]))
    return "\n\n".join(parts) or NO_EVIDENCE


def render_status(state: State, settings: Settings, now: float) -> str:
    """The content of the screen's side panes, as text."""
    effort = f", effort fixed at {settings.effort}" if settings.effort else ""
    lines = [
        f"Session {state.id}{f', a fork of {state.parent.id}' if state.parent else ''}: {state.title or 'empty'}",
        f"Next run: {format_model(settings.model)}, method {settings.method}, {settings.mode} mode{effort}",
    ]
    if turn := state.turn:
        lines.append(f"Question {len(state.turns)}: {describe_status(turn, now)} · {format_usage(turn.usage)}")
        lines += [describe_round(round) for round in turn.rounds]
        lines += [f"Demand left: {format_demand(turn.residual)}"] if turn.residual else []
        lines += [f"Risks: {format_risks(turn.progress)}"] if turn.progress else []
        lines += [describe_entry(entry) for entry in turn.log if entry.is_input]
        lines += [render_targets(turn)] if turn.targets else []
    return "\n".join(lines)


def render_listing(saved: Listing, now: float) -> str:
    """A saved session on one line: id, age, status, title."""
    fork = f" (fork of {saved.parent[:6]})" if saved.parent else ""
    return (
        f"{saved.id}  {format_age(saved.modified, now):<11}  {saved.status.replace('_', ' '):<10}  {saved.title}{fork}"
    )
