"""The main screen's widgets, and the queue that runs chat jobs one at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Static

from cds_tui.screen.composer import Composer
from cds_tui.screen.drawing import TransparentContainer
from cds_tui.screen.launch import LaunchOptions
from cds_tui.screen.panes import Panes
from cds_tui.screen.status import StatusBars
from cds_tui.screen.welcome import Welcome

type Job = Callable[[], Awaitable[object] | None]


class HomeView(Screen[None]):
    def __init__(
        self,
        launch: LaunchOptions,
        keys: Mapping[str, str],
        *,
        bell: bool,
        custom_themes: Sequence[str],
        startup_error: str,
    ) -> None:
        super().__init__(id="_default")
        self.launch, self.keys, self.bell, self.custom_themes = launch, keys, bell, custom_themes
        self.welcome = Welcome()
        self.panes = Panes(self.welcome)
        self.composer = Composer(self.welcome.move_selection)
        self.status_bars = StatusBars(keys, startup_error)
        self._jobs: asyncio.Queue[Job] = asyncio.Queue()

    def compose(self) -> ComposeResult:
        yield TransparentContainer(self.panes, self.composer.suggestions, id="stage")
        yield self.status_bars.message_bar
        yield self.status_bars.status
        yield Horizontal(Static("❯", id="caret"), self.composer, id="entry")
        yield self.status_bars.hints

    def enqueue_job(self, job: Job) -> None:
        """Run `job` on the chat worker after those already queued. Its error is shown in the status bar."""
        self._jobs.put_nowait(job)
