"""A request that is cancelled at any point leaves no socket open."""

import asyncio
from contextlib import aclosing

import pytest

from cds_engine import Message, ModelPool, ModelSpec, Request
from tests.scripted import drain_event_loop

EVENTS = b'data: {"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n%b" % (len(EVENTS), EVENTS)


@pytest.mark.parametrize("concurrency", [1, 20])
async def test_cancelled_requests_close_their_connections(concurrency):
    handlers = []

    async def handle_connection(reader, writer):
        handlers.append(asyncio.current_task())
        try:
            if await reader.read(1):
                writer.write(RESPONSE)
            await reader.read()  # Returns once the client closes its end.
        except ConnectionError:
            pass
        finally:
            writer.close()

    async def read_reply():
        async with aclosing(model.stream(Request([Message("user", "Hello?")], max_tokens=16))) as pieces:
            return [piece async for piece in pieces]

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server, ModelPool() as models:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model = models.get(ModelSpec(id="openai/test", api_base=url, context_window=4096))
        for loop_iterations in range(200):
            tasks = [asyncio.create_task(read_reply()) for _ in range(concurrency)]
            await drain_event_loop(loop_iterations)
            cancelled = [task.cancel() for task in tasks]
            await asyncio.wait(tasks)
            if not any(cancelled):
                break
        assert tasks[0].result()[0].text == "hi"
        _, open_connections = await asyncio.wait(handlers, timeout=10)
        for handler in open_connections:
            handler.cancel()
        assert len(open_connections) == 0
