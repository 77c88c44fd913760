"""Render the transcript's diff as `reasoning_content`: one text that only grows."""

from collections.abc import Iterator

from cds_engine import Event, Turn
from cds_tui.text.escaping import fence_code
from cds_tui.views.blocks import Answer, Block, Line, Program, Reply, RoundHeading
from cds_tui.views.diff import ReplyDelta, TranscriptDiff


class ReasoningRenderer:
    def __init__(self) -> None:
        self._diff = TranscriptDiff()
        self._last_source: str | None = None

    def handle_event(self, event: Event, turn: Turn) -> None:
        if event.type != "recalled":  # The client's earlier turns are not part of this run.
            self._diff.update(event, turn)

    def drain_text(self) -> str:
        """Return the text added since the last call. Text from another source starts a new paragraph."""
        parts = []
        for change in self._diff.drain_changes():
            for source, text in _render_change(change):
                if text:
                    is_continuation = self._last_source is None or (source and source == self._last_source)
                    parts.append(text if is_continuation else f"\n\n{text}")
                    self._last_source = source
        return "".join(parts)


def _render_change(change: Block | ReplyDelta) -> Iterator[tuple[str, str]]:
    """Yield pairs of a source and its text. The source is empty for a paragraph that is complete."""
    match change:
        case ReplyDelta():
            yield "", change.retraction and f"[{change.retraction}]"
            yield f"thought/{change.reply.id}", change.thought
            yield f"text/{change.reply.id}", change.text
        case Reply(call=call):
            yield "", "Writing the answer" if call.role == "writer" else call.label and f"[{call.label}]"
        case Program(run=run) if run:
            yield "", change.title
            yield "", change.output and fence_code(change.output)
        case RoundHeading() | Program():
            yield "", change.title
        case Line(kind="demand" | "check"):
            yield "", change.text
        case Line(kind="critique"):
            yield "", f"Assessment: {change.text}"
        case Line(kind="note" | "retry" | "retraction"):
            yield "", f"[{change.text}]"
        case Answer() if change.outcome.answered:
            yield "", f"[{' · '.join(filter(None, (change.ending, change.outcome.note)))}]"
