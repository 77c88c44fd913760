"""The browser of saved sessions."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Static
from textual.widgets.option_list import Option

from cds_engine import CdsError, Listing, Session, list_sessions, rename_session
from cds_tui.chat.history import delete_with_history
from cds_tui.screen.dialogs import ConfirmDialog, PromptDialog, SearchDialog
from cds_tui.screen.drawing import MUTED, justify_line, render_plain
from cds_tui.text.escaping import fit_line
from cds_tui.views.formatting import format_age, format_count

MAX_LISTED_SESSIONS = 200

type SessionAction = Literal["open", "replay", "compare", "delete"]

_HINTS = [("enter", "open"), ("^r", "replay"), ("^d", "compare"), ("f2", "rename"), ("^x", "delete"), ("esc", "close")]


@dataclass(frozen=True)
class SessionSelection:
    action: SessionAction
    path: Path


class SessionBrowser(SearchDialog[SessionSelection]):
    """Deletion of the `current` session is returned to the caller as a selection."""

    BINDINGS = [
        Binding("ctrl+r", "pick('replay')"),
        Binding("ctrl+d", "pick('compare')", priority=True),
        Binding("f2", "rename"),
        Binding("ctrl+x", "delete", priority=True),
    ]

    def __init__(self, current: Session, search: str) -> None:
        super().__init__("Sessions", _HINTS, "type to search titles, questions and answers", "full")
        self._current = current
        self._initial_query = search
        self._last_query: str | None = None
        self._matches: list[Listing] = []
        self._count_label = Static(classes="count")

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        yield self._count_label

    def on_mount(self) -> None:
        self.input_field.insert_text_at_cursor(render_plain(self._initial_query).plain)
        self.on_input_changed()

    def on_input_changed(self) -> None:
        self._restart_search()

    @work(group="find", exclusive=True)
    async def _restart_search(self) -> None:
        await self._search_sessions()

    def on_resize(self) -> None:
        self._update_options(self.options.highlighted or 0)

    async def on_input_submitted(self) -> None:
        if self._last_query != self.input_field.value:
            await self._search_sessions()
        self.action_pick("open")

    def on_option_list_option_selected(self) -> None:
        self.action_pick("open")

    def action_pick(self, action: SessionAction) -> None:
        if listing := self._highlighted_listing:
            self.dismiss(SessionSelection(action, listing.path))

    @work
    async def action_rename(self) -> None:
        listing = self._highlighted_listing
        if listing and (name := await self.app.push_screen_wait(PromptDialog("Rename", listing.title))):
            is_open = listing.path == self._current.path
            await self._apply_change(
                lambda: self._current.rename(name) if is_open else rename_session(listing.path, name)
            )

    @work
    async def action_delete(self) -> None:
        if not (listing := self._highlighted_listing):
            return
        is_confirmed = await self.app.push_screen_wait(ConfirmDialog("Delete for good?", listing.title, "delete"))
        if is_confirmed and listing.path == self._current.path:
            self.dismiss(SessionSelection("delete", listing.path))
        elif is_confirmed:
            await self._apply_change(lambda: delete_with_history(listing.path))

    @property
    def _highlighted_listing(self) -> Listing | None:
        return None if self.options.highlighted is None else self._matches[self.options.highlighted]

    async def _apply_change(self, change: Callable[[], object]) -> None:
        try:
            change()
        except CdsError as error:
            self.notify(str(error), severity="error")
        await self._search_sessions(self.options.highlighted or 0)

    async def _search_sessions(self, highlighted_index: int = 0) -> None:
        query = self.input_field.value
        matches = await asyncio.to_thread(list_sessions, query)
        self._last_query, self._matches = query, _group_forks(matches)[:MAX_LISTED_SESSIONS]
        self._update_options(highlighted_index)
        note = format_count(len(matches), "session") + (
            f"; the newest {MAX_LISTED_SESSIONS} are listed" * (len(matches) > MAX_LISTED_SESSIONS)
        )
        self._count_label.update(
            render_plain(note if matches else "No session matches." if query else "No session is saved yet.")
        )

    def _update_options(self, highlighted_index: int) -> None:
        width, now = self.size.width - 8, time.time()
        self.options.set_options(Option(self._render_listing(listing, width, now)) for listing in self._matches)
        self.options.highlighted = min(highlighted_index, len(self._matches) - 1) if self._matches else None

    def _render_listing(self, listing: Listing, width: int, now: float) -> Content:
        mark = "● " if listing.path == self._current.path else "  "
        fork = f"↳ fork of {fit_line(listing.parent, 40)[:6]}: " if listing.parent else ""
        name = Content.assemble((mark, "$text-primary"), (fork, MUTED), fit_line(listing.title, width))
        status = fit_line(listing.status.replace("_", " "), 10)
        metadata = f"{status:<10} {format_age(listing.modified, now):>11}  {fit_line(listing.id, 40)[:6]:<6}"
        return justify_line(name, Content.styled(metadata, MUTED), width)


def _group_forks(listings: list[Listing]) -> list[Listing]:
    """Keep the newest-first order of `listings`, but group each session with its forks, root first."""
    parents = {listing.id: listing.parent for listing in listings}
    groups: dict[str, list[tuple[int, Listing]]] = {}
    for listing in listings:
        ancestry = [listing.id]
        while (parent := parents[ancestry[-1]]) and parent in parents and parent not in ancestry:
            ancestry.append(parent)
        groups.setdefault(ancestry[-1], []).append((len(ancestry), listing))
    return [listing for group in groups.values() for _, listing in sorted(group, key=lambda member: member[0])]
