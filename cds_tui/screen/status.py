"""The bars below the panes: messages, run status and key hints."""

from collections.abc import Mapping
from functools import partial

from textual.content import Content

from cds_tui.screen.drawing import MUTED, Drawing, justify_line, render_key_hints, wrap_hanging
from cds_tui.screen.keys import format_key
from cds_tui.screen.metrics import render_bar
from cds_tui.text.escaping import fit_line
from cds_tui.views.formatting import format_duration, format_usage
from cds_tui.views.labels import describe_activity, describe_pause, describe_phase, describe_wait
lazy from cds_engine import Settings, Turn
lazy from cds_engine.events import ModelLoading

_MAX_MESSAGE_CELLS = 600
_PHASE_STYLES = {
    "working": ("●", "$text-primary"),
    "forced": ("»", "$text-accent"),
    "paused": ("‖", "$text-warning"),
    "solved": ("✓", "$text-success"),
    "unsettled": ("!", "$text-warning"),
    "error": ("✗", "$text-error"),
}
_GLOBAL_HINTS = {"sessions": "sessions", "palette": "palette", "help": "help"}


class StatusBars:
    def __init__(self, keys: Mapping[str, str], startup_error: str) -> None:
        self.message_bar, self.status, self.hints = Drawing(id="messages"), Drawing(id="status"), Drawing(id="keys")
        self._keys = keys
        self._run_notice = Content()
        self.show_message(startup_error, is_error=True)
        self.status.set_renderer(lambda _: Content.styled("○ starting", MUTED))
        self._show_hints(None)

    def show_message(self, text: str, *, is_error: bool = False) -> None:
        """Display `text` until the user's next action."""
        self._message = (fit_line(text, _MAX_MESSAGE_CELLS), is_error)
        self._update_message_bar()

    def show_turn(
        self, turn: Turn | None, settings: Settings, model: str, loading: ModelLoading | None, now: float
    ) -> None:
        self._run_notice = self._render_run_notice(turn, loading, now)
        self._update_message_bar()
        self.status.set_renderer(partial(render_status_line, turn, settings, model, now))
        self._show_hints(turn)

    def _update_message_bar(self) -> None:
        (message, is_error), run_notice = self._message, self._run_notice
        prefix, style = ("! ", "$text-error") if is_error else ("· ", "")

        def render_messages(width: int) -> Content:
            reply = (
                wrap_hanging(Content.styled(prefix, style), Content.styled(message, style), width) if message else []
            )
            return Content("\n").join([run_notice, *reply] if run_notice else reply)

        self.message_bar.display = bool(message or run_notice)
        self.message_bar.set_renderer(render_messages)

    def _render_run_notice(self, turn: Turn | None, loading: ModelLoading | None, now: float) -> Content:
        if turn and turn.pause:
            return Content.styled(fit_line(describe_pause(turn), _MAX_MESSAGE_CELLS), "$text-warning")
        is_loading_visible = loading and (loading.fraction is not None or (turn and turn.may_work))
        if waiting := (turn and turn.waiting) or (loading if is_loading_visible else None):
            text = fit_line(describe_wait(waiting, now), _MAX_MESSAGE_CELLS)
            if waiting.type == "retrying":
                return Content.styled(text, "$text-warning")
            progress = Content() if waiting.fraction is None else render_bar(waiting.fraction, 16, "$primary") + " "
            return progress + Content.styled(text, MUTED)
        if turn and turn.outcome and turn.outcome.status == "error":
            retry, model = format_key(self._keys, "resume"), format_key(self._keys, "model")
            return Content.styled(f"The run is kept. {retry} retries it; {model} takes another model.", "$text-warning")
        return Content()

    def _show_hints(self, turn: Turn | None) -> None:
        hints = [
            (format_key(self._keys, action), label)
            for action, label in (_get_action_labels(turn) | _GLOBAL_HINTS).items()
        ]
        self.hints.set_renderer(partial(render_key_hints, hints))


def _get_action_labels(turn: Turn | None) -> dict[str, str]:
    if turn is None:
        return {"model": "model", "stop": "quit"}
    if turn.outcome is None:
        pause = "resume" if turn.pause else "pause"
        steering = {} if turn.forced else {"pause": pause, "targets": "targets", "answer": "answer now"}
        return steering | {"stop": "stop"}
    if turn.outcome.answered:
        evidence = {"evidence": "evidence"} if turn.checks or turn.programs else {}
        return {"copy": "copy", **evidence, "targets": "targets", "plot": "plot", "new": "new"}
    if turn.outcome.status == "error":
        return {"resume": "retry", "model": "model", "stop": "quit"}
    return {"resume": "go on", "answer": "answer now", "stop": "quit"}


def render_status_line(turn: Turn | None, settings: Settings | None, model: str, now: float, width: int) -> Content:
    """Left-align the phase; right-align as much of the model, method, mode and usage as fits `width`."""
    kind: str | None = (turn.outcome.status if turn.outcome else turn.phase) if turn else None
    if kind == "solved" and turn and turn.outcome and turn.outcome.evidence == "unsettled":
        kind = "unsettled"
    mark, style = _PHASE_STYLES.get(kind or "", ("■", "$text-warning") if turn else ("○", MUTED))
    phase = Content.styled(f"{mark} {describe_phase(turn)}", f"bold {style}")
    activity = describe_activity(turn, now) if turn and (turn.pause or not turn.waiting) else ""
    seconds = format_duration(turn.get_elapsed_seconds(now)) if turn and turn.outcome else ""
    if turn and not turn.outcome and turn.get_elapsed_seconds(now) >= 1:
        seconds = format_duration(int(turn.get_elapsed_seconds(now))).replace(".0", "")
    setting_labels = [settings.method] if settings else []
    setting_labels += [f"{settings.mode} mode"] if settings and settings.mode != "free" else []
    setting_labels += [f"effort {settings.effort}"] if settings and settings.effort else []
    usage = format_usage(turn.usage) if turn and turn.bill else ""
    name = fit_line(model, 40)
    layouts = [
        ((activity, seconds), (name, *setting_labels, usage)),
        ((activity,), (fit_line(name, 14), *setting_labels, usage)),
        ((activity,), (usage or name,)),
        ((), (usage,)),
    ]
    for details, metadata in layouts:
        left = phase + "".join(f" · {detail}" for detail in details if detail)
        right = Content.styled(fit_line(" · ".join(filter(None, metadata)), width), MUTED)
        if left.cell_length + right.cell_length + 2 <= width:
            break
    return justify_line(left, right, width)
