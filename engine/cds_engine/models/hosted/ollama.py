"""Ollama-specific options: a fixed context size, no truncation, and `think` only for models that support it."""

import re
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Self

import httpx

from cds_engine.models.base import ModelError, Request
from cds_engine.models.error_classification import classify_error
from cds_engine.models.hosted.provider_client import ProviderClient
from cds_engine.models.response_body import parse_json_or_none, read_text

DEFAULT_CONTEXT_WINDOW = 16_384
"""Ollama's default of 4,096 tokens is too small for a run, and the trained maximum may not fit in memory."""


@dataclass(frozen=True, slots=True)
class OllamaModel:
    name: str
    context_window: int
    """Constant across calls, because changing `num_ctx` reloads the model."""
    supports_thinking: bool

    @classmethod
    async def fetch_metadata(cls, name: str, client: ProviderClient, context_window: int | None) -> Self:
        server_label = f"Ollama at {client.base_url}"
        headers = {"Authorization": f"Bearer {client.api_key}"} if client.api_key else {}
        try:
            request = httpx.Request("POST", f"{client.base_url}/api/show", json={"model": name}, headers=headers)
            async with aclosing(await client.send(request)) as response:
                body = await read_text(response.aiter_bytes())
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise classify_error(None, str(error), server_label=server_label, secrets=client.list_secrets()) from None
        if response.status_code == 404 and name in body:
            raise ModelError(f"{server_label} has no model {name}. Fetch it with: ollama pull {name}")
        if not response.is_success:
            raise classify_error(
                response.status_code,
                body,
                server_label=server_label,
                headers=response.headers,
                secrets=client.list_secrets(),
            )
        try:
            details = parse_json_or_none(body)
            info = details.get("model_info") or {}
            trained_context = info.get(f"{info.get('general.architecture')}.context_length")
            num_ctx_match = re.search(r"^num_ctx\s+(\d+)", details.get("parameters", ""), re.MULTILINE)
            requested_context = context_window or (int(num_ctx_match[1]) if num_ctx_match else DEFAULT_CONTEXT_WINDOW)
            return cls(
                name,
                min(requested_context, trained_context or requested_context),
                "thinking" in details.get("capabilities", []),
            )
        except ValueError, AttributeError, TypeError:
            raise ModelError(
                f"The server at {client.base_url} returned an invalid /api/show response. Check the base URL."
            ) from None

    def build_options(self, request: Request) -> dict[str, Any]:
        # As keyword arguments, litellm would put these under `options`, where Ollama ignores them.
        body: dict[str, Any] = {"truncate": False, "shift": False}
        if request.schema:
            body["format"] = dict(request.schema)
        if self.supports_thinking:
            body["think"] = self._select_think_value(request)
        return {"num_ctx": self.context_window, "extra_body": body}

    def _select_think_value(self, request: Request) -> bool | str:
        if "gpt-oss" in self.name:  # It has effort levels and cannot disable thinking.
            return "low" if request.reasoning == "none" else request.reasoning or "medium"
        return not (request.reasoning in (None, "none") or (request.reasoning == "low" and request.schema))


def keep_think_tags(stream: Any) -> None:
    """Patch the parser of `stream` to keep <think> tags. litellm strips them, mixing thinking into the answer."""
    reader = stream.completion_stream
    parse_chunk = reader.chunk_parser

    def parse_verbatim(chunk: dict[str, Any]) -> Any:
        parsed = parse_chunk(chunk)
        parsed.choices[0].delta.content = chunk["message"].get("content") or None
        parsed.choices[0].delta.reasoning_content = chunk["message"].get("thinking") or None
        return parsed

    reader.chunk_parser = parse_verbatim
