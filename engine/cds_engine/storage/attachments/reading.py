"""Builds an `Attachment` from a file, a stream or text: detects its format, normalizes it and describes it."""

import hashlib
import io
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import BinaryIO

from cds_engine.core.record import replace_surrogates
from cds_engine.core.values import Attachment, AttachmentFormat, TemporaryFiles
from cds_engine.errors import CdsError
from cds_engine.storage.attachments.decoding import open_text
from cds_engine.storage.attachments.store import create_temporary_directory
lazy from cds_engine.storage.attachments import structures, tables, workbooks
lazy from cds_engine.storage.attachments.pdf.document import extract_text

MAX_FILE_BYTES = 200_000_000
MAX_TEXT_BYTES = 4_000_000
"""A larger file has no `text`, so only a program can read it."""
MAX_PDF_BYTES = 50_000_000
MAX_INLINE_LENGTH = 8000
"""Text of up to this many characters gets no description, unless it is a table."""

_MAX_PARSED_JSON_BYTES = 20_000_000
_SAMPLE_LENGTH = 2**18
_EXCERPT_BYTES = 600
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_GENERIC_SUFFIXES = ("", ".txt", ".dat", ".data")


def read_attachment(source: str | os.PathLike[str] | BinaryIO, name: str | None = None) -> Attachment:
    """Read a file, or a binary stream to its end. `name` defaults to the file's base name. Blocks while it reads."""
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else name or "input"
    with _convert_errors(label):
        if not isinstance(source, str | os.PathLike):
            return _read_stream(source, label)
        with _open_regular_file(Path(os.path.expanduser(source))) as stream:  # noqa: PTH111  No error for "~unknown".
            attachment = _read_stream(stream, name or PurePath(label).name)
        if not attachment.description and not attachment.text.strip():
            raise ValueError("it is empty")
        return attachment


def describe_attachment(attachment: Attachment) -> Attachment:
    """Add the description and the stored file that an attachment built from text lacks, if it is a data file."""
    name, text = replace_surrogates(attachment.name), replace_surrogates(attachment.text)
    if attachment.digest or attachment.description:
        return attachment.model_copy(update={"name": name, "text": text})
    with _convert_errors(name):
        return _read_text(io.StringIO(text, newline=""), name)


@contextmanager
def _convert_errors(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "there is no such file" if isinstance(error, FileNotFoundError) else str(error.strerror).lower()
        raise CdsError(f"Cannot attach {label}: {reason}.") from error
    except ValueError as error:
        raise CdsError(f"Cannot attach {label}: {error}.") from error


def _open_regular_file(path: Path) -> BinaryIO:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ValueError("it is a directory; name the files in it")
    if not stat.S_ISREG(mode):
        raise ValueError("it is a device or a pipe, not a file")
    return path.open("rb")


def _read_stream(stream: BinaryIO, name: str) -> Attachment:
    head = stream.read(1024)
    is_pdf = head.lstrip().startswith(b"%PDF-")
    kind, max_bytes = ("a PDF", MAX_PDF_BYTES) if is_pdf else ("a file", MAX_FILE_BYTES)
    files = create_temporary_directory()
    original = files.get_path("original")
    with original.open("wb") as copy:
        copy.write(head)
        while block := stream.read(2**20):
            copy.write(block)
            if copy.tell() > max_bytes:
                raise ValueError(f"it is over the limit of {max_bytes // 10**6} MB for {kind}")
    if is_pdf:
        return _read_text(io.StringIO(extract_text(original.read_bytes(), MAX_TEXT_BYTES), newline=""), name)
    if head.startswith(b"PK\3\4") and PurePath(name).suffix.lower() in ("", ".xlsx", ".xlsm"):
        return _read_workbook(original, name, files)
    if PurePath(name).suffix.lower() in (".xls", ".ods", ".xlsb", ".xlsx") and b"\0\0" in head:
        raise ValueError("its format is not supported; save it as .xlsx without a password, or as .csv")
    with open_text(original.open("rb"), newline="") as text_stream:
        return _read_text(text_stream, name)  # type: ignore[arg-type]


def _read_text(stream: io.TextIOBase, name: str) -> Attachment:
    suffix = PurePath(name).suffix.lower()
    sample = stream.read(_SAMPLE_LENGTH)
    may_be_json = sample.lstrip("\ufeff \t\r\n").startswith(("{", "[")) and suffix not in _TABLE_SUFFIXES
    dialect = None
    if suffix in _TABLE_SUFFIXES + _GENERIC_SUFFIXES and sample.strip() and not may_be_json:
        dialect = tables.detect_dialect(sample.removeprefix("\ufeff"))
        dialect = dialect if dialect.is_regular or suffix in _TABLE_SUFFIXES else None
    if not dialect and len(sample) <= MAX_INLINE_LENGTH:
        return Attachment(name=name, text=sample)

    files = create_temporary_directory()
    path = files.get_path("text")
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(sample.removeprefix("\ufeff"))
        shutil.copyfileobj(stream, file)
    text = path.read_text("utf-8", newline="") if path.stat().st_size <= MAX_TEXT_BYTES else ""
    if dialect and (table := _convert_table(path, dialect.delimiter, name, files)):
        path.unlink()
        return table.model_copy(update={"text": text})
    if len(sample) <= MAX_INLINE_LENGTH:
        return Attachment(name=name, text=sample)
    file_format, description = (may_be_json and _describe_json(path)) or ("text", _describe_text(path))
    if file_format == "text" and ".log" in PurePath(name.lower()).suffixes:
        file_format = "log"
    return _stage_file(path, files, Attachment(name=name, text=text, description=description, format=file_format))


def _convert_table(path: Path, delimiter: str, name: str, files: TemporaryFiles) -> Attachment | None:
    target = files.get_path("table")
    description = tables.convert_table(path, target, delimiter)
    table = Attachment(name=name, description=description, format="csv")
    return _stage_file(target, files, table) if description else None


def _read_workbook(path: Path, name: str, files: TemporaryFiles) -> Attachment:
    sheet_path = files.get_path("sheet")
    sheets: list[Attachment] = []
    texts, text_size = [], 0
    for title in workbooks.extract_sheets(path, sheet_path, MAX_FILE_BYTES):
        if sheet := _convert_table(sheet_path, ",", title, files):
            sheets.append(sheet)
            if (text_size := text_size + sheet_path.stat().st_size) <= MAX_TEXT_BYTES:
                texts.append(f"Sheet {title}:\n{sheet_path.read_text('utf-8')}")
    if not sheets:
        raise ValueError("it is empty")
    text = "\n".join(texts) if text_size <= MAX_TEXT_BYTES else ""
    description = f"An Excel workbook of {len(sheets)} sheet(s), each converted to CSV."
    workbook = Attachment(name=name, text=text, description=description, format="xlsx", sheets=tuple(sheets))
    return _stage_file(path, files, workbook)


def _describe_json(path: Path) -> tuple[AttachmentFormat, str] | None:
    is_small = path.stat().st_size <= _MAX_PARSED_JSON_BYTES
    with suppress(ValueError, RecursionError):
        if is_small:
            return "json", replace_surrogates(
                structures.describe_json(path.read_text("utf-8"), tables.MAX_DESCRIPTION_BYTES)
            )
    with suppress(ValueError, RecursionError), path.open(encoding="utf-8") as file:
        lines = iter(partial(file.readline, _MAX_PARSED_JSON_BYTES), "")
        return "jsonl", replace_surrogates(structures.describe_json_lines(lines, tables.MAX_DESCRIPTION_BYTES))
    with path.open("rb") as file:
        # Parsing takes ten times the file's size in memory, so a large document is recognized by its ends.
        head = file.read(_EXCERPT_BYTES).lstrip()
        file.seek(-_EXCERPT_BYTES, os.SEEK_END)
        is_enclosed = head[:1] + file.read().rstrip()[-1:] in (b"[]", b"{}")
    return ("json", _describe_text(path)) if is_enclosed and not is_small else None


def _describe_text(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_EXCERPT_BYTES)
        file.seek(max(0, path.stat().st_size - _EXCERPT_BYTES))
        tail = file.read()
        file.seek(0)
        line_count = sum(block.count(b"\n") for block in iter(partial(file.read, 2**20), b""))
    line_count += not tail.endswith(b"\n")
    head, tail = head.rpartition(b"\n")[0].strip() or head, tail.partition(b"\n")[2].strip() or tail
    return (
        f"{line_count} lines, {path.stat().st_size} bytes. It starts:\n{head.decode(errors='ignore')}\n"
        f"It ends:\n{tail.decode(errors='ignore')}"
    )


def _stage_file(path: Path, files: TemporaryFiles, attachment: Attachment) -> Attachment:
    """Rename `path` to its digest, by which `Session.ask` finds it."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    staged = attachment.model_copy(update={"digest": digest, "size": path.stat().st_size})
    path.replace(files.get_path(digest))
    staged._staged_files = files
    return staged
