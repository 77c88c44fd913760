"""Read and validate the settings. A flag overrides a CDS_* variable, which overrides config.toml."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pydantic import create_model

from cds_engine import (
    CdsError,
    ModelSpec,
    Options,
    Settings,
    method_names,
    nearest,
    validate_method_options,
    validate_prompt_overrides,
    validated,
)
from cds_tui.config.preferences import Preferences, get_config_path, parse_preferences, read_config
from cds_tui.config.resolver import Config, InvalidFlagError, Layer, normalize_model_id, prefix_errors

_TABLE_KEYS = ("roles", "tiers", "loop", "method_options")
VARIABLES = {f"CDS_{key.upper()}": key for key in (*Settings.model_fields, "api_base") if key not in _TABLE_KEYS}
_LIMIT_KEYS = ("max_cost", "max_tokens", "max_seconds")

_FIELDS: dict[str, Any] = {
    **{key: (field.annotation, field) for key, field in Settings.model_fields.items()},
    "api_base": (str | None, None),
    "models": (dict[str, ModelSpec], {}),
    **{field.name: (Any, None) for field in fields(Preferences)},  # Checked as preferences.
}
_ConfigSchema = create_model("_ConfigSchema", __base__=Options, **_FIELDS)
"""The schema of config.toml."""


def load_config(flags: Mapping[str, object] = {}) -> Config:
    """`flags` maps setting keys to values. None means unset, and "none" removes a limit."""
    table = read_config()
    parse_preferences(table)
    with prefix_errors(str(get_config_path())):
        file = _validate_layer(table)
    validate_prompt_overrides()

    variables: dict[str, Any] = {}
    for name, key in VARIABLES.items():
        if value := os.environ.get(name, "").strip():
            with prefix_errors(name):
                variables |= _validate_layer({key: value}, parse_strings=True)

    flag_values: dict[str, Any] = {}
    for key, flag in flags.items():
        if flag is not None:
            with prefix_errors(f"--{key.replace('_', '-')}", InvalidFlagError):
                flag_values |= _validate_layer({key: flag}, parse_strings=True)

    return Config(
        Layer(file, str(get_config_path())),
        Layer(variables, "CDS_API_BASE"),
        Layer(flag_values, "--api-base", InvalidFlagError),
    )


def _validate_layer(table: Mapping[str, Any], *, parse_strings: bool = False) -> dict[str, Any]:
    values = {
        key: None if key in _LIMIT_KEYS and str(value).lower() == "none" else value for key, value in table.items()
    }
    if isinstance(named := values.get("models"), dict):
        values["models"] = {
            name: {"id": name, **spec} if isinstance(spec, dict) else spec for name, spec in named.items()
        }
    configured: Any = validated(_ConfigSchema, values, parse_strings=parse_strings)
    validated_values = {key: getattr(configured, key) for key in values}
    if configured.api_base is not None:
        validated_values["api_base"] = validated(ModelSpec, {"api_base": configured.api_base}).api_base

    if "method" in values and configured.method not in method_names():
        raise CdsError(f"There is no method '{configured.method}'. {nearest(configured.method, method_names())}")
    validate_method_options(configured.method_options)
    for table_name in ("models", "roles", "tiers"):
        for name, spec in getattr(configured, table_name).items():
            with prefix_errors(f"'{table_name}.{name}'"):
                _validate_model(spec)
    with prefix_errors("'model'"):
        _validate_model(configured.model)
    if configured.models:
        validated_values["models"] = {name: normalize_model_id(spec) for name, spec in configured.models.items()}
    return validated_values


def _validate_model(spec: ModelSpec) -> None:
    normalize_model_id(spec)
    if not spec.id.strip():
        raise CdsError("The model's name is empty.")
    if spec.key_variable and not spec.key_variable.isidentifier():
        raise CdsError("'key_variable' should be the name of a variable, and not the key itself.")
