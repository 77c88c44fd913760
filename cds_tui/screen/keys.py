"""Key bindings. An action is named after the slash command that it submits, except for `SCREEN_ACTIONS`."""

import re
from collections.abc import Mapping

from textual.binding import Binding
from textual.keys import Keys

from cds_engine import CdsError
from cds_tui.chat import slash
from cds_tui.config.preferences import get_config_path
lazy from cds_engine import nearest

SCREEN_ACTIONS = {
    "palette": "Search every command",
    "fold": "Unfold or fold every round",
    "zoom": "Hide or show the side panes",
}
DEFAULT_KEYS = {
    "pause": "escape",
    "targets": "ctrl+t",
    "answer": "ctrl+g",
    "stop": "ctrl+c",
    "resume": "ctrl+r",
    "fold": "ctrl+f",
    "model": "ctrl+l",
    "sessions": "ctrl+o",
    "new": "ctrl+n",
    "palette": "ctrl+p",
    "help": "f1",
    "plot": "f2",
    "copy": "f3",
    "editor": "f4",
    "evidence": "f5",
    "zoom": "f6",
    "quit": "ctrl+q",
}
FIXED_KEYS = {
    "enter": "Send",
    "^j": "Add a line",
    "↑ ↓": "Earlier messages; move in a list",
    "tab": "Complete; otherwise go to the rounds (↑ ↓ move, enter folds) and the side panes",
    "pgup pgdn": "Scroll the reasoning; at its end it follows again",
}
ACTIONS = [*SCREEN_ACTIONS, *(name for name, command in slash.COMMANDS.items() if not command.needs_argument)]
# An unbound action needs a placeholder binding, because a keymap can only override existing ones.
BINDINGS = [Binding(DEFAULT_KEYS.get(name, f"no-{name}"), f"key('{name}')", id=name, priority=True) for name in ACTIONS]

_CHORD = re.compile(r"(?:(?:ctrl|alt|shift|super)\+)*(?:ctrl|alt|super)\+(?:shift\+)?\w+")
_RESERVED_KEYS = (
    "enter",
    "tab",
    "space",
    "backspace",
    "up",
    "down",
    "left",
    "right",
    "ctrl+h",
    "ctrl+i",
    "ctrl+j",
    "ctrl+m",
)


def resolve_keys(configured_keys: Mapping[str, str]) -> dict[str, str]:
    """Merge `configured_keys` over `DEFAULT_KEYS`. A default key that the user has reassigned is dropped."""
    overrides: dict[str, str] = {}
    for action, text in configured_keys.items():
        key = "+".join(part.strip() for part in text.lower().split("+"))
        key = "escape" if key == "esc" else key
        location = f"{get_config_path()}: 'keys.{action}'"
        if action not in ACTIONS:
            raise CdsError(f"{location} is not a valid action. {nearest(action, ACTIONS)}")
        if key in _RESERVED_KEYS or not (_CHORD.fullmatch(key) or key in {known.value for known in Keys}):
            raise CdsError(f"""{location} cannot be '{text}'. Use a non-printing key, such as "ctrl+b" or "f8".""")
        if conflicting_action := next((other for other, bound_key in overrides.items() if bound_key == key), None):
            raise CdsError(f"{location} has the same key as 'keys.{conflicting_action}'.")
        overrides[action] = key
    return {action: key for action, key in DEFAULT_KEYS.items() if key not in overrides.values()} | overrides


def build_keymap(keys: Mapping[str, str]) -> dict[str, str]:
    return {action: keys.get(action, f"no-{action}") for action in ACTIONS}


def format_key(keys: Mapping[str, str], action: str) -> str:
    """`^t`, `esc`, or the slash command of an action that has no key."""
    return keys.get(action, f"/{action}").replace("ctrl+", "^").replace("escape", "esc")


def get_action_summary(action: str) -> str:
    return SCREEN_ACTIONS.get(action) or slash.COMMANDS[action].summary
