"""Resolve a model id to its provider, API key and price map entry. Requires litellm to be imported."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cds_engine.core.model_spec import ModelSpec
from cds_engine.models.base import ModelError
from cds_engine.models.hosted.provider_client import ProviderClient
from cds_engine.models.providers import OLLAMA, PROVIDERS, key_in, provider_of, read_api_key, server_of
lazy from cds_engine.models.hosted import litellm_adapter

_AMBIENT_CREDENTIAL_PROVIDERS = ("bedrock", "sagemaker", "vertex_ai")
"""Providers whose credentials may come from a file or an IAM role, so no environment variable is required."""


@dataclass(frozen=True, slots=True)
class Route:
    provider: str
    name: str
    client: ProviderClient
    metadata: Mapping[str, Any]
    """Limits and capabilities from the price map; empty for an unlisted model."""
    has_price: bool = False
    is_free: bool = False

    def compute_cost(self, counts: Any) -> float | None:
        if self.is_free:
            return 0.0
        return litellm_adapter.compute_cost(self.provider, self.name, counts) if self.has_price else None


def find_route(spec: ModelSpec) -> Route:
    if server_of(spec.id) is OLLAMA:
        name = spec.id.partition("/")[2]
        base_url = (spec.api_base or OLLAMA.address).removesuffix("/v1")
        api_key = read_api_key(spec.key_variable if spec.api_base else OLLAMA.key_variable)
        litellm_adapter.register_local_model("ollama_chat", name)
        is_cloud = name.endswith(("-cloud", ":cloud")) or base_url.endswith("ollama.com")
        return Route(
            "ollama_chat",
            name,
            ProviderClient("ollama_chat", base_url, api_key, litellm_adapter.SSL_CONTEXT),
            {},
            is_free=not is_cloud,
        )

    resolved = litellm_adapter.resolve_provider(spec.id)
    if not resolved or not resolved[1]:
        example = PROVIDERS[0].default_model
        raise ModelError(f"No provider is known for the model {spec.id}. Write it as PROVIDER/NAME, such as {example}.")
    provider, name, litellm_key = resolved
    api_key = read_api_key(spec.key_variable) if spec.api_base else _resolve_api_key(provider, name, litellm_key)
    price_entry = litellm_adapter.get_price_entry(provider, name)
    metadata = price_entry
    if provider == "openrouter":  # The price map lists few OpenRouter models, so fall back to the vendor's entry.
        vendor, _, vendor_model_name = name.replace("google/", "gemini/").partition("/")
        metadata = {
            **(
                litellm_adapter.get_price_entry(vendor, vendor_model_name)
                or litellm_adapter.get_price_entry(vendor, vendor_model_name.replace(".", "-"))
            ),
            **price_entry,
        }
    client = ProviderClient(provider, spec.api_base, api_key, litellm_adapter.SSL_CONTEXT)
    has_price = bool(
        price_entry.get("input_cost_per_token")
        or price_entry.get("output_cost_per_token")
        or price_entry.get("tiered_pricing")
    )
    return Route(provider, name, client, metadata, has_price=has_price)


def _resolve_api_key(provider: str, name: str, litellm_key: str | None) -> str:
    """Return the API key to pass to litellm, or an empty string if litellm resolves the credentials itself."""
    if known_provider := provider_of(f"{provider}/"):
        if not known_provider.key_variable:
            raise ModelError(
                f"No API key is set for {known_provider.label}. Set {' or '.join(known_provider.key_variables)}."
            )
        api_key = read_api_key(known_provider.key_variable)
        return (
            "" if known_provider.key_variable == "ANTHROPIC_AUTH_TOKEN" else api_key
        )  # A token uses a different header.
    if litellm_key and litellm_key != os.environ.get("OPENAI_API_KEY"):
        return litellm_key
    missing = litellm_adapter.find_missing_variables(f"{provider}/{name}")
    missing = [variable for variable in missing if not key_in(variable) and not variable.endswith("_VERSION")]
    if missing and not provider.startswith(_AMBIENT_CREDENTIAL_PROVIDERS):
        raise ModelError(f"{provider} is not configured. Set {' and '.join(missing)}.")
    return ""
