"""The HTTP routes and the request limits."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from cds_engine import CdsError, ModelPool, Settings, method_names
from cds_tui.server.access import AccessMiddleware, AccessPolicy
from cds_tui.server.chat_index import ChatIndex
from cds_tui.server.completion import Completion, Json
from cds_tui.server.errors import ApiError
from cds_tui.server.request import parse_request, require_method
from cds_tui.server.streaming import stream_completion, wait_for_first_output
from cds_tui.views.formatting import format_count
from cds_tui.views.labels import summarize_turn

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


@dataclass(frozen=True)
class Limits:
    max_runs: int
    max_body_bytes: int = 16 * 2**20
    body_timeout: float = 60
    first_byte_timeout: float = 30
    """Longer than the retries of an unreachable model, and shorter than a typical proxy timeout."""
    keep_alive_interval: float = 10


class CompletionsEndpoint:
    """The chat completions endpoint. A raw ASGI app, so that a run has the same lifetime as its request."""

    def __init__(self, settings: Settings, models: ModelPool, limits: Limits, log: Callable[[str], None]) -> None:
        self._settings, self._models, self._limits, self._log = settings, models, limits, log
        self._chats = ChatIndex()
        self._active_request_count = 0
        self._running: set[Completion] = set()
        self._is_closing = False

    def stop(self) -> None:
        """Stop every run and reject new requests."""
        self._is_closing = True
        for completion in self._running:
            completion.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._active_request_count >= self._limits.max_runs:
            message = f"The server is at its limit of {format_count(self._limits.max_runs, 'run')} at once."
            raise ApiError(429, "too_many_runs", message)
        self._active_request_count += 1
        try:
            request = parse_request(await self._read_body(Request(scope, receive)), self._settings)
            if self._is_closing:
                raise ApiError(503, "shutting_down", "The server is shutting down.")
            await self._run_completion(Completion(request, self._models, self._chats), scope, receive, send)
        except ClientDisconnect:
            pass
        finally:
            self._active_request_count -= 1

    async def _read_body(self, request: Request) -> bytes:
        limit, timeout = self._limits.max_body_bytes, self._limits.body_timeout
        size_error = ApiError(413, "request_too_large", f"The body is larger than the limit of {limit:,} bytes.")
        if int(request.headers.get("content-length", 0)) > limit:
            raise size_error
        body = bytearray()
        try:
            async with asyncio.timeout(timeout):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise size_error
        except TimeoutError:
            raise ApiError(408, "request_timeout", f"The body did not arrive within {timeout:g} s.") from None
        return bytes(body)

    async def _run_completion(self, completion: Completion, scope: Scope, receive: Receive, send: Send) -> None:
        session = completion.session
        self._running.add(completion)
        disconnect_task = asyncio.create_task(_stop_on_disconnect(completion, receive))
        try:
            with session.listening(completion.handle_event):
                completion.start()
                await self._send_response(completion, scope, receive, send)
        finally:
            disconnect_task.cancel()
            self._running.remove(completion)
            try:
                await session.close()
                self._chats.add_session(session)
            except CdsError as save_error:
                self._log(str(save_error))
        note = completion.result.note
        self._log(f"{session.state.id}  {session.settings.method}  {summarize_turn(completion.turn)}  {note}".strip())

    async def _send_response(self, completion: Completion, scope: Scope, receive: Receive, send: Send) -> None:
        if completion.request.stream:
            await wait_for_first_output(completion, self._limits.first_byte_timeout)
        elif completion.session.run:
            await completion.session.run
        if error := completion.get_error():
            await error.to_response()(scope, receive, send)
        elif completion.request.stream:
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            async for text in stream_completion(completion, self._limits.keep_alive_interval):
                await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            await send({"type": "http.response.body"})
        else:
            await JSONResponse(completion.build_response_body())(scope, receive, send)


def create_app(completions: CompletionsEndpoint, access: AccessPolicy) -> Starlette:
    routes = [
        Route("/v1/chat/completions", completions, methods=["POST"]),
        Route("/v1/models", _list_models),
        Route("/v1/models/{name:path}", _get_model),
    ]
    # Outermost, because a browser's preflight carries no token.
    cors = Middleware(
        CORSMiddleware,
        allow_origins=access.origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["Retry-After", "X-Should-Retry"],
    )
    return Starlette(
        routes=routes,
        middleware=[*([cors] if access.origins else []), Middleware(AccessMiddleware, access)],
        exception_handlers=dict.fromkeys((ApiError, HTTPException, Exception), _handle_error),
    )


async def _stop_on_disconnect(completion: Completion, receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    completion.stop()


def _describe_model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "cds"}


async def _list_models(request: Request) -> Response:
    return JSONResponse({"object": "list", "data": [_describe_model(name) for name in method_names()]})


async def _get_model(request: Request) -> Response:
    require_method(request.path_params["name"])
    return JSONResponse(_describe_model(request.path_params["name"]))


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.to_response()
    if not isinstance(error, HTTPException):
        return ApiError(500, "internal_error", "Internal server error; see the server's log.").to_response()
    message = f"{error.detail}. This server has POST /v1/chat/completions and GET /v1/models."
    response = ApiError(error.status_code, "unknown_url", message).to_response()
    response.headers.update(error.headers or {})
    return response
