"""Read and update config.toml, and parse the UI preferences. The screen imports this before its first paint."""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy import tomlkit

from cds_engine import CdsError, config_folder
lazy from cds_engine import write_atomically

MAX_CONFIG_BYTES = 2**20


@dataclass(frozen=True)
class Preferences:
    theme: str = "dark"
    keys: dict[str, str] = field(default_factory=dict)
    """Key bindings, by action name."""
    bell: bool = True


def get_config_path() -> Path:
    return config_folder() / "config.toml"


def read_config() -> dict[str, Any]:
    """Return the unvalidated content of config.toml, or an empty table if the file is absent."""
    try:
        return tomllib.loads(_read_config_text())
    except tomllib.TOMLDecodeError as error:
        raise CdsError(f"{get_config_path()} is not valid TOML: {error}.") from None
    except RecursionError:
        raise CdsError(f"{get_config_path()} is nested too deeply.") from None


def load_preferences() -> Preferences:
    return parse_preferences(read_config())


def parse_preferences(table: dict[str, Any]) -> Preferences:
    theme = os.environ.get("CDS_THEME", "").strip() or table.get("theme", Preferences.theme)
    keys, bell = table.get("keys", {}), table.get("bell", Preferences.bell)
    if not isinstance(theme, str):
        raise CdsError(f"""{get_config_path()}: 'theme' should be a name, such as "light".""")
    if not isinstance(bell, bool):
        raise CdsError(f"{get_config_path()}: 'bell' should be true or false.")
    if not isinstance(keys, dict):
        raise CdsError(f"{get_config_path()}: 'keys' should be a table.")
    for action, key in keys.items():
        if not isinstance(key, str) or not key.strip():
            raise CdsError(f"""{get_config_path()}: 'keys.{action}' should be a key, such as "ctrl+b".""")
    return Preferences(theme, keys, bell)


def update_config(**values: str) -> None:
    """Set top-level keys in config.toml, keeping its comments. A table is never replaced."""
    saved = read_config()
    document = tomlkit.parse(_read_config_text())
    for key, value in values.items():
        if isinstance(saved.get(key), dict):
            raise CdsError(f"{get_config_path()} has a [{key}] table, which was left unchanged.")
        document[key] = value

    path = get_config_path().resolve()  # Preserve a symlink by writing to its target.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, tomlkit.dumps(document))
    except OSError as error:
        raise CdsError(f"Cannot write {path}: {error.strerror}.") from error


def _read_config_text() -> str:
    path = get_config_path()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise CdsError(f"{path} is larger than the limit of {MAX_CONFIG_BYTES // 2**20} MB.")
        return content.decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise CdsError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise CdsError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
