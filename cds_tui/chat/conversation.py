"""The current session of a chat, and the operations that input lines and slash commands perform on it."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from cds_engine import (
    Attachment,
    CdsError,
    Event,
    Hint,
    ModelPool,
    ModelSpec,
    Pause,
    Resume,
    Session,
    Settings,
    State,
    Stop,
    Turn,
    events,
    fork_session,
    load_method,
)
from cds_tui.chat.attachments import find_mentioned_paths, read_attachments
from cds_tui.chat.front_end import FrontEnd
from cds_tui.config import Config
from cds_tui.text.spans import load_libraries
from cds_tui.views.labels import describe_phase


def check_steering_length(text: str) -> str:
    if len(text) > events.MAX_STEERING_CHARACTERS:
        limit = f"{events.MAX_STEERING_CHARACTERS:,}"
        raise CdsError(f"That has {len(text):,} characters. Steering takes up to {limit}; a question takes more.")
    return text


class Conversation:
    def __init__(
        self,
        config: Config,
        front_end: FrontEnd,
        session: str | Path | None = None,
        *,
        models: ModelPool | None = None,
        attended: bool = True,
    ) -> None:
        """`session` names a saved session to open. `on_switch` is not called for this initial session."""
        self.config = config
        self.front_end = front_end
        self.models = models or ModelPool()
        self.pending_attachments: list[Attachment] = []
        """The attachments of the next question."""
        self._attended = attended
        self._new_session_settings = config.settings
        self._last_free_round: int | None = None
        self._subscription = ExitStack()
        self._warmup_tasks: dict[tuple[ModelSpec, str], asyncio.Task[None]] = {}
        self._set_session(self._open_session(session) if session else self._create_session())

    @property
    def state(self) -> State:
        return self.session.state

    @property
    def settings(self) -> Settings:
        """The settings of the next run."""
        return self.session.settings

    @property
    def turn(self) -> Turn:
        """The current question, for commands that need one."""
        if self.state.turn is None:
            raise CdsError("Ask a question first.")
        return self.state.turn

    @property
    def placeholder(self) -> str:
        """The placeholder of the input box, which says how a line would be interpreted."""
        turn = self.state.turn
        if turn is None or turn.outcome:
            files = (
                f" about {', '.join(file.name for file in self.pending_attachments)}"
                if self.pending_attachments
                else ""
            )
            return f"{'a follow-up' if turn else 'a question'}{files}, or / for commands"
        if turn.pause and turn.pause.reason != "person":
            return "your reply" if turn.pause.reason == "question" else "enter to approve, a hint, or /action"
        return "a hint, or / for commands"

    def start_warmup(self, draft: str) -> None:
        """While the first question is being typed, load the model and the method in the background."""
        settings = self.settings
        spec = settings.get_model_spec("profiler")
        if self.session.run or self.session.rejected_models or draft[:1] in ("", "/"):
            return
        if (spec, settings.method) not in self._warmup_tasks:
            self._warmup_tasks[spec, settings.method] = asyncio.create_task(self._warm_model(spec, settings.method))

    async def read_mentioned_files(self, text: str, pasted: Sequence[str]) -> list[Attachment]:
        """Read the files that the typed @paths in `text` name."""
        typed_paths = find_mentioned_paths(text, pasted)
        try:
            files = (
                await asyncio.to_thread(read_attachments, typed_paths, self.pending_attachments) if typed_paths else []
            )
        except CdsError as error:
            raise CdsError(f"{error} In backticks, an @word stays text.") from error
        attached_paths = {
            *typed_paths,
            *(file.name for file in (self.state.turn.attachments if self.state.turn else ())),
        }
        if ignored := next((path for path in find_mentioned_paths(text) if path not in attached_paths), None):
            self.front_end.show(f"@{ignored} stays text, as it was not typed here. /attach PATH attaches a file.")
        return files

    def ask(self, question: str, files: Sequence[Attachment] = (), *, replace_last: bool = False) -> None:
        attached = list(dict.fromkeys([*files, *self.pending_attachments]))
        self.session.ask(question.strip("\r\n").rstrip(), attached, replace_last=replace_last)
        self.pending_attachments = []

    def send_hint(self, text: str, files: Sequence[Attachment] = ()) -> None:
        """A hint has no attachments, so the files that it mentions become part of its text."""
        if data_file := next((file for file in files if file.digest and not file.text), None):
            raise CdsError(f"{data_file.name} is too large for a hint. Attach it to the next question instead.")
        quoted = (f"The file {file.name}:\n{file.text}" for file in files)
        self.session.send(Hint(text=check_steering_length("\n\n".join([text, *quoted]))))

    def toggle_pause(self) -> None:
        """For the pause key: it does nothing unless a run is in progress."""
        if self.session.running and self.turn.pause:
            self.resume_run()
        elif self.session.running:
            self.session.send(Pause())

    def resume_run(self) -> None:
        self._require_resumable()
        self._last_free_round = None
        self.session.send(Resume())

    def run_one_round(self) -> None:
        """Finish the round in progress, or else run the next, and pause before the worker after that."""
        self._require_resumable()
        rounds = self.turn.rounds
        self._last_free_round = len(rounds) + (not rounds or rounds[-1].progress is not None)
        self.session.send(Resume())

    async def stop_run(self) -> None:
        if self.session.running and self.session.run:
            self.session.send(Stop())
            await self.session.run

    def approve_action(self) -> None:
        """Continue for one round after /step, and otherwise according to the mode."""
        if self._last_free_round is None:
            self.resume_run()
        else:
            self.run_one_round()

    def update_settings(self, **changes: object) -> None:
        """Change settings for the next run and for new sessions, as in `update_settings(model=spec)`."""
        self._new_session_settings = self._new_session_settings.model_copy(update=changes)
        self.session.settings = self.settings.model_copy(update=changes)

    async def start_new_session(self, *, discard_unsaved: bool = False) -> None:
        await self._switch_session(self._create_session(), discard_unsaved=discard_unsaved)

    async def open(self, reference: str | Path) -> None:
        """Open a saved session, with its own model and method."""
        await self._switch_session(self._open_session(reference))

    async def fork(self, round: int | None = None, turn: int | None = None, source: Path | None = None) -> None:
        """Continue in a copy of this session, or of `source`, that ends after `round` of `turn`. Nothing runs yet."""
        if source:
            await self.open(fork_session(source, round, turn))
            return
        self._require_saved()
        copy = Session.open(
            fork_session(self.get_saved_path(), round, turn), models=self.models, attended=self._attended
        )
        copy.settings, copy.rejected_models = self.settings, self.session.rejected_models
        await self._switch_session(copy)

    def get_saved_path(self) -> Path:
        if self.state.turn is None or self.session.path is None:
            raise CdsError("Ask a question first.")
        return self.session.path

    async def close(self) -> None:
        """Stop any run and release the session and the models. Raises CdsError if something could not be saved."""
        for task in self._warmup_tasks.values():
            task.cancel()
        await asyncio.gather(*self._warmup_tasks.values(), return_exceptions=True)
        try:
            await self.session.close()
        finally:
            self._subscription.close()
            await self.models.close()

    async def _warm_model(self, spec: ModelSpec, method: str) -> None:
        with suppress(Exception):  # The run reports the same error.
            # These only import code, which on this thread would block key handling.
            await asyncio.to_thread(ModelPool().get, spec)
            await asyncio.to_thread(load_method, method)
            await asyncio.gather(self.session.warm_cache(), asyncio.to_thread(load_libraries))

    def _create_session(self) -> Session:
        return Session(self._new_session_settings, models=self.models, attended=self._attended)

    def _open_session(self, reference: str | Path) -> Session:
        session = self.config.open_session(reference, models=self.models, attended=self._attended)
        session.settings = session.settings.model_copy(update={"mode": self._new_session_settings.mode})
        return session

    def _set_session(self, session: Session) -> None:
        self._subscription.close()
        self.session = session
        self._subscription.enter_context(session.listening(self._on_event))

    async def _switch_session(self, session: Session, *, discard_unsaved: bool = False) -> None:
        previous, was_running = self.session, self.session.running
        if not discard_unsaved:
            try:
                self._require_saved()
                await self.stop_run()
                self._require_saved()
            except CdsError:
                await session.close()
                raise
        with suppress(CdsError):  # Only a session that is being discarded can still be unsaved.
            await previous.close()
        self._set_session(session)
        self.front_end.on_switch()
        if was_running:
            phase = describe_phase(previous.state.turn)
            self.front_end.show(f"The run in {previous.state.id} was {phase}; /open reopens it.")

    def _require_saved(self) -> None:
        try:
            self.session.flush()
        except CdsError as error:
            raise CdsError(f"{error} It stays open: free some space and try again, or /export it.") from error

    def _require_resumable(self) -> None:
        outcome = self.turn.outcome
        if outcome and outcome.status == "solved" and not self.turn.has_unseen_input:
            raise CdsError("This question is answered. /hint, /verify or /missing reopens it, and /retry asks again.")

    def _on_event(self, event: Event) -> None:
        self.front_end.on_event(event)
        last_free = self._last_free_round
        if isinstance(event, events.Finished):
            self._last_free_round = None
        # A plan with a question pauses by itself, with reason="question".
        is_plan_without_question = isinstance(event, events.Planned) and not event.plan.question
        if is_plan_without_question and last_free is not None and len(self.turn.rounds) > last_free:
            self.session.send(Pause(reason="step"))
