"""Render Markdown as HTML with no scripts or external resources."""

from collections.abc import Iterable
from html import escape

from cds_tui.text.blocks import Block, Code, Line, Table, split_blocks
from cds_tui.text.escaping import escape_controls
from cds_tui.text.spans import Span, highlight_code, parse_inline, parse_line_spans

# light-dark() follows the page's own color-scheme.
STYLESHEET = """
.prose { white-space: pre-wrap; overflow-wrap: anywhere; tab-size: 4 }
.prose > * { margin: 0; min-height: 1lh }
.prose > div { display: flex }
.prose > hr { min-height: 0; border: 0; border-top: 1px solid #8886 }
.prose pre { white-space: pre-wrap; padding: .6em .8em; border-radius: 6px; background: #8881 }
.prose table { border-collapse: collapse }
.prose th, .prose td { border: 1px solid #8886; padding: .2em .6em }
.prose .left { text-align: left }
.prose .center { text-align: center }
.prose .right { text-align: right }
.prose .marker { flex: none; max-width: 50% }
.prose .literal { font-family: monospace }
.prose .quote, .prose .comment { font-style: italic }
.prose .comment { color: light-dark(#596273, #9aa4b5) }
.prose .marker, .prose .name, .prose a { color: light-dark(#2459a8, #8ab4f0) }
.prose .keyword, .prose .maths { color: light-dark(#7040a8, #c3a6ee) }
.prose .string { color: light-dark(#22683c, #93cc9f) }
.prose .number { color: light-dark(#835400, #e5c07f) }
"""


def to_html(text: str) -> str:
    """Return a `<div class="prose">` element, which requires `STYLESHEET`."""
    groups: list[list[Block]] = []
    is_continuation = False
    for block in split_blocks(escape_controls(text)):
        if not (is_continuation if isinstance(block, Line) else not block.is_first):
            groups.append([])
        groups[-1].append(block)
        is_continuation = isinstance(block, Line) and not block.ends_line
    return f'<div class="prose">{"".join(map(_render_element, groups))}</div>'


def _render_element(fragments: list[Block]) -> str:
    first, content = fragments[0], "".join(map(_render_content, fragments))
    if isinstance(first, Code):
        return f"<pre><code>{content}</code></pre>"
    if isinstance(first, Table):
        return f"<table>{content}</table>"
    if first.kind == "rule":
        return "<hr>"
    marker = f'<span class="marker">{escape(first.marker)}</span>' if first.marker else ""
    if first.kind == "heading":
        return f"<h{first.level}>{marker}{content}</h{first.level}>"
    return f'<div class="{first.kind}">{marker}<span>{content}</span></div>'


def _render_content(block: Block) -> str:
    if isinstance(block, Table):
        return "".join(
            _render_table_row(row, block.alignments, block.is_first and not y) for y, row in enumerate(block.rows)
        )
    return _render_spans(highlight_code(block) if isinstance(block, Code) else parse_line_spans(block))


def _render_table_row(cells: tuple[str, ...], alignments: tuple[str, ...], is_header: bool) -> str:
    if len(cells) < len(alignments):
        return f'<tr><td colspan="{len(alignments)}">{_render_spans(parse_inline(cells[0]))}</td></tr>'
    tag = "th" if is_header else "td"
    elements = (
        f'<{tag} class="{alignment}">{_render_spans(parse_inline(cell))}</{tag}>'
        for cell, alignment in zip(cells, alignments, strict=True)
    )
    return f"<tr>{''.join(elements)}</tr>"


def _render_spans(spans: Iterable[Span]) -> str:
    parts = []
    for text, role, bold in spans:
        html = escape(text)
        if role == "link":
            html = f'<a href="{html}" rel="noreferrer">{html}</a>'
        elif role == "code":
            html = f"<code>{html}</code>"
        elif role:
            html = f'<span class="{role}">{html}</span>'
        parts.append(f"<strong>{html}</strong>" if bold else html)
    return "".join(parts)
