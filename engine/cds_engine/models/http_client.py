"""An httpx client whose requests can be cancelled at any `await` without leaking their connection.

httpcore leaves a connection open and in its pool if an asyncio cancellation arrives between connecting and sending,
or while it closes a response. Those two phases therefore run in tasks that the caller's cancellation does not reach.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any, override

import httpx


class CancelSafeClient(httpx.AsyncClient):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._tasks: set[asyncio.Task[Any]] = set()

    @override
    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        is_sending = is_cancelled = False

        async def handle_trace_event(event_name: str, _: object) -> None:
            nonlocal is_sending
            if event_name.endswith(".send_request_headers.started"):
                if is_cancelled:
                    raise asyncio.CancelledError
                is_sending = True

        request.extensions["trace"] = handle_trace_event
        task = self._start_task(super().send(request, **options))
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            is_cancelled = True
            if is_sending:
                task.cancel()
            self._start_task(_discard_response(task))
            raise
        response = task.result()
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _ShieldedStream(response.stream, self._start_task)
        return response

    @override
    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await super().aclose()

    def _start_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


class _ShieldedStream(httpx.AsyncByteStream):
    def __init__(
        self, stream: httpx.AsyncByteStream, start_task: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    ) -> None:
        self._stream, self._start_task = stream, start_task

    @override
    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    @override
    async def aclose(self) -> None:
        await asyncio.shield(self._start_task(self._stream.aclose()))


async def _discard_response(task: asyncio.Task[httpx.Response]) -> None:
    with suppress(httpx.HTTPError, OSError):
        await (await task).aclose()
