"""Two branches side by side: where they diverge, their actions by round, their answers and their cost."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest

from rich import box
from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from cds_tui.text.escaping import escape_controls, fit_line
from cds_tui.text.terminal import Answer
from cds_tui.views.formatting import format_model, format_signals, format_usage, get_total_usage
from cds_tui.views.labels import (
    PROGRAM_MARKS,
    describe_entry,
    describe_program,
    get_programs,
    get_verdict_mark,
    summarize_turn,
)
lazy from cds_engine import State, Turn


def render_comparison(left: State, right: State, colours: Mapping[str, Style] | None = None) -> RenderableType:
    """Every turn from the first in which they differ, or the last turn if they never do."""
    turn = _count_common_prefix([*map(_get_turn_key, left.turns)], [*map(_get_turn_key, right.turns)])
    pairs = list(zip_longest(left.turns, right.turns))
    table = Table(box=box.SIMPLE_HEAD, expand=True, pad_edge=False, show_edge=False)
    table.add_column("", style="dim", no_wrap=True)
    for state, other in ((left, right), (right, left)):
        table.add_column(Text(fit_line(_describe_branch(state, other), 60)), ratio=1, overflow="fold")
    for pair in pairs[min(turn, len(pairs) - 1) :]:
        _add_turn(table, pair, colours)
    table.add_row("session", *(_render_plain(format_usage(get_total_usage(state))) for state in (left, right)))
    return Group(
        Text(_describe_divergence(pairs[turn], turn + 1) if turn < len(pairs) else "They do not differ.", "bold"), table
    )


def _describe_branch(state: State, other: State) -> str:
    if other.parent and other.parent.id == state.id:
        return f"{state.id} · {state.name or 'the original'}"
    if state.parent and state.parent.id == other.id:
        return f"{state.id} · {state.name if state.name not in ('', other.name) else 'the fork'}"
    return f"{state.id} · {state.title}"


def _describe_divergence(pair: tuple[Turn | None, Turn | None], number: int) -> str:
    left, right = pair
    if not left or not right or (left.question, left.attachments) != (right.question, right.attachments):
        return f"They part at question {number}."
    rounds = _count_common_prefix(_get_round_keys(left), _get_round_keys(right))
    if rounds == len(left.rounds) == len(right.rounds):
        return f"They part at the answer to question {number}."
    return f"They part at round {rounds + 1} of question {number}."


def _add_turn(table: Table, pair: tuple[Turn | None, Turn | None], colours: Mapping[str, Style] | None) -> None:
    def add_row(label: str, render: Callable[[Turn], RenderableType]) -> None:
        table.add_row(label, *(render(turn) if turn else Text("—") for turn in pair))

    common_count = _count_common_prefix(*(_get_round_keys(turn) if turn else [] for turn in pair))
    add_row("question", lambda turn: Text(fit_line(turn.question, 300)))
    add_row(
        "run by",
        lambda turn: _render_plain(
            f"{turn.settings.method} on {format_model(turn.settings.model)}" if turn.settings else ""
        ),
    )
    for number in range(1, max(len(turn.rounds) for turn in pair if turn) + 1):
        cells = (_render_round(turn, number, "dim" if number <= common_count else "") for turn in pair)
        table.add_row(f"round {number} {'=' if number <= common_count else '≠'}", *cells)
    add_row("answer", lambda turn: Answer(turn.outcome.answer or turn.outcome.note if turn.outcome else "", colours))
    add_row("cost", lambda turn: _render_plain(summarize_turn(turn)))
    table.add_section()


def _render_round(turn: Turn | None, number: int, style: str) -> Text:
    if not turn or number > len(turn.rounds):
        return Text("—")
    turn_round = turn.rounds[number - 1]
    inputs = [f"✎ {describe_entry(entry)}" for entry in turn.log if entry.is_input and entry.used_in == number]
    candidate = turn_round.candidate and f"→ {turn_round.candidate} {get_verdict_mark(turn, turn_round)}"
    programs = [
        f"{PROGRAM_MARKS[run.status]} {describe_program(turn, run)}\n{fit_line(run.output, 200)}".rstrip()
        for run in get_programs(turn, number)
    ]
    lines = [*inputs, turn_round.action or format_signals(turn_round.signals), *programs, candidate]
    return _render_plain("\n".join(filter(None, lines)), style)


def _render_plain(text: str, style: str = "") -> Text:
    return Text(escape_controls(text), style)


def _get_round_keys(turn: Turn) -> list[object]:
    return [
        (
            turn_round,
            [chunk.text for chunk in turn.get_chunks(turn_round.number)],
            get_programs(turn, turn_round.number),
        )
        for turn_round in turn.rounds
    ]


def _get_turn_key(turn: Turn) -> object:
    return turn.question, turn.attachments, _get_round_keys(turn), turn.outcome


def _count_common_prefix(left: Sequence[object], right: Sequence[object]) -> int:
    differing = (index for index, (one, other) in enumerate(zip(left, right, strict=False)) if one != other)
    return next(differing, min(len(left), len(right)))
