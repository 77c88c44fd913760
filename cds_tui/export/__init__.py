"""Export a session's `State` as a document or as data, including incomplete replies."""

import os
import re
from itertools import count
from pathlib import Path

from cds_engine import CdsError
lazy from cds_engine import State
lazy from cds_tui.export.data import render_json, render_jsonl
lazy from cds_tui.export.document import render_document
lazy from cds_tui.export.html import HtmlMarkup
lazy from cds_tui.export.markdown import MarkdownMarkup

SUFFIXES = {"markdown": ".md", "json": ".json", "html": ".html", "jsonl": ".jsonl"}
FORMATS = tuple(SUFFIXES)
_FORMAT_BY_SUFFIX = {suffix: name for name, suffix in SUFFIXES.items()} | {".markdown": "markdown", ".htm": "html"}


def render_export(state: State, format: str = "markdown", *, full: bool = False) -> str:
    """With `full`, Markdown and HTML include attachment text and replaced questions, as JSON always does."""
    match _parse_format(format):
        case "json":
            return render_json(state)
        case "jsonl":
            return render_jsonl(state)
        case name:
            return render_document(state, HtmlMarkup() if name == "html" else MarkdownMarkup(), full=full)


def write_export(
    state: State, path: Path | str | None = None, format: str | None = None, *, full: bool = False
) -> Path:
    """Write a new file that only its owner can read, and return its path. Nothing is ever overwritten.

    `format` defaults to that of the suffix. If `path` is None or a directory, the file gets an unused name.
    """
    target = Path(os.path.expanduser(path or "."))  # noqa: PTH111, as Path's own fails on an unknown user
    try:
        if target.is_dir():
            format = _parse_format(format or "markdown")
            target = _find_unused_path(target, state, SUFFIXES[format])
        _create_file(target, render_export(state, format or _infer_format(target), full=full))
    except FileExistsError:
        raise CdsError(f"{target} exists already. Choose another file name.") from None
    except OSError as error:
        raise CdsError(f"Cannot write {target}: {error.strerror}.") from error
    return target


def _parse_format(format: str) -> str:
    name = _FORMAT_BY_SUFFIX.get(f".{format.lower()}")
    if not name:
        raise CdsError(f"Unknown export format '{format}'. Choose from: {', '.join(FORMATS)}.")
    return name


def _infer_format(path: Path) -> str:
    name = _FORMAT_BY_SUFFIX.get(path.suffix.lower() or ".md")
    if not name:
        raise CdsError(f"Cannot infer the format of {path.name}. Use one of: {', '.join(SUFFIXES.values())}.")
    return name


def _find_unused_path(directory: Path, state: State, suffix: str) -> Path:
    # The id comes from an untrusted file.
    stem = "cds-" + re.sub(r"[^A-Za-z0-9]", "", state.id)[:32]
    paths = (directory / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _create_file(path: Path, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode())
    except OSError:
        path.unlink()
        raise
