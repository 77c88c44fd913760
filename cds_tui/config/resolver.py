"""Resolve the layers of settings into models with their URLs and API key variables."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cds_engine import (
    CdsError,
    ModelPool,
    ModelSpec,
    Session,
    Settings,
    find_session,
    sessions_folder,
    validated,
)

_MODEL_KEYS = ("model", "roles", "tiers")


class InvalidFlagError(CdsError):
    """An invalid value came from a flag, not from config.toml."""

    exit_status = 2


@dataclass(frozen=True)
class Layer:
    """The validated settings of one source: the file, the variables or the flags."""

    values: dict[str, Any]
    url_source: str
    error: type[CdsError] = CdsError


class Config:
    def __init__(self, file: Layer, variables: Layer, flags: Layer) -> None:
        self._layers = (file, variables, flags)
        self._file, self._flags = file.values, flags.values
        self.named_models: dict[str, ModelSpec] = file.values.get("models", {})
        self.has_explicit_model = any("model" in layer.values for layer in self._layers)
        """False if the model is `local` only by default."""

    @cached_property
    def settings(self) -> Settings:
        """The merged settings. Raises CdsError if `api_base` is set for the embedded model."""
        model = self._resolve_main_model()
        # A model from a flag or a variable overrides the file's roles and tiers.
        is_overridden = any("model" in layer.values for layer in self._layers[1:])
        role_models = {
            table: {}
            if is_overridden
            else {key: self._resolve_role_model(spec, model) for key, spec in self._get_table(table).items()}
            for table in ("roles", "tiers")
        }
        return self._merge_settings_without_models().model_copy(update={"model": model, **role_models})

    def resolve_model(self, name: str, api_base: str | None = None) -> ModelSpec:
        """Resolve `name`, a key of `[models]` or a model id, to a `ModelSpec`."""
        spec = validated(ModelSpec, {"id": name.strip(), "api_base": api_base})
        if spec.api_base:
            return self._bind_url(self.named_models.get(spec.id, spec), spec.api_base)
        if spec.id in self.named_models:
            return self.named_models[spec.id]
        # An id gets the URL configured for the same id, never another model's URL.
        spec = next(
            (known for known in reversed(self._list_layer_models()) if known.id in (spec.id, f"openai/{spec.id}")), spec
        )
        url = self._find_unassigned_url(spec)
        return self._bind_url(spec, url) if url and not spec.api_base else spec

    def open_session(
        self, reference: str | Path, *, models: ModelPool | None = None, attended: bool = False
    ) -> Session:
        """Continue a saved session with its own models and method, unless a flag overrides them."""
        path = find_session(reference)
        flag_model = self.settings.model if "model" in self._flags else None
        # An older session in the sessions directory must not switch provider implicitly.
        is_external = path.resolve().parent != sessions_folder().resolve()
        fallback = (is_external and self._find_explicit_settings()) or self._merge_settings_without_models()
        session = Session.open(path, fallback, known_models=self._list_known_models(), models=models, attended=attended)
        turn = session.state.turn
        restored = session.settings if turn and turn.settings else self.settings
        changes = {key: value for key, value in self._flags.items() if key not in ("model", "api_base")}
        if flag_model:
            keeps_url = flag_model.id == restored.model.id and not flag_model.api_base
            changes |= {"model": restored.model if keeps_url else flag_model, "roles": {}, "tiers": {}}
            session.rejected_models = []
        elif url := self._flags.get("api_base"):
            model = restored.model
            if turn and turn.settings and turn.settings.model in session.rejected_models:
                session.rejected_models = []
                # Another provider's client might ignore the URL.
                is_compatible = turn.settings.model.id.startswith("openai/")
                model = ModelSpec(id=turn.settings.model.id) if is_compatible else self.settings.model
            with prefix_errors("--api-base", InvalidFlagError):
                changes["model"] = self._bind_url(model, url)
        session.settings = restored.model_copy(update=changes)
        return session

    def _find_explicit_settings(self) -> Settings | None:
        """Return None if the user chose no model, or if `--api-base` applies only to a session's model."""
        with suppress(CdsError):
            return self.settings if self.has_explicit_model else None
        return None

    def _get_table(self, name: str) -> dict[Any, ModelSpec]:
        return dict(self._file.get(name, {}))

    def _merge_settings_without_models(self) -> Settings:
        merged = {key: value for layer in self._layers for key, value in layer.values.items()}
        keys = Settings.model_fields.keys() - set(_MODEL_KEYS)
        return Settings().model_copy(update={key: merged[key] for key in keys & merged.keys()})

    def _resolve_main_model(self) -> ModelSpec:
        """Return the highest layer's model, with the URL from that layer or a higher one."""
        level = max((index for index, layer in enumerate(self._layers) if "model" in layer.values), default=0)
        configured = self._layers[level].values.get("model", ModelSpec())
        for layer in reversed(self._layers[level:]):
            if url := layer.values.get("api_base"):
                with prefix_errors(layer.url_source, layer.error):
                    return self._bind_url(self._expand_name(configured), url)
        return (
            self._expand_name(configured) if configured.model_fields_set - {"id"} else self.resolve_model(configured.id)
        )

    def _find_unassigned_url(self, spec: ModelSpec) -> str | None:
        """Return the `api_base` of a layer that sets no model, if it applies to `spec`."""
        url, has_owner = None, False
        is_compatible = spec.id.startswith("openai/") or "/" not in spec.id
        for layer in self._layers:
            has_owner = has_owner or "model" in layer.values
            if "model" not in layer.values and (is_compatible or not has_owner):
                url = layer.values.get("api_base", url)
        return None if is_embedded(spec) else url

    def _expand_name(self, spec: ModelSpec) -> ModelSpec:
        """If `spec.id` is a key of `[models]`, return that model with the fields set in `spec` applied."""
        named = self.named_models.get(spec.id)
        if not named:
            return normalize_model_id(spec)
        named = self._bind_url(named, spec.api_base) if spec.api_base else named
        return named.model_copy(update={key: getattr(spec, key) for key in spec.model_fields_set - {"id"}})

    def _resolve_role_model(self, spec: ModelSpec, model: ModelSpec) -> ModelSpec:
        return model if spec == ModelSpec(id=model.id) else self._expand_name(spec)

    def _bind_url(self, spec: ModelSpec, url: str) -> ModelSpec:
        """Return `spec` with `api_base=url` and the `key_variable` that is configured for `url`."""
        if spec.api_base == url and "key_variable" in spec.model_fields_set:
            return normalize_model_id(spec)
        tables = (self.named_models, self._get_table("roles"), self._get_table("tiers"))
        configured = (self._file.get("model", ModelSpec()), *(other for table in tables for other in table.values()))
        fallback = ModelSpec() if spec.api_base else spec
        owner = next((other for other in configured if other.api_base == url), fallback)
        return normalize_model_id(spec.model_copy(update={"api_base": url, "key_variable": owner.key_variable}))

    def _list_layer_models(self) -> list[ModelSpec]:
        """Return each layer's model that sets more than `id`, with that layer's URL, lowest layer first."""
        specs = []
        for values in (layer.values for layer in self._layers if "model" in layer.values):
            spec, url = self._expand_name(values["model"]), values.get("api_base")
            specs.append(self._bind_url(spec, url) if url and not is_embedded(spec) else spec)
        return [spec for spec in specs if spec != ModelSpec(id=spec.id)]

    def _list_known_models(self) -> list[ModelSpec]:
        """Return every model and URL that the user configured. Only these may receive an API key."""
        role_models = [
            self._expand_name(spec) for table in ("roles", "tiers") for spec in self._get_table(table).values()
        ]
        # A URL that comes with a model permits only that model: the server's others may cost more.
        urls = [
            layer.values["api_base"]
            for layer in self._layers
            if layer.values.keys() & {"api_base", "model"} == {"api_base"}
        ]
        servers = [self._bind_url(ModelSpec(id="openai/"), url) for url in urls]
        main = [settings.model] if (settings := self._find_explicit_settings()) else []
        return [*reversed(self._list_layer_models()), *main, *self.named_models.values(), *role_models, *servers]


def is_embedded(spec: ModelSpec) -> bool:
    return spec.id.partition("/")[0] == "local"


def normalize_model_id(spec: ModelSpec) -> ModelSpec:
    """With `api_base` set, prefix an id that has no provider with `openai/`."""
    if not spec.api_base:
        return spec
    if is_embedded(spec):
        raise CdsError(
            f"The model '{spec.id}' is embedded and takes no api_base. Name the server's model, as in openai/NAME."
        )
    return spec if "/" in spec.id else spec.model_copy(update={"id": f"openai/{spec.id}"})


@contextmanager
def prefix_errors(source: str, error_type: type[CdsError] = CdsError) -> Iterator[None]:
    try:
        yield
    except CdsError as error:
        raise error_type(f"{source}: {error}") from None
