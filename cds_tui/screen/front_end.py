"""The full-screen implementation of `chat.FrontEnd`: renders the state and opens dialogs for `Chat`."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from textual.timer import Timer

from cds_engine import Command, Event, Saved, State, load_session
from cds_tui.chat import Chat, slash
from cds_tui.chat.clipboard import copy_to_system
from cds_tui.chat.history import HistoryEntry, add_to_history, delete_with_history
from cds_tui.config import Config, load_config
from cds_tui.config.choices import ModelChoice
from cds_tui.config.preferences import update_config
from cds_tui.screen import modals
from cds_tui.screen.editor import run_external_editor
from cds_tui.screen.home_view import HomeView
from cds_tui.screen.keys import SCREEN_ACTIONS
from cds_tui.screen.models import ModelChooser
from cds_tui.screen.panes import FRAME_SECONDS
from cds_tui.screen.replay import ForkPoint, ReplayScreen
from cds_tui.screen.sessions import SessionBrowser, SessionSelection
from cds_tui.screen.targets import TargetsEditor
from cds_tui.text.escaping import fit_line
from cds_tui.views.labels import should_ring_bell


async def start_front_end(home: HomeView) -> ScreenFrontEnd:
    launch = home.launch
    config = await asyncio.to_thread(load_config, launch.flags)
    saved = await asyncio.to_thread(load_session, launch.replay) if launch.replay else None
    front = ScreenFrontEnd(home, config)
    front.redraw_screen()
    if saved:
        front.show_replay(saved, quit_on_close=True)
    else:
        front.model_chooser.start()
    return front


class ScreenFrontEnd:
    def __init__(self, home: HomeView, config: Config) -> None:
        self._home, self._app = home, home.app
        self._frame_timer: Timer | None = None
        self._clock_timer: Timer | None = None
        self._is_suspended = False
        self.chat = Chat(config, self, home.launch.session, models=home.launch.models)
        self.model_chooser = ModelChooser(home, self.chat, self._schedule_redraw)
        home.composer.get_completions = self.chat.complete_line

    async def close(self) -> None:
        self._is_suspended = True
        await self.chat.close()

    # Rendering

    def redraw_screen(self) -> None:
        for timer in (self._frame_timer, self._clock_timer):
            if timer:
                timer.stop()
        self._frame_timer = self._clock_timer = None
        home, turn = self._home, self.chat.state.turn
        running_turn = turn if turn and not turn.outcome else None
        settings = (running_turn and running_turn.settings) or self.chat.settings
        home.panes.show_state(self.chat.state)
        home.status_bars.show_turn(
            turn, settings, self.model_chooser.get_display_name(settings.model), self.model_chooser.loading, time.time()
        )
        home.composer.placeholder = fit_line(self.chat.placeholder, 200)
        if running_turn and not running_turn.pause:
            self._clock_timer = home.set_timer(1, self.redraw_screen)

    def _schedule_redraw(self) -> None:
        if not (self._frame_timer or self._is_suspended):
            self._frame_timer = self._home.set_timer(FRAME_SECONDS, self.redraw_screen)

    # User input

    async def submit_draft(self, draft: HistoryEntry, selected_item: str | ModelChoice | None) -> None:
        if not draft.text.strip() and selected_item:
            await self.select_item(selected_item)
            return
        try:
            if draft.text.strip() and not slash.parse_command(draft.text):
                self.model_chooser.confirm_choice(selected_item if isinstance(selected_item, ModelChoice) else None)
                self._home.panes.trace.follow_output()
            await self.chat.submit_line(draft.text, draft.pasted)
        except Exception:
            self._home.composer.restore_draft(draft)
            raise
        add_to_history(*draft, self.chat.state.id)
        self.model_chooser.preload_model()

    async def select_item(self, selected_item: str | ModelChoice | None) -> None:
        if isinstance(selected_item, ModelChoice):
            self.model_chooser.confirm_choice(selected_item)
        elif selected_item:
            await self.submit_draft(HistoryEntry(selected_item), None)

    async def handle_action(self, action: str) -> None:
        composer = self._home.composer
        if self._app.screen is not self._home:
            return  # A repeated key press must not open a second dialog.
        if action == "pause":
            self._home.set_focus(composer)
            self.chat.toggle_pause()
        elif action == "palette":
            self._app.push_screen(modals.create_palette(self._home.keys), self._handle_palette_choice)
        elif action != "stop" or self.chat.session.running:
            await self.chat.submit_line(f"/{action}")
        elif composer.text:
            composer.pop_draft()
        else:
            self.quit()

    async def copy_selection(self, text: str) -> None:
        self.copy(text)
        await asyncio.to_thread(copy_to_system, text)
        self.show("Copied the selection as it is shown. /copy takes the answer as it was written.")

    def _enqueue_line(self, line: str) -> None:
        self._home.enqueue_job(partial(self.chat.submit_line, line))

    def _handle_palette_choice(self, name: str | None) -> None:
        if name in SCREEN_ACTIONS:
            self._home.enqueue_job(partial(self._home.run_action, f"key({name!r})"))
        elif name and slash.COMMANDS[name].needs_argument:
            self._home.composer.prepend_command(f"/{name} ")
        elif name:
            self._enqueue_line(f"/{name}")

    # The `FrontEnd` protocol

    def on_event(self, event: Event) -> None:
        self._schedule_redraw()
        turn = self.chat.state.turn
        if turn and self._home.bell and not self._is_suspended and should_ring_bell(event, turn):
            self._app.bell()

    def on_switch(self) -> None:
        self.model_chooser.start()
        self.redraw_screen()

    def show(self, text: str) -> None:
        if "\n" in text:
            self._app.push_screen(modals.create_text_dialog(text))
        else:
            self._home.status_bars.show_message(text)

    def set_input(self, text: str) -> None:
        self._home.composer.set_draft(HistoryEntry(text, (text,)))

    def copy(self, text: str) -> None:
        self._app.copy_to_clipboard(text)

    def open_editor(self) -> None:
        self._home.enqueue_job(self._edit_draft)

    async def _edit_draft(self) -> None:
        self._is_suspended = True
        try:
            edited = await run_external_editor(self._app, self._home.composer.draft.text)
        finally:
            self._is_suspended = False
        if edited is not None:
            self.set_input(edited)

    def show_targets(self) -> None:
        turn = self.chat.turn
        should_pause = turn.may_work
        if should_pause:
            self.chat.toggle_pause()
        note = "Adding or rewording a target reopens the run." if turn.outcome else "The run is paused while you edit."
        editor = TargetsEditor(turn.targets, note)
        self._app.push_screen(
            editor,
            lambda edits: self._home.enqueue_job(
                partial(self._apply_target_edits, edits=edits or [], resume=should_pause)
            ),
        )

    def _apply_target_edits(self, edits: Sequence[Command], resume: bool) -> None:
        for edit in edits:
            self.chat.session.send(edit)
        if resume and self.chat.turn.pause:
            self.chat.toggle_pause()

    def show_models(self) -> None:
        self.model_chooser.open_menu()

    def show_sessions(self, search: str) -> None:
        def handle_selection(selection: SessionSelection | None) -> None:
            if selection:
                self._home.enqueue_job(partial(self._apply_session_selection, selection=selection))

        self._app.push_screen(SessionBrowser(self.chat.session, search), handle_selection)

    async def _apply_session_selection(self, selection: SessionSelection) -> None:
        if selection.action != "delete":
            await self.chat.submit_line(f"/{selection.action} {selection.path}")
            return
        await self.chat.start_new_session(discard_unsaved=True)
        delete_with_history(selection.path)
        self.show("Deleted the session.")

    def show_evidence(self) -> None:
        self._app.push_screen(modals.create_evidence_dialog(self.chat.turn))

    def show_plot(self) -> None:
        self._app.push_screen(modals.create_plot_dialog(self.chat.turn, self._app.current_theme))

    def show_comparison(self, other: State) -> None:
        self.chat.get_saved_path()
        self._app.push_screen(modals.create_comparison_dialog(other, self.chat.state, self._app.theme_variables))

    def show_replay(self, saved: Saved, quit_on_close: bool = False) -> None:
        def handle_dismiss(point: ForkPoint | None) -> None:
            if point:
                self._home.enqueue_job(partial(self._fork_session, source=saved.path, point=point))
            elif quit_on_close:
                self.quit()

        self._app.push_screen(ReplayScreen(saved), handle_dismiss)

    async def _fork_session(self, source: Path, point: ForkPoint) -> None:
        await self.chat.fork(point.round, point.turn, source)
        self.show(f"This is a copy up to round {point.round}. /hint TEXT or /resume goes on from here.")

    def show_help(self) -> None:
        self._app.push_screen(modals.create_help_dialog(self._home.keys))

    def list_theme_names(self) -> Sequence[str]:
        return list(dict.fromkeys([*self._home.custom_themes, *self._app.available_themes]))

    def set_theme(self, name: str | None) -> None:
        if name:
            self._app.theme = name
            update_config(theme=name)
        else:
            menu = modals.ThemeMenu(self.list_theme_names(), self._app.theme)
            self._app.push_screen(menu, lambda chosen: self._enqueue_line(f"/theme {chosen}") if chosen else None)

    def quit(self) -> None:
        self._app.exit()
