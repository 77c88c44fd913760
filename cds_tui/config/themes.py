"""Load colour themes: the packaged ones, then the user's. A theme is named after its file."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

from textual.color import Color, ColorParseError
from textual.theme import Theme

from cds_engine import config_folder
from cds_tui.text.escaping import fit_line

DEFAULT_THEME = "dark"
# For `App.get_theme_variable_defaults`, so that themes without these still work.
VARIABLE_DEFAULTS = {"demand": "#4a86d0", "risk": "#c8702a"}
MAX_THEME_BYTES = 64_000

_ACCENTS = ("primary", "secondary", "accent", "success", "warning", "error")
_COLOURS = (*_ACCENTS, "foreground", "background", "surface", "panel", "boost")


class Themes(NamedTuple):
    themes: dict[str, Theme]
    failures: list[str]  # one line for each skipped file, with the reason


def load_themes() -> Themes:
    loaded = Themes({}, [])
    for directory in (files("cds_tui.themes"), config_folder() / "themes"):
        try:
            entries = sorted(directory.iterdir(), key=lambda entry: entry.name)
        except FileNotFoundError:
            continue
        except OSError as error:
            loaded.failures.append(fit_line(f"Cannot read the themes in {directory}: {error.strerror}", 300))
            continue
        for file in entries:
            if file.name.lower().endswith(".toml") and not file.name.startswith("."):
                try:
                    theme = _read_theme(file)
                    loaded.themes[theme.name] = theme
                except (OSError, ValueError, RecursionError) as error:
                    loaded.failures.append(fit_line(f"Skipped the theme {file.name}: {error}", 300))
    return loaded


def _read_theme(file: Traversable) -> Theme:
    with file.open("rb") as stream:
        content = stream.read(MAX_THEME_BYTES + 1)
    if len(content) > MAX_THEME_BYTES:
        raise ValueError(f"it is over {MAX_THEME_BYTES:,} bytes")
    table = tomllib.loads(content.decode("utf-8-sig"))
    dark, variables = table.pop("dark", True), table.pop("variables", {})
    if not isinstance(dark, bool):
        raise ValueError("dark must be true or false")
    if not isinstance(variables, dict):
        raise ValueError("variables must be a table")
    if unknown := sorted(table.keys() - set(_COLOURS)):
        raise ValueError(f"unknown key {unknown[0]}; the keys are dark, {', '.join(_COLOURS)} and variables")
    if "primary" not in table:
        raise ValueError("primary is missing")
    colours: dict[str, Any] = {key: _parse_colour(key, value) for key, value in table.items()}
    theme = Theme(fit_line(file.name[: -len(".toml")], 60), dark=dark, **colours)
    for key, value in variables.items():
        # A colour in a variable that Textual parses as a text style would crash the app.
        if key not in _list_variable_names() or key.endswith("-style"):
            raise ValueError(f"{key} is not a colour variable")
        theme.variables[key] = _parse_colour(key, value)
    theme.variables = VARIABLE_DEFAULTS | theme.variables
    return theme


@cache
def _list_variable_names() -> set[str]:
    return Theme("", primary="#000000").to_color_system().generate().keys() | VARIABLE_DEFAULTS.keys()


def _parse_colour(key: str, value: object) -> str:
    """Colours are rewritten as hex, since `Color.parse` accepts forms that style sheets do not."""
    try:
        if isinstance(value, str) and re.fullmatch(r"#[0-9A-F]{6,8}", colour := Color.parse(value).hex):
            return colour
    except ColorParseError, ValueError:
        pass
    raise ValueError(f'{key} = {value!r} is not a colour such as "#8ab4f0"')
