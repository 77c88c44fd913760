"""HTTP connections for hosted models, with checks on each request's URL and credentials."""

import os
import ssl

import httpx

from cds_engine.models.base import ModelError
from cds_engine.models.http_client import CancelSafeClient
from cds_engine.models.openai_compatible import is_loopback
from cds_engine.models.providers import key_in

PLACEHOLDER_API_KEY = "cds-sends-no-key"
"""A placeholder that stops litellm from reading an API key from the environment. It is never sent."""
_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "x-amz-security-token")
# The caller enforces the idle timeout.
_TIMEOUT = httpx.Timeout(None, connect=15)


class ProviderClient:
    """The HTTP clients of one model. Every request that litellm builds is sent through `send`."""

    def __init__(self, provider: str, base_url: str | None, api_key: str, ssl_context: ssl.SSLContext) -> None:
        self.provider, self.base_url, self.api_key = provider, base_url, api_key
        self._ssl_context = ssl_context
        self._clients: dict[bool, httpx.AsyncClient] = {}

    def get_litellm_options(self) -> dict[str, str]:
        if self.base_url:
            return {"api_base": self.base_url, "api_key": self.api_key or PLACEHOLDER_API_KEY}
        return {"api_key": self.api_key} if self.api_key else {}

    def list_secrets(self) -> list[str]:
        env_secrets = (value for name, value in os.environ.items() if name.endswith(("_KEY", "_TOKEN", "_SECRET")))
        return [self.api_key, *(value for value in env_secrets if len(value) >= 8)]

    async def send(self, request: httpx.Request) -> httpx.Response:
        if self.base_url:
            self._restrict_to_base_url(request, self.base_url)
        elif "openai" not in self.provider.split("-"):
            self._reject_openai_fallback(request)
        if self.provider == "openrouter":  # litellm's default headers attribute the traffic to litellm.
            request.headers.pop("http-referer", None)
            request.headers["x-title"] = "cds"
        request.extensions["timeout"] = _TIMEOUT.as_dict()
        return await self._get_client(bypass_proxy=is_loopback(request.url.host)).send(request, stream=True)

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].aclose()

    def _get_client(self, bypass_proxy: bool) -> httpx.AsyncClient:
        if bypass_proxy not in self._clients:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
            try:
                self._clients[bypass_proxy] = CancelSafeClient(
                    verify=self._ssl_context, trust_env=not bypass_proxy, limits=limits
                )
            except ImportError, ValueError, httpx.InvalidURL:
                raise ModelError(
                    "The proxy in HTTPS_PROXY or ALL_PROXY is not supported. Specify an HTTP proxy."
                ) from None
        return self._clients[bypass_proxy]

    def _restrict_to_base_url(self, request: httpx.Request, base_url: str) -> None:
        if request.url.netloc != httpx.URL(base_url).netloc:
            raise ModelError(f"{self.provider}/ models cannot be sent to {base_url}. Use openai/NAME with that URL.")
        for name in (*_CREDENTIAL_HEADERS, "openai-organization", "openai-project"):
            if name in request.headers and request.headers[name] not in (self.api_key, f"Bearer {self.api_key}"):
                del request.headers[name]

    def _reject_openai_fallback(self, request: httpx.Request) -> None:
        """Reject `request` if litellm fell back to OpenAI's URL or API key for another provider."""
        env_prefix = self.provider.upper()
        provider_values = [
            value.strip() for name, value in os.environ.items() if name.startswith(f"{env_prefix}_") and value.strip()
        ]
        url = str(request.url)
        fallbacks = ["https://api.openai.com/", *filter(None, map(os.getenv, ("OPENAI_BASE_URL", "OPENAI_API_BASE")))]
        if url.startswith(tuple(fallbacks)) and not url.startswith(tuple(provider_values)):
            raise ModelError(f"{self.provider}/ has no default base URL. Set one with --api-base.")
        openai_key = key_in("OPENAI_API_KEY")
        sent_credentials = [request.headers.get(name, "").removeprefix("Bearer ") for name in _CREDENTIAL_HEADERS]
        if openai_key and openai_key in sent_credentials and openai_key not in (self.api_key, *provider_values):
            raise ModelError(f"No API key is set for {self.provider}. Set {env_prefix}_API_KEY.")
