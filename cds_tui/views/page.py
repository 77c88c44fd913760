"""The template of a self-contained HTML page: no scripts or external resources, and the system's colour scheme."""

from collections.abc import Iterable, Sequence
from html import escape

from cds_tui.text.escaping import escape_controls

_STYLESHEET = """
:root { color-scheme: light dark; --paper: light-dark(#fff, #161a21); --muted: light-dark(#566070, #9aa4b5);
  --rule: light-dark(#dde1e8, #313947); --shade: light-dark(#f3f5f8, #1f252f) }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; font: 16px/1.5 system-ui, sans-serif;
  background: var(--paper); color: light-dark(#1c222b, #d9dee7); overflow-wrap: anywhere }
body > h1 { font-size: 1.5rem; margin-bottom: 0 }
body > h2 { font-size: 1.2rem; margin-top: 2rem; border-bottom: 1px solid var(--rule) }
body > h3 { font-size: 1rem; margin: 1.4rem 0 .4rem }
.muted { color: var(--muted); font-size: .9em }
.card { background: var(--shade); border-radius: 8px; padding: .7rem 1rem }
.verbatim { white-space: pre-wrap }
summary { cursor: pointer; color: var(--muted) }
.figures { overflow-x: auto }
.figures table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .9em }
.figures :is(th, td) { padding: .25em .7em; border-bottom: 1px solid var(--rule); text-align: right; white-space: pre }
.figures :is(th, td):first-child { text-align: left; padding-left: 0 }
"""


def escape_html(value: str) -> str:
    """Escape `value` for use in an element or a quoted attribute."""
    return escape(escape_controls(value))


def render_element(tag: str, value: str, css_class: str = "") -> str:
    opening = f'{tag} class="{css_class}"' if css_class else tag
    return f"<{opening}>{escape_html(value)}</{tag}>"


def render_table(rows: Sequence[Sequence[str]]) -> str:
    """`rows[0]` is the header row."""
    lines = ("".join(render_element("td" if y else "th", cell) for cell in row) for y, row in enumerate(rows))
    return f'<div class="figures"><table>{"".join(f"<tr>{line}</tr>" for line in lines)}</table></div>'


def render_page(title: str, body: Iterable[str], stylesheet: str) -> str:
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{render_element('title', title)}<style>{_STYLESHEET}{stylesheet}</style></head><body>",
            render_element("h1", title),
            *body,
            "</body></html>\n",
        ]
    )
