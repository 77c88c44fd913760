"""Size-limited, batched reading of HTTP response bodies, shared by all transports."""

import asyncio
import json
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from typing import Any

MAX_EVENT_BYTES = 4 * 2**20
EVENT_TOO_LONG_MESSAGE = f"a response event exceeded {MAX_EVENT_BYTES // 2**20} MiB"
BATCH_DELAY_SECONDS = 0.03
PROBE_INTERVAL_READS = 100
MIN_BATCH_CHUNKS = 4
BACKLOG_BYTES = 32 * 2**10


async def read_text(body: AsyncIterable[bytes], limit: int = MAX_EVENT_BYTES) -> str:
    """Decode at most `limit` bytes of `body`, which may be unbounded."""
    content = bytearray()
    async for chunk in body:
        content += chunk
        if len(content) >= limit:
            break
    return content[:limit].decode(errors="replace")


def parse_json_or_none(text: str) -> Any:
    """Return None if `text` is invalid JSON or exceeds the recursion limit."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)


async def iter_batched_chunks(body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Yield the chunks of `body` with fewer socket reads, because a wake-up per token costs more than parsing it.

    Every `PROBE_INTERVAL_READS` reads, sleep `BATCH_DELAY_SECONDS` so that data accumulates, and keep doing so while
    a read yields at least `MIN_BATCH_CHUNKS` chunks. Short replies and reads of `BACKLOG_BYTES` are never delayed.
    """
    loop, suspended = asyncio.get_running_loop(), asyncio.Event()
    read_count = chunk_count = byte_count = 0
    async for chunk in body:
        was_read = suspended.is_set()  # A buffered chunk arrives without an event loop iteration.
        yield chunk
        if was_read:
            read_count += 1
            is_batching_effective = read_count > PROBE_INTERVAL_READS and chunk_count >= MIN_BATCH_CHUNKS
            if byte_count < BACKLOG_BYTES and (is_batching_effective or read_count % PROBE_INTERVAL_READS == 0):
                await asyncio.sleep(BATCH_DELAY_SECONDS)
            chunk_count = byte_count = 0
        chunk_count, byte_count = chunk_count + 1, byte_count + len(chunk)
        suspended = asyncio.Event()
        loop.call_soon(suspended.set)
