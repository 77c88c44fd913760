"""The requests that a fake server records and the replies that a test scripts for it."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

SIGNAL_TIMEOUT_SECONDS = 30
"""Seconds after which waiting for a `Signal` raises TimeoutError."""

HTTP_FAULTS = ("rate_limit", "overloaded", "server_error", "quota", "overflow", "wrong_key", "not_found")
"""HTTP errors, each sent in the provider's error format."""
STREAM_FAULTS = ("cut", "no_finish", "half_event", "error_event", "stall", "empty", "html", "json_error")
"""Failures with status 200. The last three replace the entire body."""


class Signal:
    """A one-shot event for any thread or loop: `signal.wait()` or `await signal`. In a `Reply` it blocks output."""

    def __init__(self):
        self._future = Future()
        self._future.set_running_or_notify_cancel()  # So that one cancelled waiter does not cancel the rest.

    def set(self):
        with suppress(InvalidStateError):
            self._future.set_result(None)

    def is_set(self):
        return self._future.done()

    def wait(self):
        self._future.result(SIGNAL_TIMEOUT_SECONDS)

    async def wait_without_timeout(self):
        await asyncio.wrap_future(self._future)

    def __await__(self):
        return asyncio.wait_for(self.wait_without_timeout(), SIGNAL_TIMEOUT_SECONDS).__await__()


@dataclass
class Call:
    """One HTTP request. For a chat request, the fields from `model` on are the same in every format."""

    method: str
    path: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: dict
    model: str = ""
    system: str = ""
    messages: list[tuple[str, str]] = field(default_factory=list)
    """Role and text, without the system message."""
    schema: dict | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    status: int | None = None
    """The HTTP status of the response."""
    sent: list[tuple[float, str]] = field(default_factory=list)
    """A (`time.monotonic()`, text) pair for each chunk sent so far."""
    stalled: Signal = field(default_factory=Signal)
    """Set when the reply blocks on a gate or a "stall" fault."""
    closed: Signal = field(default_factory=Signal)
    """Set when the client closes the socket before the reply is complete."""

    @property
    def last(self):
        return self.messages[-1][1]


@dataclass(frozen=True)
class TokenCounts:
    input: int = 100
    """Includes `cached` and `cache_write`."""
    output: int = 20
    """Includes `thinking`."""
    cached: int = 0
    cache_write: int = 0
    thinking: int = 0


@dataclass(frozen=True)
class HttpResponse:
    """A complete HTTP response, sent verbatim."""

    code: int
    body: str | dict = ""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    text: str | Sequence[str] = ""
    """A string is sent one word per chunk; a list specifies the chunks."""
    thinking: str | Sequence[str] = ""
    usage: TokenCounts | None = field(default_factory=TokenCounts)
    finish: str = "stop"
    """`stop`, `length`, `refused` or `failed`, each translated to the provider's finish reason."""
    fault: str | HttpResponse | None = None
    """One of `HTTP_FAULTS` or `STREAM_FAULTS`. A broken stream first sends all of `thinking` and `text`."""
    retry_after: float | None = None
    initial_delay: float | Signal = 0
    """Seconds, or a gate, before the first byte."""
    chunk_delay: float = 0
    """Seconds before each chunk."""
    gates: Mapping[int, Signal] = field(default_factory=dict)
    """Maps a chunk count, including thinking chunks, to the signal to wait for after that many chunks."""

    def list_chunks(self):
        """Return (is_thought, text) pairs."""
        return [(True, part) for part in _split_words(self.thinking)] + [
            (False, part) for part in _split_words(self.text)
        ]


def _split_words(text):
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else text


def script_replies(*replies):
    """Return a script that returns `replies` in order and then repeats the last one."""
    remaining = iter(replies)
    return lambda call: next(remaining, replies[-1])
