"""Commands that manage sessions and the application."""

import re
from pathlib import Path

from cds_tui.chat.commands.base import Argument, Choices, CommandGroup, parse_choice
lazy from cds_engine import find_session, list_sessions, load_session
lazy from cds_tui.chat.attachments import parse_path_argument
lazy from cds_tui.chat.conversation import Conversation
lazy from cds_tui.export import FORMATS, write_export
lazy from cds_tui.views.formatting import format_model

GROUP = CommandGroup("Sessions")


def list_other_sessions(chat: Conversation) -> Choices:
    return [(listing.id, listing.title) for listing in list_sessions() if listing.id != chat.state.id]


@GROUP.register("/new", "Start a new session", synonyms=("clear",))
async def start_session(chat: Conversation, _: Argument) -> None:
    await chat.start_new_session()


@GROUP.register("/sessions [TEXT]", "List or search the saved sessions")
def show_sessions(chat: Conversation, argument: Argument) -> None:
    chat.front_end.show_sessions(argument.text)


@GROUP.register("/open ID", "Take up a saved session", choices=list_other_sessions)
async def open_session(chat: Conversation, argument: Argument) -> str:
    path = find_session(parse_path_argument(argument.text))
    if path == chat.session.path:
        return "That is this session."
    await chat.open(path)
    return f"Opened {chat.state.id}, on {format_model(chat.settings.model)} with {chat.settings.method}."


@GROUP.register("/replay [ID]", "Replay this session or another", choices=list_other_sessions)
def replay_session(chat: Conversation, argument: Argument) -> None:
    chat.front_end.show_replay(load_session(argument.text or chat.get_saved_path()))


@GROUP.register("/rename TITLE", "Rename this session")
def rename_session(chat: Conversation, argument: Argument) -> str:
    chat.session.rename(argument.text)
    return f"Renamed to: {chat.state.title}"


@GROUP.register(
    "/export [--full] [FORMAT] [PATH]",
    "Save as markdown, json, html or jsonl",
    choices=lambda _: [(format, "") for format in FORMATS],
    synonyms=("save",),
)
def export_session(chat: Conversation, argument: Argument) -> str:
    chat.get_saved_path()
    text, flag_count = re.subn(r"(?:^|\s+)--full(?!\S)", "", argument.text)
    first_word, _, rest = text.strip().partition(" ")
    name = {"md": "markdown"}.get(first_word.lower(), first_word.lower())
    format, path = (name, rest.strip()) if name in FORMATS else (None, text.strip())
    if not format and re.fullmatch(r"\w+", path) and not Path(path[:255]).is_dir():
        parse_choice(path, FORMATS, "format")
    target = Path(parse_path_argument(path)) if path else None
    return f"Saved {write_export(chat.state, target, format, full=bool(flag_count))}."


@GROUP.register(
    "/theme [NAME]",
    "Choose the screen's theme",
    choices=lambda chat: [(name, "") for name in chat.front_end.list_theme_names()],
)
def set_theme(chat: Conversation, argument: Argument) -> None:
    name, names = argument.text, chat.front_end.list_theme_names()
    chat.front_end.set_theme((name if name in names else parse_choice(name, names, "theme")) if name else None)


@GROUP.register("/help", "Show commands and keys")
def show_help(chat: Conversation, _: Argument) -> None:
    chat.front_end.show_help()


@GROUP.register("/quit", "Leave; the session is saved", synonyms=("exit", "bye"))
def quit_chat(chat: Conversation, _: Argument) -> None:
    chat.front_end.quit()
