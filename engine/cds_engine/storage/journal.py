"""The reader and the writer of a session file."""

import asyncio
import json
import os
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import FileIO
from pathlib import Path
from typing import IO, Any

lazy from filelock import lock_descriptor, unlock_descriptor

from cds_engine.core.events import FORMAT_VERSION, Event, Renamed, Streamed
from cds_engine.core.reducer import fold
from cds_engine.core.state import State
from cds_engine.errors import CdsError
from cds_engine.storage.event_decoder import decode_event

MAX_FILE_BYTES = 512 * 2**20
MAX_HEADER_BYTES = 4096
MAX_LINE_BYTES = 32 * 2**20
"""Fits the longest question, even if JSON escapes each of its characters as six bytes."""
FLUSH_SECONDS = 0.5

_FORMAT_1_VERSION = re.compile(rb'"version"\s*:\s*(1)\b')


@dataclass(frozen=True)
class Saved:
    """A session as read from disk."""

    path: Path
    events: list[Event]
    """The events that this version knows. The others stay in the file."""
    state: State
    corruption_error: str | None
    """The error message if the file has a corrupt line. `events` contains everything before that line."""
    valid_byte_count: int
    """The offset at which the last valid line ends."""
    offsets: list[int]
    """The offset at which the line of each of `events` starts."""


def read_header(file: IO[bytes], path: Path) -> dict[str, Any]:
    """Return the fields of the first line. Raises CdsError unless its type and version are those of a session."""
    try:
        header: dict[str, Any] = json.loads(file.readline(MAX_HEADER_BYTES))
        is_session, version = header["type"] == "cds_session", int(header["version"])
    except ValueError, LookupError, TypeError, RecursionError, OverflowError:
        is_session = False
    if not is_session:
        raise CdsError(f"{path} is not a cds session.")
    if version > FORMAT_VERSION:
        raise CdsError(f"{path} is in format {version}, from a newer cds; this one reads up to {FORMAT_VERSION}.")
    return header


@contextmanager
def open_lines(path: Path) -> Iterator[tuple[dict[str, Any], Iterator[bytes]]]:
    """Yield a session's header fields and all of its raw lines. Raises CdsError if the file cannot be read."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise CdsError(f"{path} is larger than the {MAX_FILE_BYTES // 2**20} MB that a session may have.")
        with path.open("rb") as file:
            header = read_header(file, path)
            file.seek(0)
            yield header, iter(partial(file.readline, MAX_LINE_BYTES), b"")
    except OSError as error:
        raise CdsError(f"Cannot read {path}: {error.strerror}.") from error


def read_session(path: Path, event_classes: Container[type[Event]] | None = None) -> Saved:
    """Read and reduce a session file. With `event_classes`, other events are skipped without being decoded."""
    events: list[Event] = []
    offsets: list[int] = []
    state, damage, offset = State(), None, 0
    with open_lines(path) as (_, lines):
        for line_number, line in enumerate(lines, 1):
            try:
                if len(line) == MAX_LINE_BYTES:
                    raise ValueError(f"the line is longer than {MAX_LINE_BYTES} bytes")
                if event := decode_event(line, event_classes):
                    state = fold(state, event)
                    events.append(event)
                    offsets.append(offset)
            except ValueError, LookupError:
                # A last line with no newline is a partial write from a crash, which is not corruption.
                if line.endswith(b"\n") or len(line) == MAX_LINE_BYTES:
                    damage = f"{path} is corrupt at line {line_number}; only the lines before it were read."
                break
            offset += len(line)
    if not state.id:
        raise CdsError(f"{path} is corrupt at line 1.")
    return Saved(path, events, state, damage, offset, offsets)


def open_locked(path: Path, *, create: bool = False) -> FileIO:
    """Open a session file for appending, with an exclusive lock that lasts until the file is closed."""
    if create:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = FileIO(path, "x+" if create else "r+", opener=lambda name, flags: os.open(name, flags | os.O_APPEND, 0o600))
    if not lock_descriptor(file.fileno(), blocking=False):
        file.close()
        raise CdsError(f"Session {path.stem} is open in another cds. Close it there, or fork it.")
    return file


class Journal:
    """Appends events to a session file. The first append creates the file and writes `header`.

    Bytes that cannot be written, as on a full disk, stay buffered and are retried with the next event.
    """

    def __init__(self, path: Path, file: FileIO | None = None, *, header: Event | None = None) -> None:
        self.path = path
        self.error_message: str | None = None
        self._file = file
        self._header = header
        self._buffer = bytearray()
        self._streams: dict[tuple[str, bool], list[Streamed]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._version_offset: int | None = None
        """The offset of the version digit in a header that still declares format 1."""
        self._has_new_events = False

    @classmethod
    def open_existing(cls, path: Path) -> tuple[Journal, Saved]:
        """Lock and read a session file. A corrupt file is left unchanged, and the caller must not append to it."""
        try:
            file = open_locked(path)
        except OSError as error:
            raise CdsError(f"Cannot open {path}: {error.strerror}.") from error
        try:
            saved = read_session(path)
        except CdsError:
            file.close()
            raise
        journal = cls(path, file)
        if version := _FORMAT_1_VERSION.search(file.readline(MAX_HEADER_BYTES)):
            journal._version_offset = version.start(1)
        if not saved.corruption_error:
            if file.seek(0, os.SEEK_END) > saved.valid_byte_count:
                file.truncate(saved.valid_byte_count)
            file.seek(saved.valid_byte_count - 1)
            if file.read(1) != b"\n":
                journal._buffer += b"\n"
        return journal, saved

    def append(self, event: Event) -> None:
        if self._header:
            self._encode_event(self._header)
            self._header = None
        self._merge_streams()
        self._encode_event(event)
        self.flush()

    def append_buffered(self, event: Streamed) -> None:
        """Buffer streamed text for FLUSH_SECONDS, so that the file has one line per burst instead of per token."""
        self._streams.setdefault((event.key, event.thought), []).append(event)
        self._timer = self._timer or asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.flush)

    def flush(self) -> None:
        self._merge_streams()
        try:
            self._upgrade_header()
            while self._buffer:
                self._file = self._file or open_locked(self.path, create=True)
                del self._buffer[: self._file.write(self._buffer)]
            self.error_message = None
        except OSError as error:
            self.error_message = f"Cannot save the session to {self.path}: {error.strerror}."
            self._remove_empty_file()

    def close(self) -> None:
        self.flush()
        if self._file and not self._file.closed:
            # Closing alone would leave the lock with a child process that is between fork and exec.
            unlock_descriptor(self._file.fileno())
            self._file.close()
        if self.error_message:
            raise CdsError(self.error_message)

    def _remove_empty_file(self) -> None:
        """A full disk still allows creating the file. The next flush creates it again."""
        if self._file and not self._file.closed and os.fstat(self._file.fileno()).st_size == 0:
            with suppress(OSError):
                self.path.unlink()
                self._file.close()
                self._file = None

    def _upgrade_header(self) -> None:
        """Declare FORMAT_VERSION before appending what a format 1 reader would report as corruption."""
        if self._version_offset is not None and self._has_new_events:
            with self.path.open("r+b") as file:  # `_file` is append-only.
                file.seek(self._version_offset)
                file.write(b"%d" % FORMAT_VERSION)
            self._version_offset = None

    def _encode_event(self, event: Event) -> None:
        self._has_new_events |= not isinstance(event, Renamed)
        self._buffer += event.model_dump_json().encode() + b"\n"

    def _merge_streams(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for pieces in self._streams.values():
            self._encode_event(pieces[-1].model_copy(update={"text": "".join(piece.text for piece in pieces)}))
        self._streams.clear()
