"""The difference between successive versions of a transcript, for output that can only be appended to."""

from collections.abc import Iterator
from dataclasses import dataclass

from cds_engine import Event, Turn
from cds_tui.text.escaping import fit_line
from cds_tui.views.blocks import Block, Line, Program, Reply, RoundHeading
from cds_tui.views.transcript import build_reply, build_transcript

_IMMEDIATE_KINDS = ("note", "pending_input", "command", "loading", "retry", "pause")
"""Lines that do not wait for the reply in flight to end."""


@dataclass(frozen=True, slots=True)
class ReplyDelta:
    """What a reply has gained since its last delta. The final delta has `reply.call.ending` set."""

    reply: Reply
    thought: str
    text: str
    retraction: str
    """A notice that text of an earlier delta is void, or empty."""


class TranscriptDiff:
    """Queue the blocks that each event adds or changes. Concurrent replies are emitted in turn, oldest first."""

    def __init__(self, turn: Turn | None = None) -> None:
        """Blocks that exist in `turn` are not emitted. It defaults to the turn of the first update."""
        self._turn = turn
        self._previous = _index_blocks(turn, len(turn.rounds)) if turn else {}
        self._queue: dict[str, Block] = {}
        self._emitted: tuple[str, str] | None = None
        """The thought and text emitted so far for the first reply in the queue."""

    def update(self, event: Event, turn: Turn) -> None:
        """Compare `turn`, the state just after `event`, with the previous version."""
        previous_turn, self._turn = self._turn, turn
        if event.type == "streamed":  # Adds no block: `drain_changes` reads the text from the turn.
            return
        # Only the last round can change, so earlier rounds are not formatted again.
        blocks = _index_blocks(turn, min(len(turn.rounds), len((previous_turn or turn).rounds)))
        if event.type in ("asked", "recalled"):
            self._previous, self._queue, self._emitted = {}, {}, None
        elif previous_turn is None:
            self._previous = blocks
        self._queue |= {
            key: block for key, block in blocks.items() if _is_changed(self._previous.get(key), block, event)
        }
        self._previous = blocks
        if event.type == "text_withdrawn" and previous_turn and f"call/{event.key}" not in self._queue:
            # The text after a runnable block is withdrawn once its reply has ended, and so after its last delta.
            call = previous_turn.calls[event.key]
            if call.shown and call.ending:
                # Other replies may have been emitted since, so the notice has the label.
                text = (call.label and f"{call.label}: ") + _describe_retraction(call.text[event.keep :])
                notice = Line(f"withdrawn/{call.key}", "retraction", text, "!")
                self._queue[notice.id] = notice

    def drain_changes(self) -> Iterator[Block | ReplyDelta]:
        """Yield what can be emitted now. A `Reply` is yielded when it starts, and its text follows as deltas."""
        is_blocked = False
        for key, block in list(self._queue.items()):
            if is_blocked and not (isinstance(block, Line) and block.kind in _IMMEDIATE_KINDS):
                continue
            if isinstance(block, Reply):
                assert self._turn
                reply = build_reply(self._turn, self._turn.calls[block.call.key], block.parent_id)
                yield from self._diff_reply(reply)
                if is_blocked := reply.call.ending is None:
                    continue
            else:
                yield block
            del self._queue[key]

    def _diff_reply(self, reply: Reply) -> Iterator[Reply | ReplyDelta]:
        if self._emitted is None:
            yield reply
        call, (old_thought, old_text) = reply.call, self._emitted or ("", "")
        is_complete = call.ending is not None
        thought, void_thought, all_thought = _diff_text(old_thought, call.thought, is_complete)
        text, void_text, all_text = _diff_text(old_text, call.text, is_complete)
        self._emitted = None if is_complete else (all_thought, all_text)
        void = void_thought or void_text
        retraction = void and _describe_retraction(void)
        if thought or text or retraction or is_complete:
            yield ReplyDelta(reply, thought, text, retraction)


def _describe_retraction(void_text: str) -> str:
    return f'Disregard the text from "{fit_line(void_text, 40)}" on: it was withdrawn.'


def _index_blocks(turn: Turn, first_round: int) -> dict[str, Block]:
    blocks = build_transcript(turn, first_round)
    return {block.id: block for block in blocks if not isinstance(block, RoundHeading) or block.has_started}


def _is_changed(old: Block | None, new: Block, event: Event) -> bool:
    if isinstance(new, RoundHeading) and new.is_current and event.type == "run_started":  # The round is resumed.
        return True
    if isinstance(old, Reply) and isinstance(new, Reply):  # An interrupted call restarts under the same key.
        return old.call.ending is not None and new.call.ending is None
    return old is None or (isinstance(new, Line | Program) and old != new)


def _diff_text(emitted: str, current: str, is_complete: bool) -> tuple[str, str, str]:
    """Return the text to append, the part of `emitted` that is void, and the new value of `emitted`."""
    if current.startswith(emitted):
        return current[len(emitted) :], "", current
    if emitted.startswith(current) and not is_complete:  # A retry may repeat the rest.
        return "", "", emitted
    mismatches = (index for index, (old, new) in enumerate(zip(emitted, current, strict=False)) if old != new)
    line_start = current.rfind("\n", 0, next(mismatches, len(current))) + 1
    return current[line_start:], emitted[line_start:], current
