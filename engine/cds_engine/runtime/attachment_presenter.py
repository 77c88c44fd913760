"""What a model is told about a conversation's attachments, and the names by which its programs open them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import PurePosixPath

from cds_engine.core.state import State, Turn
from cds_engine.core.values import Attachment
from cds_engine.errors import CdsError
from cds_engine.runtime.templates import render_prompt
lazy from cds_engine.tools import list_libraries

_DEFAULT_CONTEXT_WINDOW = 128_000
_DOCUMENT_LENGTH_PER_TOKEN = 3
"""Prose has about four characters per token, so documents may fill three quarters of the context window."""
_MAX_QUOTED_TABLE_LENGTH = 400
_MAX_WORKBOOK_DESCRIPTION_BYTES = 2600
_MAX_NAME_BYTES = 200
_UNSAFE_CHARACTERS = re.compile(r'["\\\x00-\x1f]')


@dataclass(frozen=True)
class PresentedAttachment:
    name: str
    text: str


class AttachmentPresenter:
    """Derives everything from the state, so a name is the same in every run and for a session of any format."""

    def __init__(self, state: State, *, has_tools: bool, context_window: int | None) -> None:
        self._has_tools = has_tools
        self._max_document_length = (context_window or _DEFAULT_CONTEXT_WINDOW) * _DOCUMENT_LENGTH_PER_TOKEN
        self._turns = [turn for turn in state.turns if turn.attachments and not turn.replaced]
        self.files: dict[str, Attachment] = {}
        """By the relative path that a program opens."""
        self._names: dict[Attachment, str] = {}
        for turn in self._turns:
            for attachment in turn.attachments:
                stem = PurePosixPath(self._assign_name(attachment, attachment.name)).stem
                for sheet in attachment.sheets:
                    self._assign_name(sheet, f"{stem}.{sheet.name}.csv")

    @property
    def has_data_files(self) -> bool:
        return any(self._is_described(attachment, turn) for turn in self._turns for attachment in turn.attachments)

    def present_attachments(self, turn: Turn) -> list[PresentedAttachment]:
        return [
            PresentedAttachment(self._names[attachment], self._get_text(attachment, turn))
            for attachment in turn.attachments
        ]

    def _is_described(self, attachment: Attachment, turn: Turn) -> bool:
        if not self._has_tools or not attachment.description:
            return False
        if attachment.format != "text" or not attachment.text:
            return True
        # The turn's shortest documents are sent whole, as many as fit.
        lengths = (len(other.text) for other in turn.attachments if other.format == "text")
        return sum(length for length in lengths if length <= len(attachment.text)) > self._max_document_length

    def _get_text(self, attachment: Attachment, turn: Turn) -> str:
        if self._is_described(attachment, turn):
            is_tiny = 0 < len(attachment.text) <= _MAX_QUOTED_TABLE_LENGTH and attachment.format in ("csv", "xlsx")
            is_plain = is_tiny and not re.search(r'[;\t|"]', attachment.text)  # Else it suggests options to load it.
            quotation = [f"All of it:\n{attachment.text.strip()}"] if is_plain else []
            return "\n".join([*self._describe_attachment(attachment), *quotation])
        if attachment.digest and not attachment.text:
            raise CdsError(
                f"The attachment {attachment.name!r} is too large to send as text. "
                "Pass --tools on, so that the model reads it with a program."
            )
        return attachment.text

    def _describe_attachment(self, attachment: Attachment) -> Iterator[str]:
        if not attachment.sheets:
            path = json.dumps(self._names[attachment], ensure_ascii=False)
            yield attachment.description
            yield render_prompt("load_attachment", path=path, format=attachment.format, libraries=list_libraries())
            return
        # Each sheet gets an equal share of the limit, and at least enough for its name and its row count.
        sheets = attachment.sheets[: _MAX_WORKBOOK_DESCRIPTION_BYTES // 250]
        for sheet in sheets:
            description, load_line = self._describe_attachment(sheet)
            max_bytes = _MAX_WORKBOOK_DESCRIPTION_BYTES // len(sheets) - len(load_line) - len(sheet.name)
            if len(description.encode()) > max_bytes:
                description = description.encode()[:max_bytes].decode(errors="ignore").rpartition("\n")[0] + "\n…"
            yield f"Sheet {sheet.name}: {description}\n{load_line}"
        if omitted_count := len(attachment.sheets) - len(sheets):
            yield f"… {omitted_count} more sheets, named likewise; os.listdir() lists them."

    def _assign_name(self, attachment: Attachment, preferred_name: str) -> str:
        if attachment in self._names:
            return self._names[attachment]
        parts = PurePosixPath(_UNSAFE_CHARACTERS.sub("_", preferred_name)).parts
        parts = tuple(part for part in parts if part.strip("/") not in ("", "..")) or ("attachment",)
        path = PurePosixPath("/".join(parts).encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").lstrip("/"))
        if ".." in path.parts or not path.parts or any(self._is_file(parent) for parent in path.parents):
            path = PurePosixPath(path.name.strip(".") or "attachment")
        candidates = (path if number == 1 else path.with_stem(f"{path.stem}-{number}") for number in count(1))
        name = self._names[attachment] = str(next(each for each in candidates if not self._is_taken(each)))
        self.files[name] = attachment
        return name

    def _is_file(self, path: PurePosixPath) -> bool:
        # Letter case does not distinguish names on macOS.
        return any(name.casefold() == str(path).casefold() for name in self.files)

    def _is_taken(self, path: PurePosixPath) -> bool:
        return self._is_file(path) or any(name.casefold().startswith(f"{path}/".casefold()) for name in self.files)
