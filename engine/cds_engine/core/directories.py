"""The config, data and cache directories. `CDS_HOME` overrides all of them. No function here creates a directory."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs


def _resolve_directory(platform_default: Callable[[str], Path]) -> Path:
    home = os.environ.get("CDS_HOME")
    return Path(home).expanduser() if home else platform_default("cds")


def config_folder() -> Path:
    """Return the directory that contains `config.toml` and the user's `prompts/` and `themes/`."""
    return _resolve_directory(platformdirs.user_config_path)


def data_folder() -> Path:
    return _resolve_directory(platformdirs.user_data_path)


def sessions_folder() -> Path:
    return data_folder() / "sessions"


def models_folder() -> Path:
    return _resolve_directory(platformdirs.user_cache_path) / "models"
