"""Recognise the runs that this installation started, and restrict what any other session file can configure.

Each `run_started` event leaves a digest in the data directory, which no session file can write. The digest covers the
event's timestamp and settings, so a copy or a fork has the same provenance as its source and an edited event has none.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress

from cds_engine.core.directories import data_folder
from cds_engine.core.events import Event, RunStarted
from cds_engine.core.model_spec import DEFAULT_KEY_VARIABLE, ModelSpec
from cds_engine.core.settings import Settings
from cds_engine.errors import CdsError
from cds_engine.models.pool import ModelPool
from cds_engine.runtime.method_registry import remove_invalid_options

_DIGEST_FILE_NAME = "run-digests"
_INHERITED_FROM_ANY_RUN = ("method", "verify", "tools", "seed")
_INHERITED_FROM_OWN_RUN = ("loop", "max_rounds", "reasoning", "instructions")


def register_run(event: Event) -> None:
    """Record a `RunStarted` event as this installation's. If the write fails, the run counts as foreign."""
    if isinstance(event, RunStarted):
        with suppress(OSError):
            data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            path = data_folder() / _DIGEST_FILE_NAME
            with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(_compute_digest(event) + b"\n")


def is_own_run(event: RunStarted) -> bool:
    try:
        return _compute_digest(event) in (data_folder() / _DIGEST_FILE_NAME).read_bytes()
    except OSError:
        return False


def restore_settings(
    settings: Settings, run: RunStarted, known_models: Sequence[ModelSpec], pool: ModelPool
) -> tuple[Settings, list[ModelSpec]]:
    """Return the settings to continue `run` with, and the models of `run` that were rejected.

    Limits, API keys and prices always come from `settings` and `known_models`. So do the instructions, the options and
    the set of usable models, unless this installation started `run`. A known model whose id is only a provider prefix,
    such as `openai/`, permits every model of that provider at its URL.
    """
    saved, is_own = run.settings, is_own_run(run)
    has_model = "model" in settings.model_fields_set
    named = [*(settings.models if has_model else settings.models[1:]), *known_models]
    rejected: list[ModelSpec] = []

    def resolve_model(spec: ModelSpec) -> ModelSpec | None:
        same_url = [model for model in named if model.api_base == spec.api_base]
        if exact := next((model for model in same_url if model.id == spec.id), None):
            return exact
        key_variable = same_url[0].key_variable if same_url else None
        if is_own:
            key_variable = key_variable if spec.api_base else DEFAULT_KEY_VARIABLE
            return spec.model_copy(update={"key_variable": key_variable, "prices": None})
        if spec.api_base and any(model.id.endswith("/") and spec.id.startswith(model.id) for model in same_url):
            return ModelSpec(id=spec.id, api_base=spec.api_base, key_variable=key_variable)
        if pool.has_custom_model(spec.id) or _is_installed_default_model(spec, pool):
            return ModelSpec(id=spec.id)
        rejected.append(spec)
        return None

    changes: dict[str, object] = {"max_rounds": min(settings.max_rounds, saved.max_rounds)}
    for name in _INHERITED_FROM_ANY_RUN + (_INHERITED_FROM_OWN_RUN if is_own else ()):
        changes[name] = getattr(saved, name)
    if is_own:
        changes["method_options"] = remove_invalid_options(saved.method_options)
    if model := resolve_model(saved.model):
        changes["model"] = model
        changes["roles"] = {role: kept for role, spec in saved.roles.items() if (kept := resolve_model(spec))}
        changes["tiers"] = {tier: kept for tier, spec in saved.tiers.items() if (kept := resolve_model(spec))}
    return settings.model_copy(update=changes), list(dict.fromkeys(rejected))


def format_model_flags(spec: ModelSpec) -> str:
    return shlex.join(["--model", spec.id, *(["--api-base", spec.api_base] if spec.api_base else [])])


def _is_installed_default_model(spec: ModelSpec, pool: ModelPool) -> bool:
    """Running the downloaded default model contacts no URL and costs nothing."""
    with suppress(CdsError):
        return spec.id == ModelSpec().id and not pool.get(ModelSpec()).needs_download
    return False


def _compute_digest(event: RunStarted) -> bytes:
    # The fields are listed, so that adding a setting does not invalidate the recorded digests.
    settings = event.settings
    models = [(model.id, model.api_base) for model in settings.models]
    content = json.dumps([event.at, models, settings.method, settings.instructions])
    return hashlib.sha256(content.encode()).hexdigest()[:32].encode()
