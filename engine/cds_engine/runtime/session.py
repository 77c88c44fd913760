"""A live session: ask it questions, send it commands, and watch its events."""

import asyncio
from collections.abc import AsyncIterator, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from cds_engine.core import events
from cds_engine.core.model_spec import ModelSpec
from cds_engine.core.record import replace_surrogates
from cds_engine.core.reducer import fold
from cds_engine.core.settings import Settings
from cds_engine.core.state import State, build_title
from cds_engine.core.values import Attachment, Outcome, Parent
from cds_engine.errors import CdsError
from cds_engine.models.pool import ModelPool
from cds_engine.runtime.method_registry import Method, load_method_spec, validate_method_options
from cds_engine.runtime.provenance import format_model_flags, register_run, restore_settings
from cds_engine.runtime.recorder import Listener, Recorder
from cds_engine.runtime.result import Result
from cds_engine.runtime.runner import Runner
from cds_engine.runtime.templates import validate_prompt_overrides
from cds_engine.storage.journal import Journal
from cds_engine.storage.session_store import allocate_session, copy_session, find_session
lazy from cds_engine.storage.attachments.reading import describe_attachment

MAX_QUESTION_CHARACTERS = 4_000_000
"""Includes attachments other than data files. It is about a million tokens, the largest context window available."""


class Run:
    """A run on one question. Iterate it for its events, or await it for its `Result`."""

    def __init__(self, session: Session) -> None:
        self._events: asyncio.Queue[events.Event | None] = asyncio.Queue()
        self._session = session
        self._subscription = ExitStack()
        self._subscription.enter_context(session.listening(self._events.put_nowait))
        self._result: asyncio.Future[Result] = asyncio.get_running_loop().create_future()

    def _finish_run(self) -> None:
        self._subscription.close()
        self._events.put_nowait(None)
        self._result.set_result(Result.of(self._session.state, self._session.path))

    @property
    def done(self) -> bool:
        return self._result.done()

    def send(self, command: events.Command) -> None:
        self._session.send(command)

    async def __aiter__(self) -> AsyncIterator[events.Event]:
        while not (self.done and self._events.empty()) and (event := await self._events.get()):
            yield event

    def __await__(self) -> Generator[Any, None, Result]:
        return asyncio.shield(self._result).__await__()


class Session:
    """A conversation that is saved incrementally. It requires a running event loop and must be closed."""

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        models: ModelPool | None = None,
        methods: Mapping[str, Method] | None = None,
        attended: bool = False,
        folder: Path | None = None,
        save: bool = True,
    ) -> None:
        """If `attended`, a run may pause for user input. `close` does not close a pool passed as `models`."""
        self.settings = settings or Settings()
        """The settings of the next run."""
        self.run: Run | None = None
        """The run in progress, or else the last."""
        self.models = models or ModelPool()
        self._owns_models = models is None
        self._methods = methods or {}
        validate_method_options(self.settings.method_options, self._methods)
        validate_prompt_overrides()
        self.rejected_models: list[ModelSpec] = []
        """The models of an opened session that the user has not named. The next run reports and clears them."""
        self._attended = attended
        self._closed = False
        path, header = allocate_session(folder)
        self._recorder = Recorder(fold(State(), header), Journal(path, header=header) if save else None)

    @classmethod
    def open(
        cls,
        reference: str | Path,
        settings: Settings | None = None,
        *,
        known_models: Sequence[ModelSpec] = (),
        models: ModelPool | None = None,
        methods: Mapping[str, Method] | None = None,
        attended: bool = False,
    ) -> Self:
        """Continue a saved session with its own models and method, and the limits and API keys of `settings`.

        A session that this installation did not create keeps only the models that `settings`, `known_models` or
        `models` name. Without its main model it uses `settings.model`, and runs nothing until that is set.
        A corrupt file is left unchanged, and its valid prefix continues in a copy.
        """
        session = cls(settings, models=models, methods=methods, attended=attended, save=False)
        journal, saved = Journal.open_existing(find_session(reference))
        damage, turn = saved.corruption_error, saved.state.turn
        if damage:
            journal.close()
            parent = Parent(id=saved.state.id, turn=len(saved.state.turns), round=len(turn.rounds) if turn else 0)
            journal, saved = Journal.open_existing(copy_session(saved, parent))

        recorder = session._recorder = Recorder(saved.state, journal)
        if turn and turn.settings:
            last_run = next(event for event in reversed(saved.events) if isinstance(event, events.RunStarted))
            session.settings, session.rejected_models = restore_settings(
                session.settings, last_run, known_models, session.models
            )
        if turn and damage:
            recorder.emit_note(f"{damage} The file is unchanged, and this session is a copy of those lines.")
        if turn and not turn.outcome:
            # The last event's timestamp excludes the time since the crash from the elapsed time.
            recorder.emit(events.Finished(outcome=Outcome(status="stopped"), at=saved.events[-1].at))
        return session

    @property
    def state(self) -> State:
        return self._recorder.state

    @property
    def path(self) -> Path | None:
        """The session file's path. The file is created on the first event."""
        return self._recorder.journal.path if self._recorder.journal else None

    @property
    def running(self) -> bool:
        return self.state.turn is not None and self.state.turn.outcome is None

    def listening(self, listener: Listener) -> AbstractContextManager[None]:
        """Within the context, call `listener` with each event after `state` is updated. It must not raise."""
        return self._recorder.listening(listener)

    async def warm_cache(self) -> None:
        """Load the model and fill its prompt cache, without downloading. CdsError is suppressed; the run reports it."""
        with suppress(CdsError):
            model = self.models.get(self.settings.get_model_spec("profiler"))
            if not model.needs_download:
                await model.prepare(lambda _: None)
                if warm := load_method_spec(self.settings.method, self._methods).warm:
                    await warm(self.settings, model)

    def ask(
        self,
        question: str,
        attachments: Sequence[Attachment] = (),
        *,
        replace_last: bool = False,
        origin: str | None = None,
    ) -> Run:
        """Start a new turn. With `replace_last` it replaces the last turn, as in a retry or an edit.

        `origin` names a front end that relays a client's question, which then does not make this session `last`.
        """
        self._require_idle()
        if not isinstance(question, str):
            raise CdsError(f"The question must be text, not {type(question).__name__}.")
        if not isinstance(attachments, Sequence) or not all(isinstance(each, Attachment) for each in attachments):
            raise CdsError("'attachments' must be a list of Attachment(name=..., text=...).")
        if not question.strip():
            raise CdsError("The question is empty.")
        attached = self._store_attachments(attachments, len(question))
        return self._start_run(
            events.Asked(
                question=replace_surrogates(question), attachments=attached, replaces_last=replace_last, origin=origin
            )
        )

    def recall(self, question: str, answer: str) -> None:
        """Append an external turn to the history that later questions receive."""
        self._require_idle()
        self._recorder.emit(events.Recalled(question=replace_surrogates(question), answer=replace_surrogates(answer)))

    def withdraw_turns(self, indices: Sequence[int]) -> None:
        """Hide the turns at `indices` of `state.turns` from later questions. They stay in the file."""
        self._require_idle()
        if indices:
            self._recorder.emit(events.TurnsWithdrawn(indices=tuple(indices)))

    def resume(self) -> Run:
        """Resume the last turn, replaying finished calls from the log. A solved turn makes no calls."""
        self._require_idle()
        turn = self.state.turn
        if not turn:
            raise CdsError("There is no question to resume.")
        if turn.outcome and turn.outcome.status == "solved" and not turn.has_unseen_input:
            self.run = Run(self)
            self.run._finish_run()
            return self.run
        return self._start_run()

    def send(self, command: events.Command) -> None:
        """Steer the run. A hint, pin or action reopens a finished one; a command with nothing to do is ignored."""
        if not isinstance(command, events.Command):
            raise CdsError(f"{command!r} is not a command, such as Hint(text=...) or Stop().")
        turn = self.state.turn
        match command:
            case events.FixEffort() | events.SetMode():
                change = {"effort": command.tier} if isinstance(command, events.FixEffort) else {"mode": command.mode}
                self.settings = self.settings.model_copy(update=change)
                should_emit = self.running
            case _ if turn is None:
                raise CdsError("Ask a question first.")
            case events.Hint() | events.Pin() | events.RewriteAction() | events.Dismiss():
                if not self.running and not isinstance(command, events.Dismiss):
                    self._start_run()
                should_emit = True
            case events.Force():
                if turn.outcome and not turn.outcome.answered:
                    self._start_run()
                should_emit = self.running and not turn.forced and not turn.stopping
            case events.Resume():
                if not self.running:
                    self.resume()
                should_emit = turn.pause is not None
            case events.Pause():
                should_emit = turn.may_work
            case events.Stop():
                should_emit = self.running and not turn.stopping
        if should_emit:
            self._recorder.emit(command.model_copy(update={"at": events.get_timestamp()}))
        if isinstance(command, events.Hint) and turn and turn.pause and turn.pause.reason == "question":
            self._recorder.emit(events.Resume())

    def rename(self, title: str) -> None:
        self._recorder.emit(events.Renamed(title=build_title(replace_surrogates(title))))

    def flush(self) -> None:
        """Write every buffered event. On CdsError they stay buffered, and the session stays open."""
        if journal := self._recorder.journal:
            journal.flush()
            if journal.error_message:
                raise CdsError(journal.error_message)

    async def close(self) -> None:
        """Stop any run and release the file. Raises CdsError if something could still not be saved."""
        try:
            if self.run and self.running:
                self.send(events.Stop())
                await self.run
        finally:
            self._closed = True
            self._recorder.attachment_store.close()
            if self._owns_models:
                await self.models.close()
            if self._recorder.journal:
                self._recorder.journal.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _store_attachments(self, attachments: Sequence[Attachment], question_length: int) -> tuple[Attachment, ...]:
        """A data file loses its `text` if that would exceed MAX_QUESTION_CHARACTERS; a program can still read it."""
        described = [describe_attachment(attachment) for attachment in attachments]
        length = question_length + sum(len(attachment.text) for attachment in described if not attachment.digest)
        if length > MAX_QUESTION_CHARACTERS:
            raise CdsError(f"The question has {length:,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}.")
        stored = []
        for attachment in map(self._recorder.attachment_store.add, described):
            added_length = len(attachment.text) if attachment.digest else 0
            fits = length + added_length <= MAX_QUESTION_CHARACTERS
            length += added_length if fits else 0
            stored.append(attachment if fits else attachment.model_copy(update={"text": ""}))
        return tuple(stored)

    def _require_idle(self) -> None:
        if self._closed:
            raise CdsError("This session is closed. Reopen it with `Session.open`.")
        if self.running:
            raise CdsError("A run is in progress. Stop it first.")

    def _start_run(self, asked_event: events.Asked | None = None) -> Run:
        self._require_idle()
        method = load_method_spec(self.settings.method, self._methods)
        rejected_flags = "; ".join(map(format_model_flags, self.rejected_models))
        if rejected_flags and "model" not in self.settings.model_fields_set:
            raise CdsError(
                "This installation has no record of creating this session, so its model needs your permission. "
                f"To use it, pass {rejected_flags}. To use another, pass --model NAME, or /model NAME in a chat."
            )
        run = self.run = Run(self)
        if self._recorder.journal:
            run._subscription.enter_context(self.listening(register_run))
        if asked_event:
            self._recorder.emit(asked_event)
        self._runner = Runner(
            self._recorder, method, self.settings, self.models, run._finish_run, attended=self._attended
        )
        if rejected_flags:
            self._recorder.emit_note(
                "This installation has no record of creating this session, so the run uses your models. "
                f"Not used: {rejected_flags}."
            )
            self.rejected_models = []
        return run
