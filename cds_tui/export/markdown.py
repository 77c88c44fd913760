"""A session as Markdown. Text that a viewer would alter goes into code, so it is exact in the source too."""

import re
from collections.abc import Iterator
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from cds_engine import Turn
from cds_tui.text.escaping import build_backtick_fence, escape_controls, fence_code

_PARSER = MarkdownIt("commonmark")
_LINE_SYNTAX = re.compile(
    r"""
    [\\`~\[$\t] | \s\s | <\S | &\#?\w+; | :[\w+-]+:   # escapes, code, links, maths, HTML, entities and emoji
    | \*\S | \S\* | (?<![^\W_])_ | _(?![^\W_])        # emphasis
    | ^(?:[\s>\#*+-] | \d+[.)](?:\s|$)) | [\s\#]$     # block markers
    """,
    re.VERBOSE,
)
_PROSE_SYNTAX = re.compile(r"<|!\[|\]\(|\]:|```|~~~|\*|__")
_OPERAND_END = re.compile(r"[A-Za-z0-9)\]]\Z")
_THEMATIC_BREAK = "\n\n---\n"


class MarkdownMarkup:
    def render_page(self, title: str, body: Iterator[str]) -> str:
        return "\n\n".join([self.render_heading(title, 1), *body]) + "\n"

    def render_heading(self, text: str, level: int) -> str:
        return f"{'#' * level} {_escape_line(' '.join(escape_controls(text).split()))}"

    def render_question(self, text: str) -> str:
        text = escape_controls(text)
        return fence_code(text) if "\n" in text or _LINE_SYNTAX.search(text) else text

    def render_note(self, text: str) -> str:
        text = escape_controls(text)
        return fence_code(text) if "\n" in text else f"> {_escape_line(text)}"

    def render_prose(self, text: str, *, is_answer: bool = False) -> str:
        text = escape_controls(text).strip("\n")
        return fence_code(text) if _needs_fence(text) else text

    def render_details(self, title: str, sections: list[tuple[str, str]]) -> str:
        body = (fence_code(escape_controls(text), language or "text") for language, text in sections)
        return "\n\n".join([self.render_note(title), *body])

    def render_plots(self, turn: Turn) -> str:
        return ""


def _escape_line(line: str) -> str:
    if not _LINE_SYNTAX.search(line):
        return line
    backticks = build_backtick_fence(line, min_length=1)
    return f"{backticks} {line} {backticks}"


def _needs_fence(text: str) -> bool:
    """Whether a viewer would run HTML, fetch an image or hide characters, or an open fence would absorb the rest."""
    if not _PROSE_SYNTAX.search(text):
        return False
    environment: dict[str, object] = {}
    tokens = _PARSER.parse(text + _THEMATIC_BREAK, environment)
    return tokens[-1].type != "hr" or bool(environment.get("references")) or any(map(_is_unsafe, tokens))


def _is_unsafe(token: Token) -> bool:
    children = token.children or []
    return (
        token.type in ("html_block", "html_inline", "image")
        # Viewers differ in which links they reject, so one that this parser rejected counts too.
        or (token.type == "text" and "](" in token.content)
        or any(_is_accidental_emphasis(*pair) for pair in pairwise([token, *children]))
        or any(map(_is_unsafe, children))
    )


def _is_accidental_emphasis(previous: Token, token: Token) -> bool:
    """Match the operators of `2*3*4` and the underscores of `__init__`."""
    follows_operand = previous.type == "text" and bool(_OPERAND_END.search(previous.content))
    return token.type in ("em_open", "strong_open") and (follows_operand or token.markup == "__")
