"""Escaped, wrapped output to a plain terminal or a pipe, with one status line that is rewritten in place."""

import os
import re
import shutil
import textwrap
from contextlib import suppress
from typing import Literal, Protocol

from cds_tui.text.escaping import escape_controls, fit_line

INDENT = "  "
_MAX_BUFFERED_WORD_LENGTH = 20

type Style = Literal["plain", "bold", "dim"]
_STYLE_CODES = {"bold": "\x1b[1m", "dim": "\x1b[2m"}
_WORD = re.compile(r"\n|[^\S\n]*\S+|[^\S\n]+")
_ERASE_LINE = "\r\x1b[K"


class Stream(Protocol):
    def write(self, text: str, /) -> object: ...

    def flush(self) -> None: ...

    def isatty(self) -> bool: ...


def is_capable_terminal(stream: Stream) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class TerminalWriter:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.is_terminal = is_capable_terminal(stream)
        self.is_styled = self.is_terminal and not os.environ.get("NO_COLOR")
        self._column = 0
        self._partial_word = ""
        self._status = ""

    def get_width(self) -> int | None:
        if not self.is_terminal:
            return None
        # shutil queries only stdout, which may be a pipe while progress goes to the terminal.
        return shutil.get_terminal_size(os.get_terminal_size(2) if os.isatty(2) else (80, 24)).columns

    def print_lines(self, text: str, style: Style = "plain") -> None:
        """Print untrusted `text`, starting on a new line."""
        self.end_line()
        width = self.get_width()
        rows = [row for line in escape_controls(text).split("\n") for row in _wrap_line(line, width)]
        self.write_raw("".join(self._apply_style(row, style) + "\n" for row in rows))

    def append_text(self, text: str, *, flush: bool = False) -> None:
        """Continue untrusted, streamed `text`. The indent distinguishes a model's text from the program's own."""
        width = self.get_width()
        words = _WORD.findall(self._partial_word + escape_controls(text))
        is_partial = width and words and not flush and words[-1] != "\n" and len(words[-1]) < _MAX_BUFFERED_WORD_LENGTH
        self._partial_word = words.pop() if is_partial else ""
        output = []
        for word in words:
            if word == "\n":
                self._column = 0
            elif width and self._column > len(INDENT) and self._column + len(word) >= width:
                word = f"\n{INDENT}{word.lstrip()}"
                self._column = len(word) - 1
            else:
                word = word if self._column else INDENT + word
                self._column += len(word)
            output.append(word)
        if output:
            self.write_raw("\n".join(self._apply_style(line, "dim") for line in "".join(output).split("\n")))

    def end_line(self) -> None:
        """End the line that `append_text` left open, if any."""
        self.append_text("", flush=True)
        if self._column:
            self._column = 0
            self.write_raw("\n")

    def set_status(self, text: str) -> None:
        """Show `text` until the next write, unless streamed text occupies the line."""
        status = fit_line(text, (self.get_width() or 80) - 1) if text and not self._column else ""
        if status != self._status:
            self.write_raw(self._apply_style(status, "dim"))
            self._status = status

    def write_raw(self, text: str) -> None:
        erase, self._status = _ERASE_LINE if self._status else "", ""
        with suppress(OSError, ValueError):  # A closed stream must not end the run.
            self._stream.write(erase + text)
            self._stream.flush()

    def _apply_style(self, text: str, style: Style) -> str:
        return f"{_STYLE_CODES[style]}{text}\x1b[0m" if text and self.is_styled and style in _STYLE_CODES else text


def _wrap_line(line: str, width: int | None) -> list[str]:
    if not width or len(line) <= width:
        return [line]
    return textwrap.wrap(line, width, subsequent_indent=INDENT, break_long_words=False, break_on_hyphens=False)
