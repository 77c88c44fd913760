"""Split streaming Markdown into blocks.

Blocks follow the source lines, unlike CommonMark, which joins lines, renumbers lists, drops extra table cells and
may reinterpret earlier text. A completed block is immutable and bounded in size: a long line, code block or table is
split into fragments. The cost of a stream is therefore linear in its length.
"""

import re
from copy import copy
from dataclasses import dataclass
from typing import Literal

lazy from cds_engine import find_code_blocks

MAX_FRAGMENT_LENGTH = 2000  # characters of one line
MAX_BUFFERED_LINES = 60  # lines of code, table or display maths
_MIN_CODE_FRAGMENT_LINES = 8

_FENCE = re.compile(r"( *(?:(?:[-*+]|\d{1,9}[.)]) +)?)(`{3,}|~{3,})\s*([\w+#.-]*)[^`]*")
_HEADING = re.compile(r"(#{1,6}) +(?=\S)")
_ITEM = re.compile(r"[ \t]*(?:[-*+•]|\d{1,9}[.)]) +")
_QUOTE = re.compile(r" {0,3}(?:> )+")
_RULE = re.compile(r"-{3,}|\*{3,}|_{3,}")
_DIVIDER_CELL = re.compile(r":?-+:?")
_PIPE = re.compile(r"`[^`]*`|\$[^\s$](?:[^$]*[^\s$])?\$(?!\d)|\\.|(\|)")
_MATHS_CLOSERS = {"$$": "$$", r"\[": r"\]"}


@dataclass(frozen=True)
class Line:
    """`marker` is the indentation and any list or quote prefix, verbatim: a `-` or `>` may be an operator."""

    kind: Literal["text", "literal", "heading", "item", "quote", "rule"]
    text: str
    marker: str = ""
    level: int = 0
    ends_line: bool = True  # False if the next block continues this line


@dataclass(frozen=True)
class Code:
    text: str  # including newlines
    language: str
    is_first: bool  # False for subsequent fragments of the same fenced block


@dataclass(frozen=True)
class Table:
    """A row with the wrong column count is stored verbatim as a single cell."""

    rows: tuple[tuple[str, ...], ...]
    alignments: tuple[str, ...]  # left, center or right
    is_first: bool  # False for subsequent fragments of the same table


Block = Line | Code | Table


class BlockSplitter:
    """`feed` returns the blocks that a chunk completes; `peek_tail` returns the remainder without consuming it."""

    def __init__(self) -> None:
        self._partial = ""
        self._fragmented_line: Line | None = None
        self._is_mid_line = False
        self._buffer: tuple[str, ...] = ()
        self._is_first = True
        self._fence = self._language = self._maths_closer = ""
        self._fence_indent = 0
        self._alignments: tuple[str, ...] = ()
        self._is_after_blank = True
        self._is_in_list = False

    def feed(self, chunk: str) -> list[Block]:
        blocks: list[Block] = []
        lines = (self._partial + chunk).split("\n")
        for number, line in enumerate(lines, 1):
            start = 0
            while len(line) - start > MAX_FRAGMENT_LENGTH:
                fragment = _get_first_fragment(line[start : start + MAX_FRAGMENT_LENGTH])
                blocks += self._consume_line(fragment, ends_line=False)
                start += len(fragment)
            if number < len(lines):
                blocks += self._consume_line(line[start:], ends_line=True)
            else:
                self._partial = line[start:]
        return blocks

    def peek_tail(self) -> list[Block]:
        snapshot = copy(self)
        blocks = snapshot._consume_line(self._partial, ends_line=True) if self._partial else []
        return blocks + snapshot._flush_buffer()

    def _consume_line(self, line: str, ends_line: bool) -> list[Block]:
        if self._fence:
            blocks = self._consume_code_line(line, ends_line)
        elif self._is_mid_line and self._fragmented_line:
            blocks = [Line(self._fragmented_line.kind, line, level=self._fragmented_line.level, ends_line=ends_line)]
        elif ends_line:
            blocks = self._consume_complete_line(line)
        else:
            blocks = self._flush_buffer()
            self._alignments = ()
            self._fragmented_line = self._classify_line(line, ends_line)
            blocks.append(self._fragmented_line)
        self._is_mid_line = not ends_line
        return blocks

    def _consume_code_line(self, line: str, ends_line: bool) -> list[Block]:
        if not self._is_mid_line:
            indent = len(line) - len(line.lstrip(" "))
            stripped = line.strip()
            if (
                stripped.startswith(self._fence)
                and not stripped.strip(self._fence[0])
                and indent < self._fence_indent + 4
            ):
                blocks = self._flush_buffer()
                self._fence = ""
                return blocks
            line = line[min(indent, self._fence_indent) :]
        self._buffer += (line + "\n" * ends_line,)
        can_flush = len(self._buffer) >= _MIN_CODE_FRAGMENT_LINES and _is_outside_comment("".join(self._buffer))
        return self._flush_buffer() if can_flush or not ends_line or len(self._buffer) >= MAX_BUFFERED_LINES else []

    def _consume_complete_line(self, line: str) -> list[Block]:
        stripped = line.strip()
        fence = _FENCE.fullmatch(line.rstrip())
        if self._maths_closer and stripped and not fence and len(self._buffer) < MAX_BUFFERED_LINES:
            self._buffer += (line,)
            return self._flush_buffer() if self._maths_closer in line else []
        if self._alignments and "|" in line:
            self._buffer += (line,)
            return self._flush_buffer() if len(self._buffer) >= MAX_BUFFERED_LINES else []
        if self._buffer and not self._maths_closer and (alignments := _parse_alignments(stripped, self._buffer[0])):
            self._alignments, self._is_first = alignments, True
            return []
        blocks = self._flush_buffer()
        self._alignments = ()
        if fence:
            self._fence_indent, self._fence, self._language = len(fence[1]), fence[2], fence[3]
            self._is_first, self._is_after_blank = True, True
            if fence[1].strip():
                blocks.append(Line("item", "", fence[1]))
        elif stripped[:2] in _MATHS_CLOSERS and _MATHS_CLOSERS[stripped[:2]] not in stripped[2:]:
            self._maths_closer, self._buffer = _MATHS_CLOSERS[stripped[:2]], (line,)
        elif "|" in line:
            self._buffer = (line,)  # a table's header, if a divider follows
        else:
            blocks.append(self._classify_line(line, ends_line=True))
        return blocks

    def _flush_buffer(self) -> list[Block]:
        lines, self._buffer = self._buffer, ()
        if not lines:
            return []
        is_first, self._is_first = self._is_first, False
        if self._fence:
            return [Code("".join(lines), self._language, is_first)]
        if self._alignments:
            self._is_after_blank = False
            return [Table(tuple(_split_cells(row, len(self._alignments)) for row in lines), self._alignments, is_first)]
        if self._maths_closer:
            is_closed, self._maths_closer = self._maths_closer in lines[-1].lstrip()[2 * (len(lines) == 1) :], ""
            self._is_after_blank = False
            return [Line("text" if is_closed else "literal", "\n".join(lines))]
        return [self._classify_line(lines[0], ends_line=True)]

    def _classify_line(self, line: str, ends_line: bool) -> Line:
        is_after_blank, self._is_after_blank = self._is_after_blank, not line.strip()
        text = line.lstrip(" \t")
        indent = line[: len(line) - len(text)]
        if len(indent.expandtabs(4)) >= 4 and not self._is_in_list:
            return Line("literal", text, indent, ends_line=ends_line)
        if is_after_blank and ends_line and _RULE.fullmatch(line.rstrip()):
            return Line("rule", "")
        if item := _ITEM.match(line):
            self._is_in_list = True
            return Line("item", line[item.end() :], item[0], ends_line=ends_line)
        self._is_in_list &= bool(indent) or not text
        if quote := _QUOTE.match(line):
            return Line("quote", line[quote.end() :], quote[0], ends_line=ends_line)
        if (heading := _HEADING.match(line)) and not line[heading.end()].islower():
            level = len(heading[1])
            if level > 1 or is_after_blank:
                # A single # stays visible, because it may start a code comment.
                return Line("heading", line[heading.end() :], heading[0] if level == 1 else "", level, ends_line)
        return Line("text", text, indent, ends_line=ends_line)


def split_blocks(text: str) -> list[Block]:
    splitter = BlockSplitter()
    return splitter.feed(text) + splitter.peek_tail()


def extract_code_blocks(text: str) -> list[str]:
    """Return each non-empty fenced block verbatim, without the fence's indentation and the final newline."""
    return [block.code.removesuffix("\n") for block in find_code_blocks(text) if block.code]


def _get_first_fragment(text: str) -> str:
    """Return a prefix of `text` that ends after a space, outside inline markup if one of the last 40 spaces is."""
    break_offsets = [space.end() for space in re.finditer(" ", text) if space.end() > len(text) // 2][:-41:-1]
    for end in break_offsets:
        fragment = text[:end]
        if not any(fragment.count(delimiter) % 2 for delimiter in ("`", "**", "$")) and fragment.count(
            r"\("
        ) == fragment.count(r"\)"):
            return fragment
    return text[: break_offsets[0]] if break_offsets else text


def _is_outside_comment(code: str) -> bool:
    """Fragments are highlighted independently, so `code` should not end inside a multiline string or comment."""
    return not any(code.count(delimiter) % 2 for delimiter in ('"""', "'''", "`")) and code.rfind("/*") <= code.rfind(
        "*/"
    )


def _parse_alignments(divider: str, header: str) -> tuple[str, ...]:
    cells = [cell.strip() for cell in divider.strip("|").split("|")]
    if "|" not in divider or not all(map(_DIVIDER_CELL.fullmatch, cells)):
        return ()
    if len(_split_cells(header, len(cells))) != len(cells):
        return ()
    return tuple("left" if cell[-1] != ":" else "center" if cell[0] == ":" else "right" for cell in cells)


def _split_cells(line: str, column_count: int) -> tuple[str, ...]:
    """If `line` has delimiters padded with spaces, an unpadded pipe is cell content, as in |x|."""
    row = line.strip()
    inner = row[1:].removesuffix("|") if row.startswith("|") else row.removesuffix(" |")
    pipes = [match.start() for match in _PIPE.finditer(inner) if match[1]]
    borders = [offset for offset in pipes if offset and inner[offset - 1 : offset + 2] == " | "] or (
        pipes if column_count > 1 else []
    )
    if len(borders) != column_count - 1:
        return (row,)
    return tuple(
        inner[start + 1 : end].strip() for start, end in zip([-1, *borders], [*borders, len(inner)], strict=True)
    )
