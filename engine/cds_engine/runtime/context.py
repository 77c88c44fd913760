"""The API for methods. Every operation is idempotent, because a resumed run replays its method from the start."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from cds_engine.core import events
from cds_engine.core.messages import Message, Reasoning
from cds_engine.core.record import Options
from cds_engine.core.settings import Role, Settings
from cds_engine.core.state import Call, Round, Turn
from cds_engine.core.validation import validated
from cds_engine.core.values import Brief, Check, Demand, Outcome, Plan, Profile, Progress
from cds_engine.models.base import Model
from cds_engine.models.pool import ModelPool
from cds_engine.runtime.attachment_presenter import AttachmentPresenter
from cds_engine.runtime.budget import check_budget
from cds_engine.runtime.calls.caller import Caller, CallSpec
from cds_engine.runtime.calls.json_replies import Schema, parse_reply
from cds_engine.runtime.prompt_messages import build_history_messages, build_question_message, build_trace_messages
from cds_engine.runtime.recorder import Recorder
from cds_engine.runtime.steps import StepRunner
from cds_engine.runtime.templates import render_prompt
from cds_engine.runtime.worker import Worker


def build_system_messages(settings: Settings, text: str) -> list[Message]:
    content = "\n\n".join(filter(None, (text, settings.instructions)))
    return [Message("system", content, keep=True)] if content else []


class Context:
    def __init__(
        self, recorder: Recorder, caller: Caller, models: ModelPool, *, attended: bool, has_tools: bool
    ) -> None:
        self._recorder = recorder
        self._caller = caller
        self._models = models
        self._attended = attended
        self._steps = StepRunner(recorder)
        self._conversation_worker = self._create_worker()
        self.has_tools = has_tools
        """Whether `work` runs the worker's `python run` blocks."""
        self.round = self.turn.inherited_rounds
        """The method's current round number. During replay it is less than `len(turn.rounds)`."""

    def close(self) -> None:
        self._conversation_worker.close()

    @property
    def turn(self) -> Turn:
        """The state of the current turn."""
        return self._recorder.turn

    @property
    def settings(self) -> Settings:
        assert self.turn.settings
        return self.turn.settings

    def get_options[OptionsT: Options](self, shape: type[OptionsT], name: str | None = None) -> OptionsT:
        """Return the table `method_options[name]`, validated against `shape`. `name` defaults to the current method."""
        name = name or self.settings.method
        return validated(shape, self.settings.method_options.get(name, {}), within=("method_options", name))

    def get_model(self, role: Role) -> Model:
        brief = self._current_round.brief if self.round else None
        return self._models.get(self.settings.get_model_spec(role, brief.effort if brief else None))

    # Messages

    def system(self, text: str = "") -> list[Message]:
        """Return the system message: `text`, then `settings.instructions`."""
        return build_system_messages(self.settings, text)

    def task(self, *, inherited: bool = True) -> list[Message]:
        """Earlier turns, the question and, if `inherited`, the rounds of a method that this one took over from."""
        rounds = range(self.turn.inherited_rounds + 1 if inherited else 0)
        presenter = self._create_presenter()
        earlier = build_history_messages(self._recorder.state, presenter)
        return [*earlier, build_question_message(self.turn, presenter), *build_trace_messages(self.turn, rounds)]

    def get_trace_messages(self, through_round: int) -> list[Message]:
        """Return this method's chunks up to `through_round`, quoted in user messages."""
        return build_trace_messages(self.turn, range(self.turn.inherited_rounds + 1, through_round + 1))

    def get_conversation(self) -> list[Message]:
        """Return the latest chunk's conversation, whose prefix is cached, or else the task and the quoted trace."""
        request = self._conversation_worker.last_request
        if request and (chunks := self.turn.get_chunks()) and chunks[-1].key == request.key and chunks[-1].text:
            return [*request.messages, Message("assistant", chunks[-1].text)]
        return [*self.system(), *self.task(), *self.get_trace_messages(len(self.turn.rounds))]

    def steering(self, brief: Brief) -> list[Message]:
        """Return the user's input in `brief` as a message that is never condensed, or [] if there is none."""
        text = render_prompt("steering", brief=brief, pins=[target for target in brief.targets if target.pinned])
        return [Message("user", text, keep=True)] if text else []

    # Rounds

    async def next_round(self, *, done: bool) -> bool:
        """Start a round. Return False if `done` or `max_rounds` is reached, unless there is unseen user input."""
        if self.round == len(self.turn.rounds):
            await self._wait_until_unpaused()
            is_at_round_limit = self.round - self.turn.inherited_rounds >= self.settings.max_rounds
            if (done or is_at_round_limit) and not self.turn.has_unseen_input:
                return False
            check_budget(self.turn, self.settings)
            self._recorder.emit(events.RoundStarted(round=self.round + 1))
        self.round += 1
        return True

    async def brief(self, plan: Plan) -> Brief:
        """Emit `plan`, pause if `settings.mode` requires it, and return it merged with the user's edits."""
        if not self._current_round.brief:
            if not self._current_round.plan:
                self._recorder.emit(events.Planned(plan=plan))
            if self._attended and self.turn.phase == "working" and (pause := self._select_pause(plan)):
                self._recorder.emit(pause)
            await self._wait_until_unpaused()
            self._recorder.emit(events.Briefed(brief=self._merge_user_edits(plan)))
        assert self._current_round.brief
        return self._current_round.brief

    def record_profile(self, profile: Profile) -> None:
        if self.round == len(self.turn.rounds) and profile != self.turn.profile:
            self._recorder.emit(events.Profiled(profile=profile))

    def record_progress(self, progress: Progress, residual: Demand | None = None) -> None:
        if self.round == len(self.turn.rounds) and not self._current_round.progress:
            self._recorder.emit(events.Assessed(progress=progress, residual=residual or {}))

    def record_signals(self, signals: Mapping[str, float | str], candidate: str | None = None) -> None:
        """Record `signals`, the method-specific metrics of this round."""
        is_recorded = signals.items() <= self._current_round.signals.items() and candidate in (
            None,
            self._current_round.candidate,
        )
        if self.round == len(self.turn.rounds) and not is_recorded:
            self._recorder.emit(events.Signalled(signals=dict(signals), candidate=candidate))

    def propose(self, outcome: Outcome | None) -> None:
        """Record `outcome` as the result to return if a limit ends the run. None clears it."""
        if self.round == len(self.turn.rounds) and outcome != self.turn.proposal:
            self._recorder.emit(events.Proposed(outcome=outcome))

    def add_note(self, text: str) -> None:
        is_logged = any(entry.round == self.round and entry.text == text for entry in self.turn.log)
        if self.round == len(self.turn.rounds) and not is_logged:
            self._recorder.emit_note(text)

    async def run_check(self, label: str, make: Callable[[], Awaitable[Check]]) -> Check | None:
        """Return the logged check for `label`, or else run it. Return None if a later round supersedes it."""
        key = self._build_key("checker", label)

        async def execute_check() -> Check:
            self._recorder.emit(events.Checked(key=key, check=await make()))
            return self.turn.checks[key]

        if key not in self.turn.checks and self.is_superseded("checker", label):
            return None
        return await self._steps.run(f"{key}/check", self.turn.checks.get(key), execute_check)

    def is_superseded(self, role: Role, label: str) -> bool:
        """Whether the call is unfinished and is superseded by a later round or by unseen user input."""
        call = self.turn.calls.get(self._build_key(role, label))
        finished = call is not None and call.ending not in (None, "cut")
        return not finished and (self.round < len(self.turn.rounds) or self.turn.has_unseen_input)

    # Calls

    def get_attachment_files(self) -> Mapping[str, Path]:
        """The conversation's attachments, by the names under which a program opens them."""
        store = self._recorder.attachment_store
        return {name: store.get_path(attachment) for name, attachment in self._create_presenter().files.items()}

    @property
    def has_data_files(self) -> bool:
        """Whether the conversation has an attachment that the model can read only by program."""
        return self._create_presenter().has_data_files

    def get_call_text(self, role: Role, label: str) -> str:
        """Return the logged text of this round's call with `role` and `label`, or "" if there is none."""
        call = self.turn.calls.get(self._build_key(role, label))
        return call.text if call else ""

    async def work(
        self,
        messages: Sequence[Message],
        *,
        label: str = "",
        temperature: float | None = None,
        grows: bool = False,
        until: Callable[[Call], bool] | None = None,
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
        runs_any_python: bool = False,
        answer_request: str = "",
    ) -> Call:
        """The worker's reply, streamed into the trace. Its `ending` is "cut" if the user's input interrupted it.

        With tools, it is the reply after the last block, and its `messages` are the full exchange. Calls with `grows`
        share one interpreter. `runs_any_python` also runs blocks without the `run` marker, where no code is asked for.
        With `answer_request`, the reply starts with a block, and that text follows the block's output.
        """
        key, model = self._build_key("worker", label), self.get_model("worker")
        call_spec = CallSpec(key, self.round, "worker", model, tuple(messages), label, None, temperature, grows, until)
        call_spec = replace(call_spec, max_tokens=max_tokens, reasoning=reasoning)
        worker = self._conversation_worker if grows else self._create_worker()
        try:
            if self.has_tools:
                return await worker.run_exchange(
                    call_spec, runs_any_python=runs_any_python, answer_request=answer_request
                )
            return await worker.request_reply(call_spec)
        finally:
            if not grows:
                worker.close()

    async def call(
        self,
        role: Role,
        messages: Sequence[Message],
        *,
        label: str = "",
        schema: Schema | None = None,
        temperature: float | None = None,
        grows: bool = False,
        until: Callable[[Call], bool] | None = None,
        closing: bool = False,
        block_info: str = "",
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
    ) -> Call:
        """Request one reply. Round, `role` and `label` form the call's key; a logged call is not repeated."""
        key, model = self._build_key(role, label), self.get_model(role)
        call_spec = CallSpec(key, self.round, role, model, messages, label, schema, temperature, grows, until, closing)
        call_spec = replace(call_spec, max_tokens=max_tokens, reasoning=reasoning, block_info=block_info)
        earlier = self.turn.calls.get(key)
        logged = earlier if earlier and earlier.ending != "cut" else None
        return await self._steps.run(key, logged, partial(self._caller.execute_call, call_spec), ignores_pause=closing)

    async def request_json[Shape: BaseModel](
        self,
        role: Role,
        messages: Sequence[Message],
        shape: type[Shape],
        schema: Schema,
        *,
        fallback: Shape,
        label: str = "",
        grows: bool = False,
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
    ) -> tuple[Shape, list[Message]]:
        """Return a JSON reply parsed as `shape`, and the messages to append to the conversation.

        An invalid reply is retried once. If the retry is invalid too, `fallback` is returned.
        """
        new_messages: list[Message] = []
        for attempt in (label, f"{label}-again".lstrip("-")):
            call = await self.call(
                role,
                [*messages, *new_messages],
                label=attempt,
                schema=schema,
                grows=grows,
                max_tokens=max_tokens,
                reasoning=reasoning,
            )
            new_messages.append(Message("assistant", call.text))
            try:
                if call.ending == "length":
                    raise ValueError("it was cut off, so keep it shorter")
                return parse_reply(call.text, shape), new_messages
            except ValueError as error:
                reason = str(error)
                new_messages.append(Message("user", render_prompt("json_again", reason=reason)))
        self.add_note(f"The {role}'s reply could not be used ({reason}), so a default value was used.")
        return fallback, [Message("assistant", fallback.model_dump_json(exclude_unset=True))]

    @property
    def _current_round(self) -> Round:
        return self.turn.rounds[self.round - 1]

    def _build_key(self, role: Role, label: str) -> str:
        key = "/".join(filter(None, (str(self.round), role, label)))
        return f"{key}@{self.turn.method_changes}" if self.turn.method_changes else key

    async def _wait_until_unpaused(self) -> None:
        await self._recorder.wait_until(lambda turn: turn.may_work)

    def _create_presenter(self) -> AttachmentPresenter:
        context_window = self.get_model("worker").context_window
        return AttachmentPresenter(self._recorder.state, has_tools=self.has_tools, context_window=context_window)

    def _create_worker(self) -> Worker:
        return Worker(self._recorder, self._caller, self._steps, self.get_attachment_files)

    def _select_pause(self, plan: Plan) -> events.Pause | None:
        risks = [
            0.0,
            0.0,
            *(previous_round.progress.risk for previous_round in self.turn.rounds if previous_round.progress),
        ]
        if plan.question:
            return events.Pause(reason="question")
        if self.settings.mode == "step":
            return events.Pause(reason="step")
        if self.settings.mode == "risk" and risks[-1] > max(risks[-2], self.settings.loop.risk_spike):
            return events.Pause(reason="risk")
        return None

    def _merge_user_edits(self, plan: Plan) -> Brief:
        turn = self.turn
        briefs = [
            previous_round.brief for previous_round in turn.rounds[turn.inherited_rounds :] if previous_round.brief
        ]
        reported_dismissals = {text for brief in briefs for text in brief.dismissed}
        return Brief(
            action=turn.next_action or plan.action,
            rewritten=turn.next_action is not None,
            effort=plan.effort and (self.settings.effort or plan.effort),
            targets=tuple(target for target in turn.targets if target.status != "passed"),
            hints=tuple(turn.hints[sum(len(brief.hints) for brief in briefs) :]),
            dismissed=tuple(target.text for target in turn.dismissed if target.text not in reported_dismissals),
            question=plan.question,
        )
