"""Decoding of input files and standard input."""

import io
from typing import BinaryIO, TextIO

lazy import chardet

_SAMPLE_BYTES = 4 * 2**20
# Any other single-byte candidate outscores cp1252 on some Western text that has few accents.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "euc-jp", "gb18030", "big5", "cp949"),
)


class BinaryFileError(ValueError):
    """The input is not text in any supported encoding."""


def open_text(stream: BinaryIO, newline: str | None = None) -> TextIO:
    """Decode `stream` with the encoding that chardet finds in its first 4 MB. `newline` is that of `open`."""
    buffer = io.BufferedReader(stream, _SAMPLE_BYTES)  # type: ignore[type-var]
    encoding = chardet.detect(buffer.peek(), max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise BinaryFileError("it is binary, not text")
    # What follows an ASCII sample need not be ASCII.
    return io.TextIOWrapper(buffer, "utf-8" if encoding == "ascii" else encoding, errors="replace", newline=newline)
