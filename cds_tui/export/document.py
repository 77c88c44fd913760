"""Render the transcripts of a session as a document. Markdown and HTML differ only in their `Markup`."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Protocol

from cds_engine import State, Turn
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
from cds_tui.views.formatting import format_usage, get_total_usage
from cds_tui.views.labels import summarize_turn
from cds_tui.views.transcript import build_transcript


class Markup(Protocol):
    """Only `render_prose` interprets its text, as a model's Markdown. All other text appears literally."""

    def render_page(self, title: str, body: Iterator[str]) -> str: ...

    def render_heading(self, text: str, level: int) -> str: ...

    def render_question(self, text: str) -> str: ...

    def render_note(self, text: str) -> str: ...

    def render_prose(self, text: str, *, is_answer: bool = False) -> str: ...

    def render_details(self, title: str, sections: list[tuple[str, str]]) -> str:
        """`sections` are pairs of a code language, which may be empty, and a text."""

    def render_plots(self, turn: Turn) -> str: ...


def render_document(state: State, markup: Markup, *, full: bool) -> str:
    """Unless `full`, omit replaced questions and the text of attachments."""
    turns = [turn for turn in state.turns if full or not turn.replaced]
    # The default title is the first question, which may be a replaced one.
    title = replace(state, earlier=tuple(turns[:-1])).title

    def render_body() -> Iterator[str]:
        yield markup.render_note(_describe_origin(state))
        for number, turn in enumerate(turns, 1):
            yield markup.render_heading(f"Question {number}{' (replaced by the next)' * turn.replaced}", 2)
            yield from _render_turn(turn, markup, full)

    return markup.render_page(title, filter(None, render_body()))


def _describe_origin(state: State) -> str:
    parts = [f"Session {state.id}", f"{datetime.fromtimestamp(state.started, UTC):%Y-%m-%d %H:%M} UTC"]
    if parent := state.parent:
        parts.append(f"forked from {parent.id} after round {parent.round} of question {parent.turn}")
    return " · ".join([*parts, format_usage(get_total_usage(state))])


def _render_turn(turn: Turn, markup: Markup, full: bool) -> Iterator[str]:
    """The question and its answer come first, then the work, then the targets."""
    summary, work, targets = list[str](), list[str](), list[str]()
    for block in build_transcript(turn):
        match block:
            case Question() | AttachedFile() | Answer():
                summary += _render_block(block, markup, full)
            case Line(kind="target"):
                targets += _render_block(block, markup, full)
            case _:
                work += _render_block(block, markup, full)
    if not turn.outcome:
        summary.append(markup.render_heading("No answer", 3))
    if settings := turn.settings:
        summary.append(markup.render_note(f"{settings.method} on {settings.model.id} · {summarize_turn(turn)}"))
    yield from (*summary, markup.render_plots(turn), *work)
    if targets:
        yield from (markup.render_heading("Targets", 3), *targets)


def _render_block(block: Block, markup: Markup, full: bool) -> Iterator[str]:
    match block:
        case Question():
            yield markup.render_question(block.text)
        case AttachedFile():
            title = f"Attached: {block.title}"
            yield markup.render_details(title, [("", block.text)]) if full else markup.render_note(title)
        case RoundHeading():
            yield markup.render_heading(f"{block.title} {block.verdict_mark}".rstrip(), 3)
        case Reply(call=call):
            if call.thought:
                yield markup.render_details("Thinking", [("", call.thought)])
            if block.text and not block.is_duplicate:
                if call.label:
                    yield markup.render_note(f"{call.role}, {call.label}:")
                yield markup.render_prose(block.text)
            if block.truncation or (call.ending is None and (call.text or call.thought)):
                yield markup.render_note("This reply is unfinished.")
        case Program():
            sections = [("", block.explanation), ("python", block.source), ("", block.output)]
            yield markup.render_details(f"{block.mark} {block.title}", [pair for pair in sections if pair[1]])
        case Line() if block.kind not in ("loading", "retry", "pause"):
            title = f"{block.mark} {block.text}".lstrip()
            yield markup.render_details(title, [("", block.details)]) if block.details else markup.render_note(title)
        case EarlierAnswer():
            yield markup.render_details(block.title, [("", block.outcome.answer)])
        case Answer(outcome=outcome):
            yield markup.render_heading(block.title if outcome.answered else "No answer", 3)
            if outcome.answer:
                yield markup.render_prose(outcome.answer, is_answer=True)
            if block.evidence:
                yield markup.render_note(block.evidence)
