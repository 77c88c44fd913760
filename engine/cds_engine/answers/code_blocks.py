"""Fenced code blocks, as CommonMark defines them."""

import functools
import re
from dataclasses import dataclass

lazy from markdown_it import MarkdownIt


@dataclass(frozen=True, slots=True)
class CodeBlock:
    """`text[start:end]` is the block's lines, fences included. `code` has LF line ends and no container indent."""

    info: str
    code: str
    start: int
    end: int
    is_closed: bool

    @property
    def language(self) -> str:
        """The first word of `info` in lower case, or an empty string."""
        return "".join(self.info.lower().split()[:1])


def find_code_blocks(text: str) -> list[CodeBlock]:
    """Return every fenced block in order, including those in lists and quotes and an unclosed last one."""
    if "```" not in text and "~~~" not in text:
        return []
    offsets = [0, *(line_end.end() for line_end in re.finditer(r"\r\n?|\n", text)), len(text)]
    blocks = []
    for token in _create_parser().parse(text if text.endswith(("\r", "\n")) else f"{text}\n"):
        if token.type == "fence" and token.map:
            first_line, end_line = token.map
            is_closed = end_line - first_line == token.content.count("\n") + 2
            blocks.append(
                CodeBlock(token.info.strip(), token.content, offsets[first_line], offsets[end_line], is_closed)
            )
    return blocks


def mask_code_blocks(text: str) -> str:
    """Replace each block with NUL characters, so that a search skips code and its offsets apply to `text`."""
    parts, offset = [], 0
    for block in find_code_blocks(text):
        parts += [text[offset : block.start], "\0" * (block.end - block.start - 1), "\n"]
        offset = block.end
    return "".join([*parts, text[offset:]])


@functools.cache
def _create_parser() -> MarkdownIt:
    # With HTML on, a tag such as <answer> would hide a fence on the next line.
    return MarkdownIt("commonmark", {"html": False}).disable(["inline", "reference", "lheading"])
