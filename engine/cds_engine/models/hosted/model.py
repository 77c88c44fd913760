"""The `Model` implementation based on litellm."""

import asyncio
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from cds_engine.core.model_spec import ModelSpec
from cds_engine.core.usage import Usage
from cds_engine.models.base import End, Model, ModelError, Piece, ProgressCallback, Request, Text, Thought
from cds_engine.models.capabilities import find_capabilities
from cds_engine.models.hosted import options, outcome
from cds_engine.models.hosted.litellm_loader import load_litellm
from cds_engine.models.hosted.ollama import OllamaModel, keep_think_tags
from cds_engine.models.hosted.response_inspector import ResponseInspector, current_inspector
from cds_engine.models.hosted.route import Route, find_route
from cds_engine.models.providers import provider_of
lazy from cds_engine.models.hosted import litellm_adapter

MAX_OUTPUT = 32_768
CACHE_WRITE_SURCHARGE = 0.25
_OPTIONAL_PARAMETERS = {
    "temperature": "temperature",
    "top_p": r"top_?[pP]",
    "top_k": r"top_?[kK]",
    "seed": r"\bseed\b",
    **dict.fromkeys(("reasoning_effort", "thinking", "thinkingConfig"), "reasoning|thinking|effort"),
}
"""Optional parameters, each with the pattern that identifies it in an error message."""


class HostedModel(Model):
    """`context_window`, `max_output` and prices are set once the route has been resolved."""

    def __init__(self, spec: ModelSpec) -> None:
        self.name = spec.id
        self.context_window = spec.context_window
        self.max_output = spec.max_output or self.max_output
        self.capabilities = find_capabilities(spec, spec.id)
        self._spec = spec
        self._route: Route | None = None
        self._ollama: OllamaModel | None = None
        self._cache_breakpoints = options.CacheBreakpoints()
        self._rejected_parameters: set[tuple[str, str]] = set()
        self._is_ready = False
        self._prepare_lock = asyncio.Lock()

    async def prepare(self, report: ProgressCallback) -> None:
        async with self._prepare_lock:
            if self._is_ready:
                return
            await load_litellm(report)
            route = self._route = self._route or await asyncio.to_thread(find_route, self._spec)
            if route.provider == "ollama_chat":
                self._ollama = await OllamaModel.fetch_metadata(route.name, route.client, self._spec.context_window)
                self.context_window = self._ollama.context_window
                self.capabilities = replace(self.capabilities, thinking_switch=self._ollama.supports_thinking)
            else:
                self.context_window = self._spec.context_window or route.metadata.get("max_input_tokens")
            limits = (
                MAX_OUTPUT,
                route.metadata.get("max_output_tokens", Model.max_output),
                (self.context_window or 0) // 2,
            )
            self.max_output = self._spec.max_output or min(filter(None, limits))
            self._is_ready = True

    async def stream(self, request: Request) -> AsyncGenerator[Piece]:
        await self.prepare(lambda loading: None)
        assert self._route
        parameters = self._build_parameters(self._route, request)
        while True:
            inspector = ResponseInspector(self._route.client.send)
            # Drop only the rejected value: a model that rejects one effort may accept another.
            parameters = {name: value for name, value in parameters.items() if not self._was_rejected(name, value)}
            try:
                async with aclosing(self._stream_attempt(self._route, inspector, parameters)) as pieces:
                    async for piece in pieces:
                        yield piece
                return
            except ModelError as error:
                if error.kind != "lasting" or not (rejected := _find_rejected_parameters(inspector, parameters)):
                    raise
                self._rejected_parameters |= rejected

    def price(self, usage: Usage) -> float | None:
        if self._spec.prices:
            return self._spec.prices.compute_cost(usage)
        counts = {
            "prompt_tokens": usage.fresh_input + usage.cached_input,
            "completion_tokens": usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cached_input},
        }
        return self._route.compute_cost(counts) if self._route else None

    async def close(self) -> None:
        if self._route:
            await self._route.client.close()

    def _was_rejected(self, name: str, value: Any) -> bool:
        return name in _OPTIONAL_PARAMETERS and _get_rejection_key(name, value) in self._rejected_parameters

    def _build_parameters(self, route: Route, request: Request) -> dict[str, Any]:
        sampling = dict(self.capabilities.sampling)
        request = replace(
            request,
            max_tokens=min(request.max_tokens, self.max_output),
            temperature=sampling.get("temperature") if request.temperature is None else request.temperature,
        )
        breakpoint_indexes = (
            self._cache_breakpoints.select_indexes(request) if "claude" in route.name and not self._ollama else set()
        )
        parameters = {
            "model": f"{route.provider}/{route.name}",
            "messages": options.build_messages(request, breakpoint_indexes),
            "max_tokens": request.max_tokens,
            **route.client.get_litellm_options(),
            **sampling,
        }
        if self._ollama:
            parameters |= {
                "temperature": request.temperature,
                "seed": request.seed,
                **self._ollama.build_options(request),
            }
        else:
            parameters |= options.build_sampling_options(request, route.name, route.metadata)
            parameters |= options.build_thinking_options(request, route.provider, route.name, route.metadata)
        return {name: value for name, value in parameters.items() if value is not None}

    async def _stream_attempt(
        self, route: Route, inspector: ResponseInspector, parameters: Mapping[str, Any]
    ) -> AsyncGenerator[Piece]:
        end = error = None
        current_inspector.set(inspector)
        try:
            async with aclosing(inspector), await litellm_adapter.open_stream(**parameters) as stream:
                if self._ollama:
                    keep_think_tags(stream)
                async for chunk in stream:
                    current_inspector.set(None)  # Not earlier: the first read sends Gemini's request.
                    inspector.pending_bytes = 0
                    for choice in chunk.choices[:1]:
                        if thought := getattr(choice.delta, "reasoning_content", None):
                            yield Thought(thought)
                        if choice.delta.content:
                            yield Text(choice.delta.content)
                    # Joining all chunks at the end would block the event loop. Only the first and last have usage.
                    del stream.chunks[4:-8]
                    await asyncio.sleep(0)  # Buffered chunks arrive without ever suspending.
                if reason := outcome.get_finish_reason(inspector, stream):
                    end = End(reason, self._build_usage(route, inspector, stream.final_usage()))
        except Exception as raised:
            error = raised
        finally:
            current_inspector.set(None)
        if end is None:
            raise outcome.build_model_error(
                inspector, error, _format_server_label(route, inspector), route.client.list_secrets()
            ) from None
        yield end

    def _build_usage(self, route: Route, inspector: ResponseInspector, counts: Any) -> Usage | None:
        if not counts or not counts.prompt_tokens:
            return None
        cached_tokens = getattr(counts.prompt_tokens_details, "cached_tokens", 0) or 0
        cache_write_tokens = getattr(counts.prompt_tokens_details, "cache_write_tokens", 0) or 0
        # If the server does not report thinking tokens, litellm's value is an estimate.
        thinking_tokens = (
            getattr(counts.completion_tokens_details, "reasoning_tokens", 0) if inspector.has_thinking_count else 0
        )
        usage = Usage(
            calls=1,
            fresh_input=counts.prompt_tokens - cached_tokens,
            cached_input=cached_tokens,
            output=counts.completion_tokens,
            thinking=thinking_tokens or 0,
        )
        cost: float | None
        if prices := self._spec.prices:
            cost = prices.compute_cost(usage) + CACHE_WRITE_SURCHARGE * prices.compute_cost(
                Usage(fresh_input=cache_write_tokens)
            )
        else:
            cost = (
                inspector.cost
                if route.provider == "openrouter" and inspector.cost is not None
                else route.compute_cost(counts)
            )
        return usage.model_copy(update={"cost": cost})


def _get_rejection_key(name: str, value: Any) -> tuple[str, str]:
    return name, "any" if name in ("temperature", "seed") else str(value)


def _find_rejected_parameters(inspector: ResponseInspector, parameters: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Return the parameter that a 400 or 422 response rejects. The price map may be out of date."""
    if not inspector.response or inspector.response.status_code not in (400, 422):
        return set()
    error_body = inspector.body_prefix.decode(errors="replace").lower()
    matches = [
        name for name, pattern in _OPTIONAL_PARAMETERS.items() if name in parameters and re.search(pattern, error_body)
    ]
    return {_get_rejection_key(name, parameters[name]) for name in matches[:1]}


def _format_server_label(route: Route, inspector: ResponseInspector) -> str:
    known_provider = provider_of(f"{route.provider}/")
    label = known_provider.label if known_provider else "Ollama" if route.provider == "ollama_chat" else route.provider
    if route.client.base_url:
        return f"{label} at {route.client.base_url}"
    # A variable such as OPENAI_BASE_URL may override the URL, so include it on failure or with a custom port.
    should_show_url = inspector.url and (inspector.failure or inspector.url.port)
    return (
        f"{label} at {inspector.url.scheme}://{inspector.url.netloc.decode()}"
        if inspector.url and should_show_url
        else label
    )
