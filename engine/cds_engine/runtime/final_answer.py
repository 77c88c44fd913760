"""Extract or generate the final answer from a trace."""

import re
from collections.abc import Sequence

from cds_engine.answers import final_section, short_answer, starts_with_marker
from cds_engine.core.messages import Message
from cds_engine.core.state import Call
from cds_engine.core.values import Outcome, Status
from cds_engine.runtime.context import Context
from cds_engine.runtime.templates import render_prompt

_BACK_REFERENCE = re.compile(
    r"\b(?:(?:see|shown|derived|proved|given|computed|written|described|stated) (?:above|earlier|previously)"
    r"|(?:in|from) (?:round \d|the (?:previous|last|earlier) (?:round|chunk|message))"
    r"|the (?:code|program|function|proof|solution|derivation|answer) above)\b",
    re.IGNORECASE,
)


def extract_standalone_answer(chunk: Call | None) -> str | None:
    """Return the final section of a complete `chunk`, or None if it refers to earlier parts of the trace."""
    section = final_section(chunk.text) if chunk and chunk.ending == "stop" and not chunk.program_key else None
    return None if section is None or _BACK_REFERENCE.search(section) else section


def outcome_of(reply: Call, status: Status = "solved", *, answer: str | None = None) -> Outcome:
    """Convert `reply` to an `Outcome`. A truncated reply turns status "solved" into "budget" and adds a note."""
    outcome = Outcome(
        answer=answer or _trim_blank_lines(reply.text), short_answer=short_answer(reply.text), status=status
    )
    if reply.ending not in ("length", "cut"):
        return outcome
    note = "The answer was cut off before its end."
    return outcome.model_copy(update={"status": "budget" if status == "solved" else status, "note": note})


async def write_up(ctx: Context, status: Status, *, label: str = "", conversation: Sequence[Message] = ()) -> Outcome:
    """Request a self-contained answer in one call, from `conversation` or else `ctx.get_conversation()`."""
    turn = ctx.turn
    request = render_prompt(
        "write_up",
        finished=status == "solved",
        started=any(chunk.text for chunk in turn.get_chunks()),
        hints=turn.hints,
        # A hint can change the question, which invalidates earlier checks.
        results=[check.summary for check in turn.checks.values() if check.answer and not turn.hints],
        pins=[target for target in turn.targets if target.pinned and target.status != "passed"],
    )
    request_message, closing = Message("user", request), status in ("forced", "budget")
    reply = await ctx.call(
        "writer", [*(conversation or ctx.get_conversation()), request_message], label=label, closing=closing
    )
    return outcome_of(reply, status, answer=final_section(reply.text) if starts_with_marker(reply.text) else None)


def _trim_blank_lines(text: str) -> str:
    """Unlike `strip`, this keeps the indent of the first line."""
    return re.sub(r"\A\s*\n", "", text).rstrip()
