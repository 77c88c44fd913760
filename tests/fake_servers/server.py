"""The fake HTTP server. It uses raw sockets so that it can inject protocol errors."""

import asyncio
import json
import re
import socket
import threading
import time
from http.client import responses

from tests.fake_servers import ollama
from tests.fake_servers.anthropic import Anthropic
from tests.fake_servers.api_format import InvalidRequestError, validate_roles
from tests.fake_servers.gemini import Gemini
from tests.fake_servers.openai import OpenAI
from tests.fake_servers.script import HTTP_FAULTS, STREAM_FAULTS, Call, HttpResponse, Reply, Signal

API_FORMATS = {"openai": OpenAI, "anthropic": Anthropic, "gemini": Gemini, "ollama": ollama.Ollama}
CAPTIVE_PORTAL_HTML = (
    "<!DOCTYPE html><html><head><title>Sign in to the network</title></head><body>Welcome</body></html>"
)


class FakeServer:
    """A context manager that runs a fake provider server in a background thread.

    `script` is a `Reply`, a string, or a function from the `Call` to either. It runs on the server's event loop, so it
    must not block; its exceptions are re-raised on exit. If `key` is set, any other API key is rejected. A prompt
    above `context_window` tokens, at four characters each, gets an overflow error. `models` is the model list,
    and `pages` maps additional paths to a `HttpResponse` or a JSON body.
    """

    def __init__(self, wire="openai", script="Hello.", *, key=None, context_window=None, models=("test",), pages=None):
        self.script, self.key, self.context_window = script, key, context_window
        self.requests = []
        """Every request, in order of arrival."""
        self.calls = []
        """The chat requests in `requests`, including rejected ones."""
        self._wire, self._models, self._pages = API_FORMATS[wire], models, pages or {}
        self._arrivals, self._stop, self._errors = {}, Signal(), []

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.root = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url = self.root + self._wire.base
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(listener)), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()
        if self._errors:
            raise self._errors[0]

    def get_arrival_signal(self, count=1):
        """Return the signal that is set once `count` chat requests have arrived."""
        return self._arrivals.setdefault(count, Signal())

    async def _run(self, listener):
        server = await asyncio.start_server(self._handle_connection, sock=listener, backlog=1024)
        await self._stop.wait_without_timeout()
        server.close()

    async def _handle_connection(self, reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            head = reader.readuntil(b"\r\n\r\n")
            while True:
                call = await _read_call(await head, reader)
                self.requests.append(call)
                # Reading while responding detects a client disconnect, even during a stall.
                head = asyncio.ensure_future(reader.readuntil(b"\r\n\r\n"))
                head.add_done_callback(lambda task: task.cancelled() or task.exception())
                response_task = asyncio.ensure_future(self._handle_request(call, writer))
                await asyncio.wait([head, response_task], return_when=asyncio.FIRST_COMPLETED)
                if not response_task.done() or isinstance(response_task.exception(), ConnectionError):
                    response_task.cancel()
                    call.closed.set()
                    return
                response_task.result()
        except asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError:
            pass
        except Exception as error:
            self._errors.append(error)
        finally:
            writer.close()

    async def _handle_request(self, call, writer):
        wire = self._wire(call)
        if call.method != "POST" or not re.fullmatch(wire.route, call.path):
            return _send_response(call, writer, self._get_page(call, wire))
        reply = self._select_reply(call, wire)
        self.calls.append(call)
        self.get_arrival_signal(len(self.calls)).set()
        await _wait_for_delay(call, reply.initial_delay)
        if isinstance(reply.fault, HttpResponse):
            return _send_response(call, writer, reply.fault)
        if reply.fault in HTTP_FAULTS:
            error = wire.build_error_response(reply.fault, retry_after=reply.retry_after)
            in_header = reply.retry_after is not None and not isinstance(wire, Gemini)
            headers = {"Retry-After": f"{reply.retry_after:g}"} if in_header else {}
            return _send_response(call, writer, HttpResponse(error.code, error.body, headers))
        assert reply.fault in (None, *STREAM_FAULTS), f"unknown fault: {reply.fault}"
        static_responses = {
            "empty": HttpResponse(200, "", {"Content-Type": wire.content_type}),
            "html": HttpResponse(200, CAPTIVE_PORTAL_HTML, {"Content-Type": "text/html"}),
            "json_error": HttpResponse(200, wire.build_error_response("server_error").body),
        }
        if reply.fault in static_responses:
            return _send_response(call, writer, static_responses[reply.fault])
        return await _stream_reply(call, writer, wire, reply)

    def _select_reply(self, call, wire):
        if self.key is not None and wire.get_api_key() != self.key:
            return Reply(fault="wrong_key")
        try:
            wire.parse_request()
            validate_roles(call)
        except InvalidRequestError as rejection:
            return Reply(fault=wire.build_error_response("invalid", str(rejection)))
        size = len(call.system) + sum(len(text) for _, text in call.messages)
        if self.context_window and size > 4 * self.context_window:
            return Reply(fault="overflow")
        reply = self.script(call) if callable(self.script) else self.script
        return Reply(reply) if isinstance(reply, str) else reply

    def _get_page(self, call, wire):
        if self.key is not None and wire.get_api_key() != self.key:
            return wire.build_error_response("wrong_key")
        pages = {"/v1/models": {"object": "list", "data": [{"id": name, "object": "model"} for name in self._models]}}
        if isinstance(wire, ollama.Ollama):
            pages["/api/tags"] = {"models": [{"name": name, "model": name} for name in self._models]}
            pages["/api/show"] = ollama.build_show_response(
                call.body.get("model") or call.body.get("name", ""), self.context_window
            )
        page = (pages | self._pages).get(call.path, HttpResponse(404, "404 page not found"))
        return page if isinstance(page, HttpResponse) else HttpResponse(200, page)


async def _read_call(head, reader):
    start, *lines = head.decode("latin-1").strip().split("\r\n")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    method, path, _ = start.split()
    return Call(method, path, headers, json.loads(body or "{}"))


def _send_head(call, writer, code, headers):
    call.status = code
    lines = [
        f"HTTP/1.1 {code} {responses.get(code, 'Error')}",
        *(f"{name}: {value}" for name, value in headers.items()),
    ]
    writer.write("\r\n".join([*lines, "", ""]).encode())


def _send_response(call, writer, status):
    is_text = isinstance(status.body, str)
    body = (status.body if is_text else json.dumps(status.body)).encode()
    headers = {"Content-Type": "text/plain" if is_text else "application/json", "Content-Length": len(body)}
    _send_head(call, writer, status.code, headers | dict(status.headers))
    writer.write(body)


async def _wait_for_delay(call, delay):
    if isinstance(delay, Signal):
        call.stalled.set()
        await delay.wait_without_timeout()
    else:
        await asyncio.sleep(delay)


async def _stream_reply(call, writer, wire, reply):
    def send_chunk(text):
        if data := text.encode():
            writer.write(b"%x\r\n%b\r\n" % (len(data), data))

    _send_head(call, writer, 200, {"Content-Type": wire.content_type, "Transfer-Encoding": "chunked"})
    send_chunk(wire.format_stream_start(reply))
    chunks = reply.list_chunks()
    for index, chunk in enumerate(chunks):
        await _wait_for_delay(call, reply.gates.get(index, reply.chunk_delay))
        send_chunk(wire.format_chunk(*chunk))
        call.sent.append((time.monotonic(), chunk[1]))
        await writer.drain()
    await _wait_for_delay(call, Signal() if reply.fault == "stall" else reply.gates.get(len(chunks), 0))
    match reply.fault:
        case "cut":
            writer.close()
            return
        case "no_finish":
            send_chunk(wire.format_incomplete_end())
        case "half_event":
            send_chunk(wire.format_chunk(False, "never final")[:-12])
        case "error_event":
            send_chunk(wire.format_error_event())
        case None:
            send_chunk(wire.format_stream_end(reply))
    writer.write(b"0\r\n\r\n")
