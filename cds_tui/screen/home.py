"""The main screen. It paints and accepts input immediately; a worker then imports the engine and runs the chat."""

import asyncio
import gc
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module

from textual import events
from textual.binding import Binding
from textual.message import Message

from cds_engine import CdsError
from cds_tui.screen import keys
from cds_tui.screen.composer import Composer
from cds_tui.screen.home_view import HomeView
lazy from cds_tui.screen.front_end import ScreenFrontEnd


class Home(HomeView):
    front_end: ScreenFrontEnd | None = None

    AUTO_FOCUS = "Composer"
    BINDINGS = [
        *keys.BINDINGS,
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
    ]

    class Failed(Message):
        def __init__(self, error: CdsError) -> None:
            super().__init__()
            self.error = error

    def on_mount(self) -> None:
        self.call_after_refresh(self.run_worker, self._process_jobs, group="chat")

    def _enqueue_front_end_job(self, job: Callable[[ScreenFrontEnd], Awaitable[None] | None]) -> None:
        # Jobs run only after `front_end` is set.
        self.enqueue_job(lambda: job(self.front_end) if self.front_end else None)

    def focus_composer_for(self, event: events.Key | events.Paste) -> None:
        """Focus the composer if `event` is a paste or a printable key. Space is excluded: it toggles a fold."""
        if isinstance(event, events.Paste) or (event.is_printable and event.key != "space"):
            self.set_focus(self.composer)

    async def close(self) -> None:
        if self.front_end:
            await self.front_end.close()

    async def _process_jobs(self) -> None:
        try:
            module = await asyncio.to_thread(import_module, "cds_tui.screen.front_end")
            front_end: ScreenFrontEnd = await module.start_front_end(self)
            self.front_end = front_end
        except CdsError as error:
            self.post_message(self.Failed(error))
            return
        if not self.app.is_headless:
            # Full garbage collections over all modules and rendered rows would delay frames during streaming.
            gc.freeze()
            gc.set_threshold(10_000, 2, 100)
            # Each key press waits for the GIL several times while another thread imports litellm.
            sys.setswitchinterval(0.001)
        while True:
            job = await self._jobs.get()
            self.status_bars.show_message("")
            try:
                if awaitable := job():
                    await awaitable
            except CdsError as error:
                self.status_bars.show_message(str(error), is_error=True)
            except Exception as error:  # One failed command must not end the run.
                self.status_bars.show_message(f"Unexpected {type(error).__name__}: {error}", is_error=True)
            front_end.redraw_screen()

    def action_key(self, action: str) -> None:
        if action == "pause" and self.composer.suggestions.display:
            self.composer.suggestions.set_completions([])
        elif action == "stop" and (selected := self.get_selected_text() or self.composer.selected_text):
            self.clear_selection()
            self.composer.move_cursor(self.composer.cursor_location)
            self._enqueue_front_end_job(lambda front: front.copy_selection(selected))
        elif action == "fold":
            self.panes.trace.toggle_rounds()
        elif action == "zoom":
            self.panes.toggle_class("zoomed")
        else:
            self._enqueue_front_end_job(lambda front: front.handle_action(action))

    def action_page(self, direction: int) -> None:
        self.panes.scroll_page(direction)

    def on_composer_submitted(self, message: Composer.Submitted) -> None:
        selected_item = self.welcome.selected_item
        self._enqueue_front_end_job(lambda front: front.submit_draft(message.draft, selected_item))

    def on_text_area_changed(self) -> None:
        if self.front_end:
            self.front_end.model_chooser.warm_up_for_draft(self.composer.text)

    def on_composer_refused(self, message: Composer.Refused) -> None:
        self.status_bars.show_message(message.reason, is_error=True)

    def on_composer_left(self) -> None:
        if not self.panes.trace.focus_last_fold():
            self.focus_next()

    def on_welcome_clicked(self) -> None:
        selected_item = self.welcome.selected_item
        self._enqueue_front_end_job(lambda front: front.select_item(selected_item))

    def on_click(self, event: events.Click) -> None:
        if event.widget is self.status_bars.status:
            self._enqueue_front_end_job(lambda front: front.chat.submit_line("/cost"))
        elif event.widget and event.widget.parent is self.query_one("#metrics"):
            self._enqueue_front_end_job(lambda front: front.chat.submit_line("/plot"))
