"""A cache of one `Model` per `ModelSpec`, shared by every session that uses the pool."""

from types import TracebackType
from typing import Self

from cds_engine.core.model_spec import ModelSpec, Prices
from cds_engine.models.base import Model
from cds_engine.models.providers import get_default_base_url, is_private_url, server_of
lazy from cds_engine.models.embedded.model import EmbeddedModel
lazy from cds_engine.models.hosted import HostedModel
lazy from cds_engine.models.openai_compatible import CompatibleModel

COMPATIBLE_SERVERS = ("lm_studio", "hosted_vllm", "llamacpp")


class ModelPool:
    def __init__(self, *custom_models: Model) -> None:
        """Settings select any of `custom_models` by its `name`. The caller must close them."""
        self._custom_models = {model.name: model for model in custom_models}
        self._cache: dict[ModelSpec, Model] = {}

    def get(self, spec: ModelSpec) -> Model:
        """Return the model for `spec`. It performs no I/O until it is first used."""
        if spec.id in self._custom_models:
            return self._custom_models[spec.id]
        if spec.api_base is None:
            # The API key is sent only to api_base, so key_variable must not create a duplicate embedded model.
            spec = spec.model_copy(update={"key_variable": None})
        if spec not in self._cache:
            self._cache[spec] = _create_model(spec)
        return self._cache[spec]

    def has_custom_model(self, name: str) -> bool:
        return name in self._custom_models

    async def close(self) -> None:
        while self._cache:
            await self._cache.popitem()[1].close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, error: object, traceback: TracebackType | None) -> None:
        await self.close()


def _create_model(spec: ModelSpec) -> Model:
    # The transports are slow to import, so each is imported lazily.
    provider = spec.id.partition("/")[0]
    if provider == "local":
        return EmbeddedModel(spec)
    if provider in COMPATIBLE_SERVERS or (provider == "openai" and spec.api_base):
        if not spec.api_base and (server := server_of(spec.id)):
            spec = spec.model_copy(
                update={"api_base": get_default_base_url(spec.id), "key_variable": server.key_variable}
            )
        if provider in COMPATIBLE_SERVERS and not spec.prices and is_private_url(spec.api_base or ""):
            # Any other server may be a proxy to paid models, so its price stays unknown.
            spec = spec.model_copy(update={"prices": Prices(input=0, output=0)})
        return CompatibleModel(spec)
    return HostedModel(spec)
