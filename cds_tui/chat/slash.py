"""Parse and complete an input line. Importing this does not load the engine."""

import os
import re
from collections.abc import Callable
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cds_engine import CdsError
from cds_tui.chat.commands import COMMANDS as COMMANDS
from cds_tui.chat.commands import GROUPS as GROUPS
from cds_tui.chat.commands.base import Choices, Command

MAX_COMPLETIONS = 200
_LINE = re.compile(r"/([A-Za-z]+)(?:\s+(.*))?", re.DOTALL)
_OPEN_MENTION = re.compile(r"""(?<!\S)@("[^"\n]*|[^\s"]*)\Z""")


class Completion(NamedTuple):
    start: int
    text: str
    """Replaces everything from `start` to the cursor."""
    note: str = ""


def parse_command(line: str) -> tuple[Command, str] | None:
    """The command and its argument, or None for a message. Raises CdsError for a malformed command.

    A line is a message if it starts with a space or with a path, such as /usr/bin or /tmp.
    """
    if line.rstrip() == "/":
        return COMMANDS["help"], ""
    match = _LINE.fullmatch(line)
    if not match:
        return None
    name, argument = match[1].lower(), (match[2] or "").strip()
    command = COMMANDS.get(name)
    if command is None:
        if os.path.lexists(f"/{match[1]}"):
            return None
        raise CdsError(
            f"There is no command /{name}. {_suggest_command(name)} To send this as text, start with a space."
        )
    if command.needs_argument and not argument:
        raise CdsError(f"Write it as {command.usage}.")
    if argument and not command.argument:
        raise CdsError(f"/{name} takes no argument; got {argument[:40]!r}.")
    return command, argument


def complete_line(line: str, list_choices: Callable[[Command], Choices] = lambda _: ()) -> list[Completion]:
    """Return the completions of `line`, the text before the cursor: a command, its argument, or an @path."""
    if re.fullmatch(r"/[A-Za-z]*", line):
        commands = (command for name, command in COMMANDS.items() if name.startswith(line[1:].lower()))
        return [Completion(0, f"/{c.name}{' ' if c.argument else ''}", c.summary) for c in commands]
    if mention := _OPEN_MENTION.search(line):
        paths = _complete_path(mention[1].removeprefix('"'))
        return [Completion(mention.start(1), _quote_path(path)) for path in paths]
    match = _LINE.fullmatch(line)
    if not match or match[1].lower() not in COMMANDS:
        return []
    command, start, typed = COMMANDS[match[1].lower()], match.start(2), match[2].casefold()
    if command.takes_path:
        return [Completion(start, path) for path in _complete_path(match[2])]
    choices = list(list_choices(command))
    matches = [(text, note) for text, note in choices if text.casefold().startswith(typed)]
    matches = matches or [(text, note) for text, note in choices if typed in f"{text} {note}".casefold()]
    return [Completion(start, text, note) for text, note in matches[:MAX_COMPLETIONS]]


def render_help() -> str:
    """Every command, by group, in aligned columns."""
    width = max(len(command.usage) for command in COMMANDS.values())
    return "\n".join(
        "\n".join([title, *(f"  {command.usage:<{width}}  {command.summary}" for command in group)])
        for title, group in GROUPS.items()
    )


def _suggest_command(name: str) -> str:
    similar = [command.name for command in COMMANDS.values() if name in command.synonyms]
    similar = similar or [known for known in COMMANDS if known.startswith(name)]
    similar = similar or get_close_matches(name, COMMANDS, n=1, cutoff=0.5)
    return f"Did you mean {' or '.join(f'/{known}' for known in similar)}?" if similar else "/help lists them."


def _complete_path(typed: str) -> list[str]:
    """Return the entries that complete a path prefix. Hidden ones match only a prefix with a dot."""
    directory, slash, stem = typed.rpartition("/")
    try:
        with os.scandir(Path(directory + slash).expanduser()) as entries:
            matches = (e for e in entries if e.name.startswith(stem) and (stem or not e.name.startswith(".")))
            names = [entry.name + "/" * entry.is_dir() for entry in islice(matches, MAX_COMPLETIONS)]
    except OSError, RuntimeError, ValueError:
        return []
    return [directory + slash + name for name in sorted(names) if name.isprintable()]


def _quote_path(path: str) -> str:
    if " " not in path:
        return path
    return f'"{path}' if path.endswith("/") else f'"{path}"'
