"""Diagnose the installation. Each finding that is not `ok` suggests a fix."""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from textual.theme import BUILTIN_THEMES

from cds_engine import (
    CdsError,
    End,
    Message,
    ModelPool,
    ModelSpec,
    Request,
    check_sandbox,
    config_folder,
    default_model,
    key_in,
    models_folder,
    nearest,
    sessions_folder,
    source_of,
)
from cds_tui.config import VARIABLES, InvalidFlagError, is_embedded, load_config
from cds_tui.config.preferences import get_config_path, load_preferences
from cds_tui.config.themes import load_themes
from cds_tui.views.formatting import format_duration, format_model

CALL_TIMEOUT = 120
MIN_SESSION_FREE_BYTES = 50 * 10**6
MIN_DOWNLOAD_FREE_BYTES = 5 * 10**9
"""Enough for the default model, or for its fallback and that one's converted copy."""

_KNOWN_VARIABLES = (*VARIABLES, "CDS_HOME", "CDS_API_KEY", "CDS_THEME")
# For each extra, the feature that needs it and its modules.
_EXTRAS = {
    "bench": ("`cds bench`", ("math_verify",)),
    "data": ("Data analysis", ("pandas", "scipy", "openpyxl")),
    "serve": ("`cds serve`", ("starlette", "uvicorn")),
}


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAULT"]
    """A `note` is a nonfatal problem."""
    topic: str
    text: str


def run_diagnostics(
    flags: Mapping[str, object], check_keys: Callable[[Mapping[str, str]], object]
) -> Iterator[Finding]:
    """Yield a finding for each check. `check_keys` validates the key bindings and raises CdsError."""
    try:
        settings = load_config(flags).settings
        check_keys(load_preferences().keys)
    except InvalidFlagError:
        raise
    except CdsError as error:
        settings = None
        yield Finding("FAULT", "settings", f"{error} No model is tested until that is fixed.")
    else:
        path = get_config_path()
        yield Finding("ok", "settings", str(path) if path.exists() else f"The defaults, as there is no {path}")
        yield from _check_themes()
    yield from _check_variable_names()

    yield _check_directory("settings", config_folder(), 0, is_required=False)
    yield _check_directory("sessions", sessions_folder(), MIN_SESSION_FREE_BYTES, is_required=True)
    if settings:
        if any(map(_needs_download, settings.models)):
            yield _check_directory("models", models_folder(), MIN_DOWNLOAD_FREE_BYTES, is_required=True)
        for spec in dict.fromkeys(settings.models):
            yield _check_model(spec, min(settings.timeout, CALL_TIMEOUT))

    try:
        asyncio.run(check_sandbox())
        yield Finding("ok", "sandbox", "CPython passed the sandbox self-test")
    except CdsError as error:
        yield Finding("note", "sandbox", f"{error} Code will run in Monty, a subset of Python.")
    for extra, (feature, modules) in _EXTRAS.items():
        if all(map(find_spec, modules)):
            yield Finding("ok", "extra", f"{feature} has its libraries")
        else:
            yield Finding("note", "extra", f"{feature} needs more: install cds again with the extra [{extra}].")


def _check_themes() -> Iterator[Finding]:
    themes, failures = load_themes()
    for failure in failures:
        yield Finding("note", "themes", f"{failure}. Fix or remove that file in {config_folder() / 'themes'}.")
    theme_name = load_preferences().theme
    if theme_name in themes or theme_name in BUILTIN_THEMES:
        yield Finding("ok", "themes", f"The theme is {theme_name}")
    else:
        yield Finding("note", "themes", f"There is no theme '{theme_name}'. {nearest(theme_name, themes)}")


def _check_variable_names() -> Iterator[Finding]:
    # Other programs use the CDS_ prefix too, so only a close match is reported.
    for name in os.environ:
        is_unknown = name.startswith("CDS_") and name not in _KNOWN_VARIABLES
        if is_unknown and (close_matches := get_close_matches(name, _KNOWN_VARIABLES, n=1, cutoff=0.85)):
            yield Finding("note", "settings", f"The variable {name} is not a setting. Did you mean {close_matches[0]}?")


def _check_directory(contents: str, directory: Path, required_bytes: int, *, is_required: bool) -> Finding:
    verdict: Literal["FAULT", "note"] = "FAULT" if is_required else "note"
    existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=existing):
            free_bytes = shutil.disk_usage(existing).free
    except OSError as error:
        cause = f"Cannot write {contents} to {directory}: {error.strerror}."
        return Finding(verdict, "storage", f"{cause} Fix {existing}, or set CDS_HOME to another directory.")
    if free_bytes < required_bytes:
        cause = f"{directory} has {free_bytes / 10**9:.2f} GB free, and {contents} need {required_bytes / 10**9:g} GB."
        return Finding(verdict, "storage", f"{cause} Free disk space, or set CDS_HOME to another directory.")
    return Finding("ok", "storage", f"{directory} is writable for {contents}, with {free_bytes / 10**9:.1f} GB free")


def _needs_download(spec: ModelSpec) -> bool:
    try:
        source = source_of(spec.id) if is_embedded(spec) else None
    except CdsError:  # `_check_model` reports the error.
        return False
    return not (source is None or isinstance(source, Path) or source.find_local_file())


def _check_model(spec: ModelSpec, timeout: float) -> Finding:
    name = format_model(spec)
    if _needs_download(spec):
        size = f" ({default_model().download})" if spec.id == "local" else ""
        return Finding("note", "model", f"{name} was not tested: the first question will download it{size}.")
    api_key_note = ""
    if spec.api_base:
        api_key = key_in(spec.key_variable)
        api_key_note = f" Sent the API key in {spec.key_variable}." if api_key else " Sent no API key."
    started = time.monotonic()
    try:
        asyncio.run(_send_test_request(spec, timeout))
    except CdsError as error:
        return Finding("FAULT", "model", f"{name}: {str(error).rstrip('.')}.{api_key_note}")
    except TimeoutError:
        return Finding("FAULT", "model", f"{name} timed out after {timeout:g} s. Check its server, or retry later.")
    return Finding("ok", "model", f"{name} replied in {format_duration(time.monotonic() - started)}.{api_key_note}")


async def _send_test_request(spec: ModelSpec, timeout: float) -> None:
    request = Request([Message("user", "Reply with the one word OK.")], max_tokens=16, reasoning="none")
    async with ModelPool() as models, asyncio.timeout(timeout):
        model = models.get(spec)
        await model.prepare(lambda loading: None)
        async with aclosing(model.stream(request)) as stream:
            pieces = [piece async for piece in stream]
    if not pieces or not isinstance(pieces[-1], End):
        raise CdsError("The stream ended before the reply was complete. Check the server's log")
