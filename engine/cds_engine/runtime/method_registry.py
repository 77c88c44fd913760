"""The method registry. Each module of `cds_engine.methods` is a method, unless it starts with `_`.

The module is the whole declaration: it defines `run`, and optionally `OPTIONS`, `warm`, `LABELS_EVIDENCE` and
`USES_TOOLS`. It is imported when the method is first used.
"""

import pkgutil
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from cds_engine.core.record import Options
from cds_engine.core.settings import Settings
from cds_engine.core.validation import nearest, validated
from cds_engine.core.values import Outcome
from cds_engine.errors import CdsError
from cds_engine.models.base import Model
from cds_engine.runtime.context import Context

_PACKAGE = "cds_engine.methods"

type Method = Callable[[Context], Coroutine[Any, Any, Outcome]]


@dataclass(frozen=True)
class MethodSpec:
    run: Method
    options: type[Options] | None = None
    """The schema of the method's table in `method_options`."""
    warm: Callable[[Settings, Model], Awaitable[None]] | None = None
    """Sends the prefix that the method's calls share, to fill the model's prompt cache."""
    labels_evidence: bool = False
    """Whether the method's outcomes have an evidence label."""
    uses_tools: bool = False
    """The default of `Settings.tools`."""


@cache
def _list_module_names() -> tuple[str, ...]:
    return tuple(module.name for module in pkgutil.iter_modules(import_module(_PACKAGE).__path__))


def method_names() -> list[str]:
    return [name.replace("_", "-") for name in _list_module_names() if not name.startswith("_")]


def load_method(name: str) -> Method:
    return load_method_spec(name).run


def load_method_spec(name: str, custom_methods: Mapping[str, Method] = frozendict()) -> MethodSpec:
    """A custom method with a built-in name replaces only its `run`, so that it can wrap the built-in one."""
    if run := custom_methods.get(name):
        return replace(load_method_spec(name), run=run) if name in method_names() else MethodSpec(run)
    if name not in method_names():
        raise CdsError(f"There is no method '{name}'. {nearest(name, method_names())}")
    declared = vars(import_module(f"{_PACKAGE}.{name.replace('-', '_')}"))
    return MethodSpec(
        declared["run"],
        declared.get("OPTIONS"),
        declared.get("warm"),
        declared.get("LABELS_EVIDENCE", False),
        declared.get("USES_TOOLS", False),
    )


def validate_method_options(tables: Mapping[str, Mapping[str, Any]], custom_names: Collection[str] = ()) -> None:
    """Raise CdsError for the first unknown method, unknown key or invalid value in `method_options`."""
    for name, table in tables.items():
        if name in custom_names and name not in method_names():
            continue  # Its schema is first known in `Context.options`.
        schema = load_method_spec(name).options or Options
        try:
            validated(schema, table, within=("method_options", name))
        except CdsError:
            if key := next((key for key in table if key in Settings.model_fields.keys() - schema.model_fields), None):
                raise CdsError(
                    f"There is no setting 'method_options.{name}.{key}'. '{key}' is a top-level setting; "
                    "in TOML it must precede the first [table]."
                ) from None
            raise


def remove_invalid_options(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return a session's stored `method_options` without the keys that the built-in methods no longer accept."""
    valid_tables = {name: dict(table) for name, table in tables.items()}
    for name in valid_tables.keys() & method_names():
        try:
            (load_method_spec(name).options or Options).model_validate(tables[name])
        except ValidationError as error:
            invalid_keys = {key for details in error.errors() for key in details["loc"][:1]}
            valid_tables[name] = {key: value for key, value in tables[name].items() if key not in invalid_keys}
    return valid_tables
