"""Play back a saved session in the three panes, without calling a model."""

import time
from functools import partial
from typing import NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import Static

from cds_engine import Saved
from cds_tui.screen import modals
from cds_tui.screen.drawing import MUTED, Drawing, justify_line, render_key_hints, render_plain
from cds_tui.screen.metrics import render_bar
from cds_tui.screen.panes import FRAME_SECONDS, Panes
from cds_tui.screen.status import render_status_line
from cds_tui.text.escaping import fit_line
from cds_tui.views.replay import Replay

SPEEDS = (0.25, 0.5, 1, 2, 4, 8, 16, 64)


class ForkPoint(NamedTuple):
    turn: int
    round: int


class ReplayScreen(Screen[ForkPoint | None]):
    AUTO_FOCUS = ""
    BINDINGS = [
        Binding("space", "play", priority=True),
        Binding("left", "step(-1)", priority=True),
        Binding("right", "step(1)", priority=True),
        Binding("left_square_bracket,shift+left", "round(-1)"),
        Binding("right_square_bracket,shift+right", "round(1)"),
        Binding("home", "jump(0)", priority=True),
        Binding("end", "jump(1)", priority=True),
        Binding("plus,equals_sign", "speed(1)"),
        Binding("minus", "speed(-1)"),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("ctrl+f", "fold"),
        Binding("p,f2", "plot"),
        Binding("f", "fork"),
        Binding("escape,q,ctrl+c", "dismiss(None)"),
    ]

    def __init__(self, saved: Saved) -> None:
        super().__init__()
        self._saved = saved
        self._replay = Replay(saved.events)
        self._speed: float = 1
        self._timer: Timer | None = None
        self._panes = Panes(Static("This session contains no question."))
        self._status, self._progress_bar, self._hints = (
            Drawing(id="status"),
            Drawing(id="replay-progress"),
            Drawing(id="keys"),
        )

    def compose(self) -> ComposeResult:
        yield self._panes
        if self._saved.corruption_error:
            yield Static(render_plain(self._saved.corruption_error, "$text-warning"), id="messages")
        yield from (self._status, self._progress_bar, self._hints)

    def on_mount(self) -> None:
        self._advance_playback(time.monotonic())

    def action_play(self) -> None:
        if self._timer:
            self._pause_playback()
            return
        if self._replay.is_at_end:
            self._replay.seek(0)
        self._advance_playback(time.monotonic())

    def action_step(self, count: int) -> None:
        self._replay.step_events(count)
        self._pause_playback()

    def action_round(self, count: int) -> None:
        self._replay.step_round(count)
        self._pause_playback()

    def action_jump(self, fraction: int) -> None:
        self._replay.seek(fraction * len(self._replay.events))
        self._pause_playback()

    def action_speed(self, step: int) -> None:
        self._speed = SPEEDS[min(max(SPEEDS.index(self._speed) + step, 0), len(SPEEDS) - 1)]
        if self._timer:
            self._timer.stop()
            self._advance_playback(time.monotonic())
        self._redraw_screen()

    def action_page(self, direction: int) -> None:
        self._panes.scroll_page(direction)

    def action_fold(self) -> None:
        self._panes.trace.toggle_rounds()

    def action_plot(self) -> None:
        if turn := self._replay.state.turn:
            self._pause_playback()
            self.app.push_screen(modals.create_plot_dialog(turn, self.app.current_theme))

    def action_fork(self) -> None:
        if self._replay.state.turn:
            self.dismiss(ForkPoint(*self._replay.fork_point))

    def _advance_playback(self, shown_at: float) -> None:
        """Apply every event that is due. `shown_at` is the monotonic time at which the previous one was due."""
        replay, now = self._replay, time.monotonic()
        while not replay.is_at_end and shown_at + replay.get_delay(self._speed) <= now:
            shown_at += replay.get_delay(self._speed)
            replay.step_events()
        delay = max(shown_at + replay.get_delay(self._speed) - now, FRAME_SECONDS)
        self._timer = None if replay.is_at_end else self.set_timer(delay, partial(self._continue_playback, shown_at))
        self._redraw_screen()

    def _continue_playback(self, shown_at: float) -> None:
        if self._timer:  # Playback may have been paused since this callback was queued.
            self._advance_playback(shown_at)

    def _pause_playback(self) -> None:
        if self._timer:
            self._timer.stop()
        self._timer = None
        self._redraw_screen()

    def _redraw_screen(self) -> None:
        replay, turn = self._replay, self._replay.state.turn
        settings = turn.settings if turn else None
        model, event_time = settings.model.id if settings else "", replay.events[replay.position - 1].at
        self._panes.show_state(replay.state)
        self._status.set_renderer(lambda width: render_status_line(turn, settings, model, event_time, width))
        self._progress_bar.set_renderer(self._render_progress)
        play_hint = ("space", "pause" if self._timer else "play")
        hints = [play_hint, ("←→", "event"), ("[ ]", "round"), ("- +", "speed"), ("f", "fork here"), ("p", "plot")]
        self._hints.set_renderer(lambda width: render_key_hints([*hints, ("esc", "close")], width))

    def _render_progress(self, width: int) -> Content:
        replay = self._replay
        playback_state = "playing" if self._timer else "ended" if replay.is_at_end else "paused"
        left = Content.styled(f"Replay {playback_state} {self._speed:g}×", "bold $text-accent")
        left += Content.styled(f"  {fit_line(self._saved.state.title, 80)}", MUTED)
        position = f" {replay.position}/{len(replay.events)}"
        return justify_line(
            left, render_bar(replay.position / len(replay.events), width // 4, "$accent") + position, width
        )
