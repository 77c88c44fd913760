"""A session as one self-contained page."""

from collections.abc import Iterator

from cds_engine import Turn
from cds_tui.text import page as prose
from cds_tui.text.escaping import fence_code
from cds_tui.views import svg
from cds_tui.views.page import render_element, render_page
from cds_tui.views.series import build_plots

_STYLESHEET = "p.muted { margin: .4rem 0 } h1, h3, p.muted, summary { white-space: pre-wrap }"


class HtmlMarkup:
    def render_page(self, title: str, body: Iterator[str]) -> str:
        return render_page(title, body, prose.STYLESHEET + svg.STYLESHEET + _STYLESHEET)

    def render_heading(self, text: str, level: int) -> str:
        return render_element(f"h{level}", text)

    def render_question(self, text: str) -> str:
        return render_element("div", text, "verbatim")

    def render_note(self, text: str) -> str:
        return render_element("p", text, "muted")

    def render_prose(self, text: str, *, is_answer: bool = False) -> str:
        return f'<div class="card">{prose.to_html(text)}</div>' if is_answer else prose.to_html(text)

    def render_details(self, title: str, sections: list[tuple[str, str]]) -> str:
        body = (
            prose.to_html(fence_code(text, language)) if language else render_element("div", text, "verbatim card")
            for language, text in sections
        )
        return f"<details>{render_element('summary', title)}{''.join(body)}</details>"

    def render_plots(self, turn: Turn) -> str:
        figures = "".join(svg.render_figure(plot, "round") for plot in build_plots(turn))
        return figures and f'<div class="plots">{figures}</div>'
