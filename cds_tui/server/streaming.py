"""A completion as server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress

from cds_tui.server.completion import Completion, Json, serialize_usage

KEEP_ALIVE = ": keep-alive\n\n"


async def wait_for_first_output(completion: Completion, timeout: float) -> None:
    """Wait until there is something to stream, the run has ended, or `timeout` seconds have passed."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while completion.session.running and not completion.has_output:
                await completion.wait_for_change()


async def stream_completion(completion: Completion, keep_alive_interval: float) -> AsyncIterator[str]:
    yield _format_chunk(completion, {"role": "assistant", "content": ""})
    while completion.session.running:
        if text := await _wait_for_next_event(completion, keep_alive_interval):
            yield text
    yield _format_reasoning(completion) + _format_final_events(completion)


async def _wait_for_next_event(completion: Completion, timeout: float) -> str:
    """Return the next reasoning chunk, `KEEP_ALIVE` after `timeout` seconds, or an empty string at the end."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not (chunk := _format_reasoning(completion)) and completion.session.running:
                await completion.wait_for_change()
            return chunk
    return KEEP_ALIVE


def _format_reasoning(completion: Completion) -> str:
    text = completion.drain_reasoning()
    return text and _format_chunk(completion, {"reasoning_content": text})


def _format_final_events(completion: Completion) -> str:
    if error := completion.get_error():
        return _format_event(error.body)
    # The answer is sent last: until the run ends it may be withdrawn, and a stream cannot retract text.
    events = _format_chunk(completion, {"content": completion.result.answer})
    events += _format_chunk(completion, {}, completion.finish_reason, **completion.build_extra_fields())
    if completion.request.include_usage:
        events += _format_chunk(completion, {}, choices=[], usage=serialize_usage(completion.turn.usage))
    return f"{events}data: [DONE]\n\n"


def _format_chunk(completion: Completion, delta: Json, finish_reason: str | None = None, **fields: object) -> str:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    return _format_event({**completion.build_envelope("chat.completion.chunk"), "choices": [choice], **fields})


def _format_event(data: Json) -> str:
    # ASCII only, because some clients also split lines at Unicode separators such as U+2028.
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"
