"""Apply each event to `state`, append it to `journal` and notify listeners."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from cds_engine.core.events import Event, Noted, Streamed
from cds_engine.core.record import replace_surrogates
from cds_engine.core.reducer import fold
from cds_engine.core.state import State, Turn
from cds_engine.storage.attachments.store import AttachmentStore
from cds_engine.storage.journal import Journal

type Listener = Callable[[Event], None]


class Recorder:
    def __init__(self, state: State, journal: Journal | None) -> None:
        self.state = state
        self.journal = journal
        self.attachment_store = AttachmentStore(journal.path if journal else None)
        self._listeners: list[Listener] = []
        self._saving_failed = False

    @property
    def turn(self) -> Turn:
        assert self.state.turn, "no question has been asked"
        return self.state.turn

    def emit(self, event: Event) -> None:
        self.state = fold(self.state, event)
        if self.journal and isinstance(event, Streamed):
            self.journal.append_buffered(event)
        elif self.journal:
            self.journal.append(event)
        for listener in tuple(self._listeners):
            listener(event)
        self._warn_if_unsaved()

    def emit_note(self, text: str) -> None:
        self.emit(Noted(text=replace_surrogates(text)))

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def wait_for_event(self, predicate: Callable[[Event], object]) -> None:
        received = asyncio.Event()
        with self.listening(lambda event: received.set() if predicate(event) else None):
            await received.wait()

    async def wait_until(self, predicate: Callable[[Turn], object]) -> None:
        while not predicate(self.turn):
            await self.wait_for_event(lambda _: predicate(self.turn))

    def _warn_if_unsaved(self) -> None:
        error_message = self.journal.error_message if self.journal and self.state.turn else None
        is_new, self._saving_failed = not self._saving_failed, error_message is not None
        if error_message and is_new:
            self.emit_note(f"{error_message} It is kept in memory, and saved as soon as that works again.")


async def run_until_interrupted[T](interruption: Coroutine[Any, Any, object], work: Coroutine[Any, Any, T]) -> T | None:
    """Return the result of `work`, or None if `interruption` finishes first. The unfinished task is cancelled."""
    interruption_task, work_task = asyncio.ensure_future(interruption), asyncio.ensure_future(work)
    try:
        await asyncio.wait((interruption_task, work_task), return_when=asyncio.FIRST_COMPLETED)
    finally:
        interruption_task.cancel()
        work_task.cancel()
        await asyncio.gather(interruption_task, work_task, return_exceptions=True)
    return None if work_task.cancelled() else work_task.result()
