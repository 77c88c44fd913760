"""A client for any server that implements OpenAI's chat completions API, using only httpx."""

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import httpx
from httpx_sse import EventSource

from cds_engine.core.model_spec import ModelSpec
from cds_engine.core.usage import Usage
from cds_engine.models import chat_completions
from cds_engine.models.base import Model, ModelError, Piece, ProgressCallback, Request
from cds_engine.models.capabilities import find_capabilities
from cds_engine.models.error_classification import MAX_ERROR_BODY_LENGTH, classify_error
from cds_engine.models.http_client import CancelSafeClient
from cds_engine.models.providers import read_api_key
from cds_engine.models.response_body import (
    EVENT_TOO_LONG_MESSAGE,
    MAX_EVENT_BYTES,
    iter_batched_chunks,
    parse_json_or_none,
    read_text,
)

CONNECT_TIMEOUT_SECONDS = 15
LOOKUP_TIMEOUT_SECONDS = 5
LOOKUP_WAIT_SECONDS = 0.2
"""How long the first request waits for the context window lookup. A later result applies to the next request."""
DRAIN_TIMEOUT_SECONDS = 0.05
# httpcore checks every idle connection against every other one on each request.
MAX_IDLE_CONNECTIONS = 8
TEMPLATE_SERVERS = ("llamacpp", "hosted_vllm")
"""These pass `chat_template_kwargs` to the chat template, which ignores a variable that it does not use."""

_TRANSPORT_ERRORS = (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError)


class CompatibleModel(Model):
    def __init__(self, spec: ModelSpec, *, api_key: str = "", server_label: str | None = None) -> None:
        """`api_key` overrides `spec.key_variable`; `server_label` replaces `spec.api_base` in error messages."""
        if not spec.api_base:
            raise ModelError(f"{spec.id} requires a base URL; set it with --api-base")
        self.name = spec.id.split("/", 1)[-1]
        self.context_window = spec.context_window
        self.max_output = spec.max_output or self.max_output
        is_template_server = spec.id.partition("/")[0] in TEMPLATE_SERVERS
        self.capabilities = find_capabilities(spec, self.name, thinking_switch=is_template_server)
        self._spec = spec
        self._base_url = spec.api_base
        self._server_label = server_label or spec.api_base
        self._api_key = api_key
        self._client: httpx.AsyncClient | None = None
        self._lookup_task: asyncio.Task[bool] | None = None
        self._rejected_parameters: set[str] = set()

    async def prepare(self, report: ProgressCallback) -> None:
        if self.context_window:
            return
        if self._lookup_task is None or (
            self._lookup_task.done() and (self._lookup_task.cancelled() or not self._lookup_task.result())
        ):
            self._lookup_task = asyncio.create_task(self._detect_context_window())
            await asyncio.wait([self._lookup_task], timeout=LOOKUP_WAIT_SECONDS)

    def stream(self, request: Request) -> AsyncGenerator[Piece]:
        return self.stream_completion(chat_completions.build_request_body(self.name, request, self.capabilities))

    async def stream_completion(self, body: dict[str, Any]) -> AsyncGenerator[Piece]:
        """Stream the reply to `body`, a chat completions request body."""
        parser = chat_completions.ResponseParser()
        try:
            async with (
                aclosing(await self._post_completion(body)) as response,
                aclosing(_iter_event_data(response)) as events,
            ):
                async for data in events:
                    for piece in parser.parse_event(data):
                        yield piece
            end = parser.build_end()
        except chat_completions.InvalidResponseError as invalid_response:
            raise self._classify_error(200, str(invalid_response)) from None
        except _TRANSPORT_ERRORS as error:
            raise self._classify_error(None, str(error) or type(error).__name__) from None
        yield replace(end, usage=end.usage and end.usage.model_copy(update={"cost": self.price(end.usage)}))

    def price(self, usage: Usage) -> float | None:
        return self._spec.prices.compute_cost(usage) if self._spec.prices else None

    async def close(self) -> None:
        lookup, client, self._lookup_task, self._client = self._lookup_task, self._client, None, None
        if lookup:
            lookup.cancel()
            await asyncio.wait([lookup])
        if client:
            await client.aclose()

    async def _post_completion(self, body: dict[str, Any]) -> httpx.Response:
        """POST `body`, retrying without each optional parameter that the server rejects."""
        rejected = set(self._rejected_parameters)
        while True:
            client = self._get_client()
            request_body = chat_completions.remove_rejected_parameters(body, rejected)
            headers = {"Content-Type": "application/json", "Accept": "text/event-stream, application/json"}
            http_request = client.build_request(
                "POST",
                f"{self._base_url}/chat/completions",
                content=chat_completions.encode_body(request_body),
                headers=headers,
            )
            response = await client.send(http_request, stream=True)
            if response.is_success:
                # Only a successful retry confirms that these parameters caused the rejection.
                self._rejected_parameters |= rejected
                return response
            error_body = ""
            async with aclosing(response):
                with suppress(*_TRANSPORT_ERRORS):
                    error_body = await read_text(response.aiter_bytes(), MAX_ERROR_BODY_LENGTH)
            model_error = self._classify_error(response.status_code, error_body, response.headers)
            rejected_parameter = chat_completions.find_rejected_parameter(request_body, error_body)
            if response.status_code not in (400, 422) or model_error.kind != "lasting" or not rejected_parameter:
                raise model_error
            rejected.add(rejected_parameter)

    def _classify_error(self, status: int | None, text: str, headers: httpx.Headers | None = None) -> ModelError:
        return classify_error(status, text, server_label=self._server_label, headers=headers, secrets=[self._api_key])

    def _get_client(self) -> httpx.AsyncClient:
        if self._client:
            return self._client
        self._api_key = self._api_key or read_api_key(self._spec.key_variable)
        url_parts = urlsplit(self._base_url)
        is_https = url_parts.scheme == "https"
        authorization = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        try:
            self._client = CancelSafeClient(
                headers={"Accept-Encoding": "identity", **authorization},
                timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
                # llama.cpp closes the connection after a stream without notice; reuse only pays off with TLS.
                limits=httpx.Limits(
                    max_connections=None, max_keepalive_connections=MAX_IDLE_CONNECTIONS if is_https else 0
                ),
                # An empty SSL context avoids loading CA certificates for plain HTTP.
                verify=httpx.create_ssl_context() if is_https else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                trust_env=not is_loopback(url_parts.hostname or ""),
            )
        except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
            # The exception message may contain the proxy password.
            raise ModelError(
                f"Cannot connect to {self._base_url} with the proxy or certificate settings in the environment "
                f"({type(error).__name__}); check HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE"
            ) from None
        return self._client

    async def _detect_context_window(self) -> bool:
        """Set `context_window` from /models or /props. Return False if the connection failed."""
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                context_window = _find_context_window(
                    await self._fetch_json(f"{self._base_url}/models"), self.name
                ) or chat_completions.get_count(
                    await self._fetch_json(f"{self._base_url.removesuffix('/v1')}/props"),
                    "default_generation_settings",
                    "n_ctx",
                )
        except (*_TRANSPORT_ERRORS, ModelError) as error:
            return not isinstance(error, httpx.ConnectError)
        self.context_window = context_window or None
        return True

    async def _fetch_json(self, url: str) -> Any:
        async with self._get_client().stream("GET", url) as response:
            return parse_json_or_none(await read_text(response.aiter_bytes()))


def is_loopback(host: str) -> bool:
    if f".{host}".rstrip(".").endswith(".localhost"):
        return True
    with suppress(OSError, ValueError):
        # inet_aton also parses short forms such as 127.1, as the resolver does.
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return False


def _find_context_window(model_list: Any, name: str) -> int:
    models = model_list.get("data") if isinstance(model_list, dict) else None
    for model in models if isinstance(models, list) else []:
        # A server with a single model accepts any model name.
        if isinstance(model, dict) and (model.get("id") == name or models == [model]):
            fields = (["max_model_len"], ["meta", "n_ctx"], ["context_length"], ["context_window"])
            return next(filter(None, (chat_completions.get_count(model, *path) for path in fields)), 0)
    return 0


async def _iter_event_data(response: httpx.Response) -> AsyncGenerator[str]:
    """Yield the data of each event before `[DONE]`, or the complete body of a non-streaming response."""
    if "text/event-stream" not in response.headers.get("content-type", ""):
        body = await read_text(response.aiter_bytes())
        if '"choices"' not in body:
            raise chat_completions.InvalidResponseError(body.strip() or "the response was empty")
        yield body
        return
    pending_bytes = 0

    async def iter_limited_chunks() -> AsyncIterator[bytes]:
        nonlocal pending_bytes
        async for chunk in iter_batched_chunks(response.aiter_bytes()):
            pending_bytes += len(chunk)
            if pending_bytes > MAX_EVENT_BYTES:
                raise chat_completions.InvalidResponseError(EVENT_TOO_LONG_MESSAGE)
            yield chunk

    source = EventSource(
        httpx.Response(200, headers={"content-type": "text/event-stream"}, content=iter_limited_chunks())
    )
    async with aclosing(source.aiter_sse()) as events:
        async for event in events:
            pending_bytes = 0
            if event.event == "error":
                raise chat_completions.InvalidResponseError(event.data)
            if event.data.strip() == "[DONE]":
                # Draining the response allows the connection to be reused.
                with suppress(*_TRANSPORT_ERRORS):
                    async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
                        await anext(events, None)
                return
            if event.data.strip() and event.event != "ping":
                yield event.data
