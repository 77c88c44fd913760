"""The directory of saved sessions: find, list, copy, rename and delete them."""

import json
import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedWriter
from pathlib import Path

from cds_engine.core.directories import sessions_folder
from cds_engine.core.events import Asked, Event, Finished, Hint, Recalled, Renamed, RunStarted, SessionStarted
from cds_engine.core.record import replace_surrogates
from cds_engine.core.state import State, build_title
from cds_engine.core.values import Parent
from cds_engine.errors import CdsError
from cds_engine.storage import journal
from cds_engine.storage.attachments.store import AttachmentStore
from cds_engine.storage.journal import Journal, Saved

_SUMMARY_EVENTS: frozenset[type[Event]] = frozenset(
    {SessionStarted, Renamed, Asked, Recalled, RunStarted, Hint, Finished}
)
"""A listing decodes only these, which keeps it fast."""


@dataclass(frozen=True)
class Listing:
    id: str
    path: Path
    title: str
    modified: float
    """The time of the last activity in the conversation. A rename is not one."""
    turns: int = 0
    parent: str | None = None
    status: str = "unfinished"
    """The status of the last run; `unfinished`; or `unreadable`, in which case `title` is the error message."""


def allocate_session(directory: Path | None = None, parent: Parent | None = None) -> tuple[Path, SessionStarted]:
    """Return the path and the header of a session that does not exist yet."""
    header = SessionStarted(id=secrets.token_hex(6), parent=parent)
    return (directory or sessions_folder()) / f"{header.id}.jsonl", header


def copy_session(saved: Saved, parent: Parent, stop: int | None = None, omitted: Collection[int] = ()) -> Path:
    """Copy the raw lines of `saved` into a new session, so that unknown events and fields are preserved.

    The copy ends before `saved.events[stop]` and lacks the events at the indices in `omitted`.
    """
    path, header = allocate_session(parent=parent)
    end_offset = saved.valid_byte_count if stop in (None, len(saved.events)) else saved.offsets[stop]
    omitted_offsets = {saved.offsets[index] for index in (0, *omitted)}
    attachments = [each for event in saved.events[:stop] if isinstance(event, Asked) for each in event.attachments]
    AttachmentStore(path).copy_from(AttachmentStore(saved.path), attachments)
    with journal.open_lines(saved.path) as (source_header, lines):
        fields = source_header | header.model_dump(mode="json", include={"id", "at", "parent"})
        try:
            with BufferedWriter(journal.open_locked(path, create=True)) as file:
                file.write(json.dumps(fields, separators=(",", ":")).encode() + b"\n")
                offset = 0
                for line in lines:
                    if offset < end_offset and offset not in omitted_offsets:
                        file.write(line.removesuffix(b"\n") + b"\n")
                    offset += len(line)
        except OSError as error:
            with suppress(OSError):
                AttachmentStore(path).delete()
                path.unlink()
            raise CdsError(f"Cannot save the session to {path}: {error.strerror}.") from error
    return path


def find_session(reference: str | Path) -> Path:
    """Resolve an id, an id prefix, `last` or a path to a session file."""
    if isinstance(reference, Path) or "/" in reference or "." in reference:
        return Path(os.path.expanduser(reference))  # noqa: PTH111  Path.expanduser raises for an unknown user.
    if reference.lower() == "last":
        return _find_last_conversation()
    matches = [path for path in _list_paths() if reference and path.stem.startswith(reference.lower())]
    if not matches:
        raise CdsError(f"No session's id starts with '{reference}'. `cds sessions` lists them.")
    if len(matches) > 1:
        examples = ", ".join(path.stem for path in matches[:3])
        raise CdsError(f"{len(matches)} sessions start with '{reference}', such as {examples}.")
    return matches[0]


def load_session(reference: str | Path) -> Saved:
    """Read a session without changing or locking it."""
    return journal.read_session(find_session(reference))


def list_sessions(search: str = "") -> list[Listing]:
    """List the sessions, newest first, whose id, title, questions, hints and answers contain every word of `search`."""
    words = search.casefold().split()
    matches = []
    for path in _list_paths():
        try:
            saved = journal.read_session(path, _SUMMARY_EVENTS)
            listing, state = _build_listing(saved), saved.state
        except CdsError as error:
            listing, state = Listing(path.stem, path, str(error), _get_mtime(path), status="unreadable"), State()
        text = " ".join((listing.id, *_iterate_searchable_text(state))).casefold() if words else ""
        if all(word in text for word in words):
            matches.append(listing)
    return sorted(matches, key=lambda listing: listing.modified, reverse=True)


def rename_session(reference: str | Path, title: str) -> None:
    writer, saved = Journal.open_existing(find_session(reference))
    try:
        if saved.corruption_error:
            raise CdsError(saved.corruption_error)
        writer.append(Renamed(title=build_title(replace_surrogates(title))))
    finally:
        writer.close()


def delete_session(reference: str | Path) -> Path:
    path = find_session(reference)
    try:
        with journal.open_locked(path) as file:
            # A mistyped path must not delete a file that is not a session.
            if path.resolve().parent != sessions_folder().resolve():
                journal.read_header(file, path)
            AttachmentStore(path).delete()
            path.unlink()
    except OSError as error:
        raise CdsError(f"Cannot delete {path}: {error.strerror}.") from error
    return path


def _get_mtime(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _list_paths() -> list[Path]:
    """List the session files by descending modification time."""
    return sorted(sessions_folder().glob("*.jsonl"), key=_get_mtime, reverse=True)


def _get_activity_time(saved: Saved) -> float:
    """Return the time of the last event other than a rename, at most the file's modification time."""
    return min(max(event.at for event in saved.events if not isinstance(event, Renamed)), _get_mtime(saved.path))


def _is_user_conversation(saved: Saved) -> bool:
    """Whether the user asked the last question, or forked the session."""
    asked = next((event for event in reversed(saved.events) if isinstance(event, Asked)), None)
    return asked is not None and (asked.origin is None or saved.state.parent is not None)


def _find_last_conversation() -> Path:
    last_path, last_time = None, -1.0
    for path in _list_paths():
        if _get_mtime(path) <= last_time:
            break
        with suppress(CdsError):
            saved = journal.read_session(path, _SUMMARY_EVENTS)
            if _is_user_conversation(saved) and (activity_time := _get_activity_time(saved)) > last_time:
                last_path, last_time = path, activity_time
    if not last_path:
        raise CdsError("There are no saved sessions of your own yet. `cds sessions` lists any others.")
    return last_path


def _build_listing(saved: Saved) -> Listing:
    state = saved.state
    status = state.turn.outcome.status if state.turn and state.turn.outcome else "unfinished"
    parent_id = state.parent.id if state.parent else None
    return Listing(
        saved.path.stem, saved.path, state.title, _get_activity_time(saved), len(state.turns), parent_id, status
    )


def _iterate_searchable_text(state: State) -> Iterator[str]:
    yield state.name
    for turn in state.turns:
        yield from (turn.question, *turn.hints)
        yield from (outcome.answer for outcome in (turn.outcome, *turn.answers.values()) if outcome)
