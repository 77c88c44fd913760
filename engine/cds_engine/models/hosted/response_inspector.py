"""Inspect the raw HTTP response that litellm receives.

litellm reports an empty body, an HTML page or an unknown finish reason as a normal stop, and rewrites error messages
and status codes. The outcome of a call is therefore determined from the raw response.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import cached_property

import httpx

from cds_engine.models.base import ModelError
from cds_engine.models.chat_completions import InvalidResponseError
from cds_engine.models.error_classification import MAX_ERROR_BODY_LENGTH
from cds_engine.models.response_body import EVENT_TOO_LONG_MESSAGE, MAX_EVENT_BYTES, iter_batched_chunks

# Quotes inside a JSON string are escaped, so model output cannot match these patterns.
_FINISH = re.compile(rb'"(?:finish_?[rR]eason|stop_?[rR]eason|done_reason)"\s*:\s*"([\w-]+)"')
_REFUSAL = re.compile(rb'"(?:refusal|blockReason)"\s*:\s*"[^"]')
_ERROR = re.compile(rb'"error"\s*:\s*(?:\{|"[^"])')
_THINKING_COUNT = re.compile(rb'"(?:reasoning_tokens|thinking_tokens|thoughtsTokenCount)"')
_COST = re.compile(rb'"cost"\s*:\s*(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)')


class ResponseInspector(httpx.AsyncByteStream):
    """Records the response of one attempt while streaming it to litellm."""

    def __init__(self, send: Callable[[httpx.Request], Awaitable[httpx.Response]]) -> None:
        self._send = send
        self.url: httpx.URL | None = None
        self.response: httpx.Response | None = None
        self.failure: Exception | None = None
        """The exception that prevented the request or interrupted the response."""
        self.body_prefix = b""
        self.error_event = b""
        self.finish_reason: str | None = None
        self.is_refused = False
        self.has_thinking_count = False
        self.cost: float | None = None
        self.pending_bytes = 0
        """Bytes that litellm has buffered since the last event ended or it last yielded a chunk."""

    async def forward_request(self, request: httpx.Request) -> httpx.Response:
        self.url = request.url
        try:
            self.response = await self._send(request)
        except (httpx.HTTPError, ModelError) as error:
            self.failure = error
            raise
        if not self.response.is_success:
            async for _ in self:  # litellm does not always read an error response's body.
                if len(self.body_prefix) == MAX_ERROR_BODY_LENGTH:
                    break
            return httpx.Response(self.response.status_code, content=self.body_prefix)
        headers = self.response.headers.copy()
        headers.pop("content-encoding", None)  # The forwarded body is already decoded.
        return httpx.Response(self.response.status_code, headers=headers, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert self.response
        line = bytearray()
        try:
            async for data in iter_batched_chunks(self.response.aiter_bytes()):
                self.body_prefix += data[: MAX_ERROR_BODY_LENGTH - len(self.body_prefix)]
                self.pending_bytes += len(data)
                if self.pending_bytes > MAX_EVENT_BYTES:
                    raise InvalidResponseError(EVENT_TOO_LONG_MESSAGE)
                *complete_lines, remainder = data.split(b"\n")
                for part in complete_lines:
                    self._inspect_line(bytes(line) + part)
                    line.clear()
                line += remainder
                yield data
        except (httpx.HTTPError, InvalidResponseError) as error:
            self.failure = error
            raise
        self._inspect_line(bytes(line))

    async def aclose(self) -> None:
        if self.response:
            await self.response.aclose()

    def _inspect_line(self, line: bytes) -> None:
        if line in (b"", b"\r"):
            self.pending_bytes = 0
        if finish := _FINISH.search(line):
            self.finish_reason = finish[1].decode().lower()
        if cost := _COST.search(line):
            self.cost = float(cost[1])
        if _ERROR.search(line):
            self.error_event = line
        self.is_refused |= bool(_REFUSAL.search(line))
        self.has_thinking_count |= bool(_THINKING_COUNT.search(line))


current_inspector: ContextVar[ResponseInspector | None] = ContextVar("current_tap", default=None)


class InspectorTransport(httpx.AsyncBaseTransport):
    """Routes each request to `current_inspector`, because litellm shares its HTTP clients across the process."""

    @cached_property
    def _passthrough_client(self) -> httpx.AsyncClient:
        """The client for an application that embeds cds and also calls litellm directly."""
        return httpx.AsyncClient()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        inspector = current_inspector.get()
        return await (
            inspector.forward_request(request) if inspector else self._passthrough_client.send(request, stream=True)
        )
