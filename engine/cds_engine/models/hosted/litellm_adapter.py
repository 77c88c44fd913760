"""The only module that imports litellm. The import takes seconds, so `load_litellm` runs it in a thread."""

import gc
import logging
import os
from collections.abc import Mapping
from typing import Any

import httpx

# litellm reads these at import time. Without them it loads .env and fetches tables from GitHub.
os.environ.update(
    LITELLM_MODE="PRODUCTION",
    LITELLM_OFFLINE_MODE="true",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
)

import litellm
import openai.resources.chat  # noqa: F401 - litellm would import it during the first call, on the event loop.
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

from cds_engine.models.hosted.response_inspector import InspectorTransport

SSL_CONTEXT = httpx.create_ssl_context()


def resolve_provider(model_id: str) -> tuple[str, str, str | None] | None:
    """Return (provider, model name, API key) for `model_id`, or None if the provider is unknown."""
    try:
        name, provider, key, _ = litellm.get_llm_provider(model_id)
    except litellm.exceptions.BadRequestError:
        return None
    return provider, name, key


def find_missing_variables(model_id: str) -> list[str]:
    report = litellm.validate_environment(model_id)
    return [] if report["keys_in_environment"] else list(report["missing_keys"])


def get_price_entry(provider: str, name: str) -> Mapping[str, Any]:
    """Return the model's price map entry, or {}. litellm's own lookup returns a zero price for unknown models."""
    for key in (f"{provider}/{name}", name):
        entry: Mapping[str, Any] = litellm.model_cost.get(key, {})
        if entry.get("litellm_provider", "").startswith(provider):
            return entry
    return {}


def register_local_model(provider: str, name: str) -> None:
    """Add the model to the price map; otherwise litellm queries the server mid-call, blocking the event loop."""
    entry = {"litellm_provider": provider, "mode": "chat", "input_cost_per_token": 0, "output_cost_per_token": 0}
    litellm.model_cost[f"{provider}/{name}"] = entry


def compute_cost(provider: str, name: str, counts: Any) -> float:
    """Return the cost of `counts` in US dollars, including cache prices and long-prompt tiers."""
    usage = litellm.Usage(**counts) if isinstance(counts, dict) else counts
    return sum(litellm.cost_per_token(model=name, custom_llm_provider=provider, usage_object=usage))


async def open_stream(**options: Any) -> Any:
    """Start one attempt. Its HTTP traffic passes through `current_inspector`."""
    return await litellm.acompletion(
        stream=True,
        stream_options={"include_usage": True},
        max_retries=0,
        drop_params=True,
        **options,
    )


def _create_inspected_client(*_: object, **__: object) -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=InspectorTransport(), timeout=600, trust_env=False)


def _configure_litellm() -> None:
    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    # Some routes use OpenAI's SDK and the rest litellm's handler. A `client` argument supports only one of them.
    litellm.aclient_session = _create_inspected_client()
    AsyncHTTPHandler.create_client = _create_inspected_client  # type: ignore[method-assign]
    # Repeated chunks are valid output (a table of zeros), and max_tokens ends an infinite loop.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = 10**9  # type: ignore[attr-defined]
    # At debug level these loggers record complete prompts.
    for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy", "openai"):
        logger = logging.getLogger(name)
        logger.handlers.clear()
        logger.propagate = False
        logger.setLevel(logging.CRITICAL + 1)
    # The first call triggers more slow imports, so make a mock call now.
    messages = [{"role": "user", "content": "Hello"}]
    list(litellm.completion("openai/gpt-6-luna", messages, stream=True, mock_response="Hello", api_key="none"))
    gc.freeze()


_configure_litellm()
