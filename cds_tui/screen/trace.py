"""The reasoning pane: every turn of the chat. Older turns are mounted only when the user scrolls to them."""

from textual.binding import Binding
from textual.widget import Widget

from cds_tui.screen.blocks import Fold, Group, RowView, create_view
from cds_tui.screen.drawing import render_title
from cds_tui.screen.prose import ProseScroll
from cds_tui.screen.rows import Row, render_rows
from cds_tui.views.formatting import format_count
from cds_tui.views.transcript import build_transcript
lazy from cds_engine import State, Turn

TURN_BATCH_SIZE = 8


class TurnView(Group):
    def __init__(self, turn: Turn) -> None:
        super().__init__()
        self.turn = turn
        self._toggled: dict[str, bool] = {}
        self._rows: dict[str, tuple[Row, RowView]] = {}
        self._keeps_expanded = False

    def on_mount(self) -> None:
        self._update_rows()

    def show_turn(self, turn: Turn, *, keep_expanded: bool) -> None:
        """With `keep_expanded`, no row collapses automatically, because the user may be reading it."""
        if turn is not self.turn or keep_expanded != self._keeps_expanded:
            self.turn, self._keeps_expanded = turn, keep_expanded
            self._update_rows()

    def toggle_rounds(self) -> None:
        keys = [f"round/{round.number}" for round in self.turn.rounds]
        self._toggled |= dict.fromkeys(
            keys, not all(key in self._rows and self._rows[key][0].is_expanded for key in keys)
        )
        self._update_rows()

    def on_fold_toggled(self, message: Fold.Toggled) -> None:
        self._toggled[message.row.id] = not message.row.is_expanded
        self._update_rows()

    def _is_expanded(self, key: str, default: bool) -> bool:
        is_kept_expanded = self._keeps_expanded and key in self._rows and self._rows[key][0].is_expanded
        return self._toggled.get(key, default or is_kept_expanded)

    def _update_rows(self) -> None:
        if not self.is_running:
            return
        rows = list(render_rows(build_transcript(self.turn), self._is_expanded))
        previous_rows, self._rows = self._rows, {}
        previous: Widget | None = None
        for row in rows:
            old, view = previous_rows.pop(row.id, None) or (None, create_view(row))
            if old is None:
                self.mount(view, after=previous)
            elif old != row:
                if old.classes != row.classes:
                    view.set_classes(f"{row.widget} {row.classes}")
                view.show_row(row)
            self._rows[row.id], previous = (row, view), view
        if previous_rows:
            self.remove_children([view for _, view in previous_rows.values()])


class Trace(ProseScroll, can_focus=False):
    """Scrolls to the bottom automatically unless the user has scrolled up."""

    BINDINGS = [Binding("up", "move(-1)"), Binding("down", "move(1)")]

    def __init__(self, welcome: Widget) -> None:
        self._welcome = welcome
        self._earlier_fold = Fold(classes="fold aside")
        self._earlier_fold.display = False
        # The container's `min-height` top-aligns a short trace; the anchor alone would bottom-align it.
        self._container = Group(welcome, self._earlier_fold, id="page")
        super().__init__(self._container, id="trace", classes="pane")
        self.border_title = "Reasoning"
        self._state: State | None = None
        self._views: dict[int, TurnView] = {}

    @property
    def is_following(self) -> bool:
        return not self._anchor_released

    def follow_output(self) -> None:
        self.anchor(bool(self._views))

    def show_state(self, state: State) -> None:
        turns, previous_state = state.turns, self._state
        self._state = state
        self._welcome.display = not turns
        if previous_state is None or (previous_state.id, previous_state.name) != (state.id, state.name):
            fork = f"fork of {state.parent.id[:6]}" if state.parent else ""
            self.border_title = render_title(" · ".join(filter(None, ("Reasoning", state.name, fork))))
        first_index = max(0, len(turns) - TURN_BATCH_SIZE)
        is_same_session = (
            previous_state is not None
            and previous_state.id == state.id
            and first_index - 1 <= max(self._views, default=-1)
        )
        if (
            is_same_session
            and self._views
            and (not self.is_following or min(self._views) >= first_index - TURN_BATCH_SIZE)
        ):
            first_index = min(first_index, *self._views)
        for index in [index for index in self._views if not is_same_session or not first_index <= index < len(turns)]:
            self._views.pop(index).remove()
        if not is_same_session or not self.is_anchored:
            self.anchor(bool(turns))
        self._mount_from(first_index)
        for index, view in self._views.items():
            view.show_turn(turns[index], keep_expanded=not self.is_following)
        self._update_scroll_hint()

    def toggle_rounds(self) -> None:
        if self._views:
            self._views[max(self._views)].toggle_rounds()

    def focus_last_fold(self) -> bool:
        folds = self._get_folds()
        if folds:
            folds[-1].focus()
        return bool(folds)

    def action_move(self, step: int) -> None:
        folds = self._get_folds()
        index = next((index for index, fold in enumerate(folds) if fold.has_focus), 0) + step
        if 0 <= index < len(folds):
            folds[index].focus()
        else:
            self.scroll_relative(y=step, animate=False)

    def on_fold_toggled(self, message: Fold.Toggled) -> None:
        if message.row.id == "earlier":
            self._show_earlier()
        elif not message.row.is_expanded:
            # Disable auto-scroll, so that the expanded row stays in the viewport.
            self.release_anchor()
            self.call_after_refresh(self._check_anchor)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._update_scroll_hint()
        if new_value <= 0 < old_value and not self.is_following:
            self._show_earlier()

    def _update_scroll_hint(self) -> None:
        hint = None if self.is_following or self.scroll_y >= self.max_scroll_y else "↓ more below"
        if hint != self.border_subtitle:
            self.border_subtitle = hint

    def _get_folds(self) -> list[Fold]:
        return [fold for fold in self.query(Fold) if fold.display]

    def _show_earlier(self) -> None:
        if first_index := min(self._views, default=0):
            self.release_anchor()
            bottom_offset = self.max_scroll_y - self.scroll_y
            self._mount_from(max(0, first_index - TURN_BATCH_SIZE))
            self.call_later(self._restore_scroll, bottom_offset)

    async def _restore_scroll(self, bottom_offset: float) -> None:
        for view in list(self._views.values()):
            await view._mounted_event.wait()
        self.call_after_refresh(lambda: self.scroll_to(y=self.max_scroll_y - bottom_offset, animate=False))

    def _mount_from(self, first_index: int) -> None:
        assert self._state
        previous: Widget = self._earlier_fold
        for index, turn in enumerate(self._state.turns[first_index:], first_index):
            if index not in self._views:
                self._views[index] = TurnView(turn)
                self._container.mount(self._views[index], after=previous)
            previous = self._views[index]
        self._earlier_fold.display = first_index > 0
        if first_index:
            self._earlier_fold.show_row(Row("earlier", "fold", format_count(first_index, "earlier question")))
