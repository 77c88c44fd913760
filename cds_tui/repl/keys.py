"""The REPL's key bindings: those of the screen, except the keys that line editing uses."""

from collections.abc import Mapping

from prompt_toolkit.keys import ALL_KEYS

from cds_tui.chat import slash

DEFAULT_KEYS = {
    "pause": "escape",
    "answer": "ctrl+g",
    "targets": "ctrl+t",
    "sessions": "ctrl+o",
    "help": "f1",
    "plot": "f2",
    "copy": "f3",
    "editor": "f4",
    "evidence": "f5",
    "quit": "ctrl+q",
}
FIXED_KEYS = {
    "enter": "Send, or approve an action",
    "ctrl+j": "Add a line",
    "tab": "Complete a command or an @path",
    "up, down": "Earlier messages; ctrl+r searches them",
    "ctrl+c": "Stop the run, or clear the line",
    "ctrl+d": "Leave",
}


def to_toolkit_key(key: str) -> str:
    return key.replace("ctrl+", "c-").replace("shift+", "s-")


def resolve_keys(configured_keys: Mapping[str, str]) -> dict[str, str]:
    """Merge `configured_keys` over `DEFAULT_KEYS`, ignoring actions and keys that only the screen supports."""
    overrides = {}
    for action, text in configured_keys.items():
        key = "".join(text.lower().split())
        key = "escape" if key == "esc" else key
        if action in slash.COMMANDS and key not in FIXED_KEYS and to_toolkit_key(key) in ALL_KEYS:
            overrides[action] = key
    return {action: key for action, key in DEFAULT_KEYS.items() if key not in overrides.values()} | overrides


def format_keys_help(keys: Mapping[str, str]) -> str:
    summaries = FIXED_KEYS | {key: slash.COMMANDS[action].summary for action, key in keys.items()}
    if "pause" in keys:
        summaries[keys["pause"]] = "Pause or resume"
    return "\n".join(["Keys", *(f"  {key:<9} {summary}" for key, summary in summaries.items())])
