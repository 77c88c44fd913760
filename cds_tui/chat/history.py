"""The input history of the screen and the REPL. Importing this does not load the engine."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cds_engine
from cds_engine import CdsError, data_folder

MAX_ENTRY_CHARACTERS = 100_000
RECENT_BYTES = 2_000_000


class HistoryEntry(NamedTuple):
    text: str
    pasted: tuple[str, ...] = ()
    """Pass these to `Chat.submit_line` when the entry is recalled, so that a pasted @path stays text."""


def get_history_path() -> Path:
    return data_folder() / "history.jsonl"


def load_history() -> list[HistoryEntry]:
    """Return the recent entries, oldest first, without consecutive duplicates. Malformed lines are skipped."""
    try:
        with get_history_path().open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - RECENT_BYTES))
            lines = file.read().splitlines()
    except OSError:
        return []
    entries: list[HistoryEntry] = []
    for line in lines:
        with suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"text": str(text), "pasted": list(pasted)} if not entries or entries[-1].text != text:
                    entries.append(HistoryEntry(text, tuple(map(str, pasted))))
    return entries


def add_to_history(text: str, pasted: Sequence[str] = (), session: str = "") -> None:
    """Append to a file that only its owner can read. History is a convenience, so a failure to write is ignored."""
    if not text.strip() or len(text) > MAX_ENTRY_CHARACTERS:
        return
    mentions = [word for substring in pasted for word in substring.split() if "@" in word]
    # The newline comes first, so that a previous truncated line does not corrupt this one.
    line = "\n" + json.dumps({"text": text, "pasted": mentions, "session": session})
    with suppress(OSError):
        get_history_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(
            get_history_path(), "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            file.write(line.encode())


def delete_with_history(reference: str | Path) -> Path:
    """Delete a saved session and its history entries. Return the session's path."""
    path = cds_engine.find_session(reference)
    session_id = path.stem
    with suppress(CdsError):  # A corrupt file can be deleted too.
        session_id = cds_engine.load_session(path).state.id
    cds_engine.delete_session(path)
    _remove_entries(session_id)
    return path


def _remove_entries(session: str) -> None:
    path, suffix = get_history_path(), f', "session": {json.dumps(session)}}}'.encode()
    try:
        lines = path.read_bytes().split(b"\n")
        cds_engine.write_atomically(path, b"\n".join(line for line in lines if not line.endswith(suffix)))
    except FileNotFoundError:
        pass
    except OSError as error:
        raise CdsError(f"The session is deleted, but its messages are still in {path}: {error.strerror}.") from error
