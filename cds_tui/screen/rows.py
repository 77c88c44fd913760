"""Render transcript blocks as the rows of the reasoning pane. A row that compares equal is not redrawn."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cds_tui.text.escaping import fence_code
from cds_tui.views.blocks import (
    Answer,
    AttachedFile,
    Block,
    EarlierAnswer,
    Line,
    Program,
    Question,
    Reply,
    RoundHeading,
)
from cds_tui.views.formatting import format_count, format_word_count

_MAX_QUESTION_LINES = 8
_MAX_QUESTION_CHARACTERS = 800
_LINE_CLASSES = {
    "thinking": "aside inner",
    "critique": "aside inner",
    "check": "label inner",
    "note": "notice",
    "input": "input",
    "pending_input": "input",
}
"""The side panes and the status bar display the other kinds."""

type IsExpanded = Callable[[str, bool], bool]
"""Given a collapsible row's id and its default state, return whether it is expanded."""


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    widget: Literal["question", "line", "fold", "prose", "answer"]
    text: str
    classes: str = ""
    prefix: str = ""
    """A mark or number before the text; an answer's title."""
    candidate: str | None = None
    verdict_mark: str = ""
    warning: str = ""
    suffix: str = ""
    """Right-aligned in a heading, after the previous three fields; an answer's subtitle."""
    is_expanded: bool = False


def render_rows(blocks: Sequence[Block], is_expanded: IsExpanded) -> Iterator[Row]:
    collapsed_ids = set()
    reply_counts: Counter[str] = Counter()
    for block in blocks:
        if block.parent_id in collapsed_ids:
            collapsed_ids.add(block.id)
            continue
        match block:
            case Question():
                yield from _render_question(block, is_expanded)
                if block.is_replaced and not is_expanded("replaced", False):
                    yield Row("replaced", "fold", "Replaced by the next question", "aside")
                    return
            case AttachedFile():
                yield Row(block.id, "line", block.title, "aside inner", "+ ")
            case RoundHeading():
                yield (heading := _render_heading(block, is_expanded))
                if not heading.is_expanded:
                    collapsed_ids.add(block.id)
            case Reply() if block.call.role != "writer":
                reply_counts[block.parent_id] += 1
                if block.call.label and not block.is_continuation:
                    yield (heading := _render_label(block, reply_counts[block.parent_id] == 1, is_expanded))
                    if not heading.is_expanded:
                        collapsed_ids.add(block.id)
                        continue
                yield from _render_reply(block, is_expanded)
            case Reply() if block.call.ending is None and block.call.text:
                yield Row(f"{block.id}/draft", "answer", block.call.text, "draft", "Writing the answer")
            case Reply() if not block.is_duplicate:
                yield from _render_reply(block, is_expanded)
            case Program():
                yield from _render_program(block, is_expanded)
            case Line() if block.kind in _LINE_CLASSES:
                classes = _LINE_CLASSES[block.kind]
                yield from _render_details(block.id, block.text, block.details, is_expanded, classes, block.mark)
            case EarlierAnswer(outcome=outcome):
                expanded = is_expanded(block.id, False)
                yield Row(block.id, "fold", block.title, "aside", candidate=outcome.short_answer, is_expanded=expanded)
                if expanded:
                    yield Row(f"{block.id}/text", "prose", outcome.answer, "inner")
            case Answer():
                yield from _render_answer(block, is_expanded)


def _render_details(
    row_id: str, title: str, body: str, is_expanded: IsExpanded, classes: str = "aside inner", mark: str = ""
) -> Iterator[Row]:
    expanded = bool(body) and is_expanded(row_id, False)
    yield Row(row_id, "fold" if body else "line", title, classes, mark and f"{mark} ", is_expanded=expanded)
    if expanded:
        yield Row(f"{row_id}/text", "prose", body, "aside deeper" if "aside" in classes else "deeper")


def _render_question(question: Question, is_expanded: IsExpanded) -> Iterator[Row]:
    preview = "\n".join(question.text[:_MAX_QUESTION_CHARACTERS].split("\n")[:_MAX_QUESTION_LINES])
    is_complete = len(preview) >= len(question.text.rstrip())
    yield Row(question.id, "question", preview.rstrip() if is_complete else f"{preview}…", prefix="❯ ")
    if not is_complete:
        title = f"the whole question, {format_count(len(question.text), 'character')}"
        yield from _render_details(f"{question.id}/all", title, question.text, is_expanded)


def _render_heading(heading: RoundHeading, is_expanded: IsExpanded) -> Row:
    return Row(
        heading.id,
        "fold",
        heading.action or "…",
        "round current" if heading.is_current else "round",
        f"{heading.number} ",
        heading.candidate,
        heading.verdict_mark,
        warning="cut" if heading.is_truncated else "",
        suffix=f"effort {heading.effort}" if heading.effort else "",
        is_expanded=is_expanded(heading.id, heading.is_current),
    )


def _render_program(program: Program, is_expanded: IsExpanded) -> Iterator[Row]:
    output = program.output and f"printed\n{fence_code(program.output)}"
    body = "\n".join(filter(None, (program.explanation, fence_code(program.source, "python"), output)))
    heading, *details = _render_details(program.id, program.title, body, is_expanded, "label inner", program.mark)
    # A check's title already states its result.
    yield replace(heading, candidate=program.output.rpartition("\n")[2]) if program.run else heading
    yield from details


def _render_label(reply: Reply, is_first: bool, is_expanded: IsExpanded) -> Row:
    call = reply.call
    # Only the first is expanded by default: replies that grow concurrently would push each other out of view.
    expanded = is_expanded(reply.id, is_first)
    size, warning = format_word_count(call.text) + ("" if call.ending else "…"), "cut" if reply.truncation else ""
    return Row(reply.id, "fold", call.label, "label inner", warning=warning, suffix=size, is_expanded=expanded)


def _render_reply(reply: Reply, is_expanded: IsExpanded) -> Iterator[Row]:
    if thought := reply.call.thought:
        title = f"thoughts, {format_word_count(thought)}"
        yield from _render_details(f"{reply.id}/thought", title, thought, is_expanded)
    if reply.text:
        yield Row(f"{reply.id}/text", "prose", reply.text, "inner")
    if reply.truncation:
        yield Row(f"{reply.id}/truncation", "line", reply.truncation, "notice inner", "✂ ")


def _render_answer(answer: Answer, is_expanded: IsExpanded) -> Iterator[Row]:
    outcome, is_doubtful = answer.outcome, answer.evidence_mark == "!"
    if not outcome.answered:
        classes, prefix = ("error", "✗ ") if outcome.status == "error" else ("notice", "■ ")
        yield Row("ending", "line", ": ".join(filter(None, (answer.ending, outcome.note))), classes, prefix)
        return
    yield Row(answer.id, "answer", outcome.answer, "doubtful" * is_doubtful, answer.title, suffix=answer.ending)
    if answer.evidence:
        yield Row("evidence", "line", answer.evidence, "notice" if is_doubtful else "aside", f"{answer.evidence_mark} ")
    if answer.checks:
        expanded = is_expanded("checks", False)
        counts = Counter("program" if isinstance(block, Program) and block.run else "check" for block in answer.checks)
        title = ", ".join(format_count(count, noun) for noun, count in counts.items())
        yield Row("checks", "fold", title, "aside", is_expanded=expanded)
        if expanded:
            yield from render_checks(answer.checks)


def render_checks(checks: Sequence[Block]) -> Iterator[Row]:
    """Render `checks` expanded, under headings that cannot be collapsed."""
    for row in render_rows(checks, lambda *_: True):
        yield Row(row.id, "line", row.text, row.classes, row.prefix) if row.widget == "fold" else row
