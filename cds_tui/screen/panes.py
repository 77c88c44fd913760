"""The three panes, rendered from a `State`. The main screen and the replay screen share them."""

from functools import partial

from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.widget import Widget

from cds_tui.screen import metrics
from cds_tui.screen.controller import render_controller_log
from cds_tui.screen.drawing import MUTED, Drawing, Renderer, TransparentContainer, render_title
from cds_tui.screen.trace import Trace
lazy from cds_engine import State, Turn

FRAME_SECONDS = 0.1
"""Minimum interval between redraws; events within it are batched."""
_SIDE_PANE_FIELDS = ("profile", "rounds", "targets", "log", "outcome")


class SidePane(VerticalScroll):
    FOCUS_ON_CLICK = False

    def __init__(self, name: str, placeholder: str, *, id: str, auto_scroll: bool = False) -> None:
        self._placeholder_renderer: Renderer = lambda _: Content.styled(placeholder, MUTED)
        self._drawing = Drawing(self._placeholder_renderer)
        super().__init__(self._drawing, id=id, classes="pane")
        self._heading = name
        self._auto_scroll = auto_scroll

    def on_mount(self) -> None:
        self.set_content(None)

    def set_content(self, renderer: Renderer | None, heading: str = "") -> None:
        self.border_title = render_title(heading or self._heading)
        self._drawing.set_renderer(renderer or self._placeholder_renderer)
        if self._auto_scroll and not self.is_anchored:
            self.anchor()


class Panes(Horizontal, TransparentContainer):
    def __init__(self, welcome: Widget) -> None:
        self.trace = Trace(welcome)
        self._metrics_pane = SidePane(
            "Demand and risk", "What the question still demands, and how risky the work looks.", id="metrics"
        )
        self._log_pane = SidePane(
            "Controller", "Each step that it chooses, and what you tell it.", id="log", auto_scroll=True
        )
        super().__init__(self.trace, TransparentContainer(self._metrics_pane, self._log_pane, id="side"))
        self._turn: Turn | None = None

    def show_state(self, state: State) -> None:
        self.trace.show_state(state)
        previous_turn, turn = self._turn, state.turn
        self._turn = turn
        if turn is None:
            self._metrics_pane.set_content(None)
            self._log_pane.set_content(None)
        elif previous_turn is None or any(
            getattr(previous_turn, field) is not getattr(turn, field) for field in _SIDE_PANE_FIELDS
        ):
            self._metrics_pane.set_content(partial(metrics.render_metrics, turn), metrics.get_heading(turn))
            self._log_pane.set_content(partial(render_controller_log, turn))

    def scroll_page(self, direction: int) -> None:
        pane = next((side for side in (self._metrics_pane, self._log_pane) if side.has_focus), self.trace)
        pane.scroll_relative(y=direction * max(1, pane.size.height - 2), animate=False, immediate=True)
