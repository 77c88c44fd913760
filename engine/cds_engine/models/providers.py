"""The known hosted providers and local servers, and detection of the available ones."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit
lazy import ipaddress

lazy import httpx

from cds_engine.models.base import ModelError
from cds_engine.models.response_body import parse_json_or_none, read_text

PROBE_TIMEOUT_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Provider:
    label: str
    prefix: str
    key_variables: tuple[str, ...]
    default_model: str
    cheap_model: str

    @property
    def key_variable(self) -> str | None:
        """The first of `key_variables` that is set to a non-empty value."""
        return next((name for name in self.key_variables if key_in(name)), None)


@dataclass(frozen=True, slots=True)
class LocalServer:
    label: str
    prefix: str
    api_base: str
    variable_stem: str
    """`{variable_stem}_API_BASE` overrides `api_base`, and `{variable_stem}_API_KEY` contains the API key."""
    list_path: str = "/models"
    list_field: str = "data"
    name_field: str = "id"

    @property
    def address(self) -> str:
        url = os.environ.get(f"{self.variable_stem}_API_BASE", "").strip().rstrip("/") or self.api_base
        return url if "://" in url else f"http://{url}"

    @property
    def key_variable(self) -> str:
        return f"{self.variable_stem}_API_KEY"


@dataclass(frozen=True, slots=True)
class AvailableProvider:
    """A provider or local server that is currently available."""

    label: str
    models: tuple[str, ...]
    """Full model ids: a provider's default and cheap models, or a server's listed models (possibly none)."""
    key_variable: str | None
    """The environment variable that contains the API key."""
    api_base: str | None = None
    """The base URL of a local server."""


def _build_provider(label: str, prefix: str, keys: str, default: str, cheap: str) -> Provider:
    return Provider(label, prefix, tuple(keys.split()), prefix + default, prefix + cheap)


PROVIDERS = (
    _build_provider("OpenAI", "openai/", "OPENAI_API_KEY", "gpt-6.2-sol", "gpt-6-luna"),
    _build_provider(
        "Anthropic", "anthropic/", "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN", "claude-sonnet-5-5", "claude-haiku-5-5"
    ),
    _build_provider("Gemini", "gemini/", "GEMINI_API_KEY GOOGLE_API_KEY", "gemini-3.8-flash", "gemini-3.5-flash-lite"),
    _build_provider("DeepSeek", "deepseek/", "DEEPSEEK_API_KEY", "deepseek-v4-pro", "deepseek-flash"),
    _build_provider("OpenRouter", "openrouter/", "OPENROUTER_API_KEY", "openai/gpt-6.2-sol", "openai/gpt-6-luna"),
)

OLLAMA = LocalServer("Ollama", "ollama_chat/", "http://localhost:11434", "OLLAMA", "/api/tags", "models", "name")
LOCAL_SERVERS = (
    OLLAMA,
    LocalServer("LM Studio", "lm_studio/", "http://localhost:1234/v1", "LM_STUDIO"),
    LocalServer("llama.cpp", "llamacpp/", "http://localhost:8080/v1", "LLAMACPP"),
    LocalServer("llama.cpp", "llamacpp/", "http://localhost:9931/v1", "LLAMACPP"),  # The default port of newer builds.
    LocalServer("vLLM", "hosted_vllm/", "http://localhost:8000/v1", "HOSTED_VLLM"),
)


def key_in(variable: str | None) -> str:
    """Return the API key in the environment variable `variable`, or an empty string."""
    return os.environ.get(variable, "").strip() if variable else ""


def read_api_key(variable: str | None) -> str:
    """Like `key_in`, but reject values invalid in an HTTP header, which httpx would quote in its error."""
    api_key = key_in(variable)
    if not (api_key.isascii() and api_key.isprintable()):
        raise ModelError(f"{variable} contains a non-ASCII or control character. Set it to a valid API key.")
    return api_key


def provider_of(model_id: str) -> Provider | None:
    return next((provider for provider in PROVIDERS if model_id.startswith(provider.prefix)), None)


def server_of(model_id: str) -> LocalServer | None:
    if model_id.startswith("ollama/"):
        return OLLAMA
    return next((server for server in LOCAL_SERVERS if model_id.startswith(server.prefix)), None)


def get_default_base_url(model_id: str) -> str | None:
    """Return the base URL of the local server that the prefix of `model_id` names, or None."""
    server = server_of(model_id)
    return server.address if server else None


def is_private_url(url: str) -> bool:
    """Whether the host of `url` is loopback or on a private network, determined without a DNS query."""
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal", ".home.arpa"))


async def find_usable(servers: Sequence[LocalServer] = LOCAL_SERVERS) -> list[AvailableProvider]:
    """Return the providers with an API key set, without contacting them, then the `servers` that respond."""
    hosted = [
        AvailableProvider(provider.label, (provider.default_model, provider.cheap_model), provider.key_variable)
        for provider in PROVIDERS
        if provider.key_variable
    ]
    unique_servers = {(server.prefix, server.address): server for server in servers}
    return hosted + [choice for choice in await asyncio.gather(*map(_probe_server, unique_servers.values())) if choice]


async def _probe_server(server: LocalServer) -> AvailableProvider | None:
    api_key = key_in(server.key_variable)
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        # Loading the certificates takes longer than the probe itself, and plain HTTP needs none.
        client = httpx.AsyncClient(verify=server.address.startswith("https"), trust_env=False, headers=headers)
        request_context = client.stream("GET", server.address + server.list_path)
        async with client, asyncio.timeout(PROBE_TIMEOUT_SECONDS), request_context as response:
            body = await read_text(response.raise_for_status().aiter_bytes())
        entries = parse_json_or_none(body)[server.list_field] or []
        names = [entry[server.name_field] for entry in entries]
        models = tuple(server.prefix + name for name in names if "embed" not in name)
    except httpx.HTTPError, httpx.InvalidURL, TimeoutError, ValueError, LookupError, TypeError:
        return None  # Nothing is listening, or another program uses the port.
    return AvailableProvider(server.label, models, server.key_variable if api_key else None, server.address)
