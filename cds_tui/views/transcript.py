"""Convert a turn into blocks. This alone decides what a run shows and in what order; front ends only render it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from cds_tui.views import labels
from cds_tui.views.blocks import (
    Answer,
    AttachedFile,
    Block,
    EarlierAnswer,
    Line,
    LineKind,
    Program,
    Question,
    Reply,
    RoundHeading,
)
from cds_tui.views.formatting import format_attachments, format_demand, format_risks, format_signals, format_word_count
lazy from cds_engine import Call, Check, Entry, Outcome, ProgramRun, Round, Turn, find_code_blocks

_TRUNCATIONS = {"cut": "cut short", "length": "cut at the length limit"}
_ENTRY_KINDS: dict[str, LineKind] = {"note": "note", "dismiss": "command", "force": "command", "control": "control"}


def build_transcript(turn: Turn, first_round: int = 0) -> list[Block]:
    """Return the blocks of `turn`, omitting rounds before `first_round`. Round 0 is what precedes round 1."""
    calls = _group_by_round((call.round, call) for call in turn.calls.values())
    checks = _group_by_round((number, (index, check)) for index, (number, check) in enumerate(labels.get_checks(turn)))
    # User input belongs to the round that used it.
    entries = _group_by_round((entry.used_in or entry.round, (index, entry)) for index, entry in enumerate(turn.log))
    blocks = [*_build_header(turn)]
    for number in range(first_round, len(turn.rounds) + 1):
        blocks += _build_entries(item for item in entries[number] if item[1].round < number)
        blocks += _build_round(turn, number, [call for call in calls[number] if call.role != "writer"], checks[number])
        blocks += _build_entries(item for item in entries[number] if item[1].round == number)
        blocks += _build_replies(turn, [call for call in calls[number] if call.role == "writer"])
        if (outcome := turn.answers.get(number)) and outcome is not turn.outcome:
            title = f"Earlier answer, {labels.describe_ending(turn, outcome)}"
            blocks.append(EarlierAnswer(f"answer/{number}", outcome, title))
    return [*blocks, *_build_footer(turn)]


def build_checks(turn: Turn) -> tuple[Line | Program, ...]:
    """Return the worker's programs and every check of `turn`, ordered by round and titled with it."""
    blocks: list[tuple[int, Line | Program]] = [
        (
            run.round,
            _build_program(f"programs/{run.key}", run, f"Round {run.round}: {labels.describe_program(turn, run)}"),
        )
        for run in turn.programs.values()
    ]
    blocks += [
        (number, _build_check(f"checks/{index}", check, f"Round {number}: {check.summary}"))
        for index, (number, check) in enumerate(labels.get_checks(turn))
    ]
    return tuple(block for _, block in sorted(blocks, key=lambda pair: pair[0]))


def _group_by_round[T](items: Iterable[tuple[int, T]]) -> dict[int, list[T]]:
    groups = defaultdict(list)
    for number, item in items:
        groups[number].append(item)
    return groups


def _build_header(turn: Turn) -> Iterator[Block]:
    yield Question("question", turn.question, turn.replaced)
    for index, attachment in enumerate(turn.attachments):
        yield AttachedFile(f"attachment/{index}", format_attachments([attachment]), attachment.text)
    if profile := turn.profile:
        yield Line("demand", "demand", f"Demand: {format_demand({key: profile.scores[key] for key in profile.active})}")


def _build_round(turn: Turn, number: int, calls: list[Call], checks: list[tuple[int, Check]]) -> Iterator[Block]:
    if not number:
        yield from _build_replies(turn, calls)
        yield from (_build_check(f"check/{index}", check, check.summary) for index, check in checks)
        return
    round, round_id = turn.rounds[number - 1], f"round/{number}"
    is_current = number == len(turn.rounds) and number not in turn.answers
    yield RoundHeading(
        round_id,
        number,
        title=labels.describe_round(round),
        action=(turn.next_action if is_current and not round.brief else None) or round.action,
        effort=round.effort,
        candidate=round.candidate,
        verdict_mark=labels.get_verdict_mark(turn, round),
        has_started=bool(round.plan or round.brief or any(call.shown for call in calls)),
        is_current=is_current,
        is_truncated=any(map(_describe_truncation, calls)),
    )
    yield from _build_replies(turn, calls, round_id)
    yield from (_build_check(f"check/{index}", check, check.summary, round_id) for index, check in checks)
    yield from _build_assessment(round, round_id)


def _build_replies(turn: Turn, calls: list[Call], parent_id: str = "") -> Iterator[Block]:
    # Concurrent exchanges interleave in the log.
    exchanges = defaultdict(list)
    for call in calls:
        exchanges[_get_exchange_key(call)].append(call)
    for first, *rest in exchanges.values():
        first_id = f"call/{first.key}"
        if first.shown:
            for call in (first, *rest):
                yield build_reply(turn, call, parent_id if call is first else first_id)
                if run := turn.programs.get(call.program_key):
                    yield _build_program(f"program/{run.key}", run, labels.describe_program(turn, run), first_id)
        elif first.thought:
            title = f"{first.role}'s thoughts, {format_word_count(first.thought)}"
            yield Line(first_id, "thinking", title, details=first.thought, parent_id=parent_id)


def _get_exchange_key(call: Call) -> str:
    return call.key.partition("/reply-")[0]


def _build_program(block_id: str, run: ProgramRun, title: str, parent_id: str = "") -> Program:
    mark = labels.PROGRAM_MARKS[run.status]
    return Program(block_id, title, mark, run.source.rstrip(), run.output.rstrip(), run=run, parent_id=parent_id)


@lru_cache(maxsize=256)  # The screen rebuilds the transcript for each event.
def _remove_last_block(text: str) -> str:
    blocks = find_code_blocks(text)
    return text[: blocks[-1].start].rstrip() if blocks else text


def build_reply(turn: Turn, call: Call, parent_id: str) -> Reply:
    outcome, is_writer = turn.answers.get(call.round), call.role == "writer"
    is_duplicate = outcome is not None and (
        (is_writer and call.ending == "stop") or call.text.strip() == outcome.answer
    )
    # With tools, any reply may yet end in a block.
    has_tools = turn.settings is not None and turn.settings.tools == "on"
    return Reply(
        f"call/{call.key}",
        call,
        text=_remove_last_block(call.text) if call.program_key else call.text,
        truncation=_describe_truncation(call),
        is_answer=is_writer or (labels.is_single_reply(turn) and not has_tools),
        is_duplicate=is_duplicate,
        is_continuation=call.key != _get_exchange_key(call),
        parent_id=parent_id,
    )


def _describe_truncation(call: Call) -> str:
    return _TRUNCATIONS.get(call.ending or "", "") if call.shown and (call.text or call.thought) else ""


def _build_check(block_id: str, check: Check, title: str, parent_id: str = "") -> Line | Program:
    mark = labels.get_check_mark(check)
    explanation = "" if check.text == check.answer else check.text.rstrip()
    if source := check.program.rstrip():
        return Program(block_id, title, mark, source, check.output.rstrip(), explanation, parent_id=parent_id)
    details = "\n\n".join(filter(None, (explanation, check.output.rstrip())))
    return Line(block_id, "check", title, mark, details, parent_id=parent_id)


def _build_assessment(round: Round, round_id: str) -> Iterator[Line]:
    progress = round.progress
    result = [round.candidate]
    if progress:
        verdict = "not solved yet" if not progress.solved else "disputed" if progress.is_disputed else "solved"
        result += verdict, format_risks(progress)
    residual = format_demand(round.residual) if progress and not progress.solved else ""
    lines: dict[str, tuple[LineKind, str, str]] = {
        "signals": ("assessment", format_signals(round.signals), ""),
        "result": ("assessment", " · ".join(filter(None, result)), "→"),
        "critique": ("critique", progress.critique if progress else "", "↳"),
        "residual": ("assessment", residual and f"Demand left: {residual}", ""),
    }
    for name, (kind, text, mark) in lines.items():
        if text:
            yield Line(f"{round_id}/{name}", kind, text, mark, parent_id=round_id)


def _build_entries(entries: Iterable[tuple[int, Entry]]) -> Iterator[Line]:
    for index, entry in entries:
        if kind := "input" if entry.used_in is not None else _ENTRY_KINDS.get(entry.kind):
            yield Line(f"log/{index}", kind, labels.describe_entry(entry), "!" if kind == "note" else "✎")


def _build_footer(turn: Turn) -> Iterator[Block]:
    for target in turn.targets:
        yield Line("/".join(("target", *target.identity)), "target", f"{target.kind} {labels.describe_target(target)}")
    if turn.outcome:
        yield _build_answer(turn, turn.outcome)
    for index, entry in enumerate(turn.log):
        if entry.used_in is None and entry.is_input:
            yield Line(f"pending/{index}", "pending_input", labels.describe_entry(entry), "✎")
    if (event := turn.waiting) and event.type == "retrying":
        yield Line("retry", "retry", labels.describe_wait(event, event.at), "!")
    elif event and event.type == "model_loading":
        # Steps of 10% keep a download to a few lines.
        step = event.model_copy(update={"fraction": event.fraction and int(event.fraction * 10) / 10})
        yield Line("loading", "loading", labels.describe_wait(step, event.at))
    if turn.pause:
        yield Line("pause", "pause", f"Paused. {labels.describe_pause(turn)}")


def _build_answer(turn: Turn, outcome: Outcome) -> Answer:
    return Answer(
        "answer",
        outcome,
        title=labels.get_answer_title(outcome),
        ending=labels.describe_ending(turn),
        evidence=labels.describe_evidence(outcome),
        evidence_mark=labels.get_evidence_mark(outcome),
        summary=labels.summarize_turn(turn),
        checks=build_checks(turn),
    )
