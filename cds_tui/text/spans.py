"""Parse a block's content into spans that each have one role. The terminal and HTML renderers share them."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

lazy from markdown_it import MarkdownIt
lazy from markdown_it.rules_inline import StateInline
lazy from pygments.lexer import Lexer
lazy from pygments.lexers import get_lexer_by_name
lazy from pygments.util import ClassNotFound

from cds_tui.text.blocks import Code, Line
from cds_tui.text.escaping import escape_controls
from cds_tui.text.latex import to_unicode

_MARKUP = re.compile(r"[`$]|\*\*|\\[(\[]|\]\(")
_MATHS = re.compile(
    r"""(?<![\w\\$])\$\$([^$`]{1,2000})\$\$(?!\w)
    | (?<![A-Za-z0-9\\$])\$(?![ (]*\$)([^$`\n]{1,500})(?<!\\)\$(?![A-Za-z0-9_{($])
    | (?<![A-Za-z0-9\\/'^])\\\(((?:(?!\\\()[^`]){1,500}?)\\\)
    | (?<![A-Za-z0-9\\/'^])\\\[((?:(?!\\\[)[^`]){1,2000}?)\\\]""",
    re.VERBOSE,
)
# Between two dollar signs, these patterns indicate currency or shell variables.
_NOT_MATHS = re.compile(r"^\s|[\s,;:/=+*.\"-]$|^\d.*[A-Za-z]{2}")
_UNSPACED_SCRIPTS = "\u3000-\u9fff\uff00-\uffef"
_OPENS_BOLD = re.compile(rf"(?<![^\s(\[\"“—{_UNSPACED_SCRIPTS}])\*\*(?=[^\s*/,)])")
_CLOSES_BOLD = re.compile(rf"(?<=[^\s*/(])\*\*(?![^\s.,:;!?)\]\"'’”—{_UNSPACED_SCRIPTS}])(?!\.\d)")
_CODE_ROLES = (
    ("Token.Comment", "comment"),
    ("Token.Keyword", "keyword"),
    ("Token.Operator.Word", "keyword"),
    ("Token.Literal.String", "string"),
    ("Token.Literal.Number", "number"),
    ("Token.Name.Function", "name"),
    ("Token.Name.Class", "name"),
    ("Token.Name.Builtin", "name"),
    ("Token.Name.Tag", "name"),
)
_MAX_HIGHLIGHTED_LINE = 400  # some lexers slow down sharply on long lines
_BLOCK_CACHE_SIZE = 4096  # speeds up laying out a long text again, at another width or as the answer


class Span(NamedTuple):
    text: str
    role: str = ""  # heading, marker, quote, border, code, maths, link, or one of the roles in code
    bold: bool = False


def load_libraries() -> None:
    """Preload the slow imports that maths and code rendering need. May be called from another thread."""
    parse_inline(r"$\alpha$")
    _get_lexer("python")


def parse_line_spans(line: Line) -> list[Span]:
    """Parse `line.text`; `line.marker` is not included."""
    if line.kind == "literal":
        return [Span(line.text)]
    if line.kind in ("heading", "quote"):
        return [
            Span(text, role or line.kind, bold or line.kind == "heading")
            for text, role, bold in parse_inline(line.text)
        ]
    return list(parse_inline(line.text))


@lru_cache(maxsize=_BLOCK_CACHE_SIZE)
def parse_inline(text: str) -> tuple[Span, ...]:
    """Parse code, maths, bold and web links in `text`. A link's URL is displayed after its label."""
    if not _MARKUP.search(text):
        return (Span(text),)
    spans: list[Span] = []
    opener_index: int | None = None
    link: dict[str, str | int | float] = {}
    for token in _create_parser().parseInline(text)[0].children or ():
        if token.type == "stars" and token.meta["closes"] and opener_index is not None:
            spans[opener_index:] = [span._replace(bold=True) for span in spans[opener_index + 1 :]]
            opener_index = None
        elif token.type == "link_open":
            link = token.attrs
        elif token.type == "link_close":
            title = f' "{link["title"]}"' if "title" in link else ""
            # The parser decodes entities here, which can encode control characters.
            spans += [Span(" ("), Span(escape_controls(str(link["href"])), "link"), Span(escape_controls(title) + ")")]
        elif token.content:
            if token.type == "stars" and token.meta["opens"]:
                opener_index = len(spans)
            spans.append(Span(token.content, {"code_inline": "code", "maths": "maths"}.get(token.type, "")))
    return tuple(spans)


@lru_cache(maxsize=_BLOCK_CACHE_SIZE)
def highlight_code(code: Code) -> Sequence[Span]:
    lexer = _get_lexer(code.language.lower()) if code.language else None
    if lexer is None or max(map(len, code.text.split("\n"))) > _MAX_HIGHLIGHTED_LINE:
        return [Span(code.text)]
    runs = groupby(lexer.get_tokens_unprocessed(code.text), key=lambda token: _get_code_role(token[1]))
    spans = [Span("".join(text for _, _, text in tokens), role) for role, tokens in runs]
    return spans if "".join(span.text for span in spans) == code.text else [Span(code.text)]


@cache
def _get_code_role(kind: object) -> str:
    return next((role for prefix, role in _CODE_ROLES if str(kind).startswith(prefix)), "")


@lru_cache(maxsize=64)
def _get_lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


@cache
def _create_parser() -> MarkdownIt:
    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return url.startswith(("https://", "http://"))  # a[i](x) is not a link

        def normalizeLink(self, url: str) -> str:
            return url

    parser = Parser("zero").enable(["backticks", "link"])
    parser.inline.ruler.before("backticks", "maths", _parse_maths)
    parser.inline.ruler.before("backticks", "stars", _parse_bold_delimiter)
    return parser


def _parse_maths(state: StateInline, silent: bool) -> bool:
    match = _MATHS.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    source = match[match.lastindex or 0]
    if match[2] and _NOT_MATHS.search(source) and not (source[0] == source[-1] == " " and re.search(r"[\\^]", source)):
        return False
    if not silent:
        state.push("maths", "", 0).content = to_unicode(source) or match[0]
    state.pos = match.end()
    return True


def _parse_bold_delimiter(state: StateInline, silent: bool) -> bool:
    opens, closes = (bool(rule.match(state.src, state.pos, state.posMax)) for rule in (_OPENS_BOLD, _CLOSES_BOLD))
    if not (opens or closes):
        return False
    if not silent:
        token = state.push("stars", "", 0)
        token.content, token.meta = "**", {"opens": opens, "closes": closes}
    state.pos += 2
    return True
