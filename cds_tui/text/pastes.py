"""Extract bracketed pastes from terminal input in bulk.

Textual parses a paste character by character, and prompt-toolkit in quadratic time. Both hang on a large paste.
"""

from collections import deque

import cds_engine

_START, _END = "\x1b[200~", "\x1b[201~"


def describe_paste_limit() -> str:
    return f"That paste is too long: a question takes up to {cds_engine.MAX_QUESTION_CHARACTERS:,} characters in all."


class PasteExtractor:
    """`feed` returns the input with the content of each paste removed; `pop_paste` returns that content."""

    def __init__(self) -> None:
        self.is_in_paste = False
        self._lookbehind = ""  # may contain a partial delimiter
        self._parts: list[str] = []
        self._size = 0
        self._completed: deque[str] = deque()

    def feed(self, data: str) -> str:
        output = []
        while data:
            delimiter, window = _END if self.is_in_paste else _START, self._lookbehind + data
            match_index = window.find(delimiter)
            split_index = len(data) if match_index < 0 else match_index + len(delimiter) - len(self._lookbehind)
            part, data = data[:split_index], data[split_index:]
            self._lookbehind = window[1 - len(delimiter) :] if match_index < 0 else ""
            if not self.is_in_paste:
                output.append(part)
            elif self._size <= cds_engine.MAX_QUESTION_CHARACTERS + len(_END):
                self._parts.append(part)
                self._size += len(part)
            if match_index >= 0:
                if self.is_in_paste:
                    self._completed.append("".join(self._parts).removesuffix(_END))
                    self._parts, self._size = [], 0
                    output.append(_END)
                self.is_in_paste = not self.is_in_paste
        return "".join(output)

    def pop_paste(self) -> str:
        """Return the oldest paste. An oversized one is truncated to just over `MAX_QUESTION_CHARACTERS`."""
        return self._completed.popleft() if self._completed else ""
