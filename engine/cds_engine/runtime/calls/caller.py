"""Transport-independent call policy: pauses, limits, timeouts, retries, continuation and billing."""

import asyncio
import random
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal

from cds_engine.core.events import Billed, CallEnded, CallStarted, ModelLoading, Retrying
from cds_engine.core.messages import Message, Reasoning
from cds_engine.core.record import replace_surrogates
from cds_engine.core.settings import Role, Settings
from cds_engine.core.state import Call
from cds_engine.core.usage import CHARACTERS_PER_TOKEN
from cds_engine.core.values import Ending
from cds_engine.models.base import End, Loading, Model, ModelError, Request, Thought
from cds_engine.runtime.budget import Budget, BudgetExceededError, check_budget
from cds_engine.runtime.calls import repetition
from cds_engine.runtime.calls.billing import Biller
from cds_engine.runtime.calls.condenser import Condenser, estimate_message_tokens, merge_adjacent_roles
from cds_engine.runtime.calls.stream_assembler import StreamAssembler
from cds_engine.runtime.recorder import Recorder
from cds_engine.runtime.templates import render_prompt

MAX_CONTINUATIONS = 2
MAX_OVERFLOWS = 10
MAX_RETRY_SECONDS = 300
# Above this prompt length, a change of reasoning effort costs more in cache misses than it saves in thinking.
LONG_PREFIX_TOKENS = 8000
REDUCED_REASONING: dict[Reasoning | None, Reasoning] = {None: "low", "high": "low", "medium": "low", "low": "none"}


class ModelOutputError(ModelError):
    """The server worked, but the model produced no usable reply."""


@dataclass(frozen=True)
class CallSpec:
    """The parameters of one model call."""

    key: str
    round: int
    role: Role
    model: Model
    messages: Sequence[Message]
    label: str = ""
    schema: Mapping[str, Any] | None = None
    """The JSON schema of the reply. A reply with a schema is excluded from the trace."""
    temperature: float | None = None
    grows: bool = False
    until: Callable[[Call], bool] | None = None
    """Predicate on the partial `Call`, evaluated after each newline or full stop; True closes the stream."""
    closing: bool = False
    """True for the final-answer call after `Force` or a limit. It ignores a pause, and must fit the budget."""
    max_tokens: int | None = None
    """Output limit of this call, thinking included. A reply that reaches it ends as "length" and is not continued."""
    reasoning: Reasoning | None = None
    """Used when `Settings.reasoning` is None."""
    block_info: str = ""
    """See `Request.block_info`."""

    @property
    def is_shown(self) -> bool:
        return self.schema is None and self.role != "checker"


class Caller:
    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        self._recorder = recorder
        self._settings = settings
        self._condensers: dict[Model, Condenser] = {}
        self._billers: dict[Model, Biller] = {}
        self._budget = Budget(recorder, settings)

    @property
    def truncated_attachments(self) -> tuple[str, ...]:
        """The names of the earlier attachments that did not fit in some prompt of this run."""
        return tuple({name: None for each in self._condensers.values() for name in each.truncated_attachments})

    async def execute_call(self, call_spec: CallSpec) -> Call:
        await self._wait_until_ready(call_spec)
        # Checked before `CallStarted`, which would erase the text of an interrupted call with this key.
        quote = self._budget.quote_request(call_spec.model, self._build_request(call_spec, call_spec.messages))
        self._budget.fit_quote(quote, call_count=self._count_required_calls(call_spec))
        self._recorder.emit(
            CallStarted(
                key=call_spec.key,
                round=call_spec.round,
                role=call_spec.role,
                model=call_spec.model.name,
                shown=call_spec.is_shown,
                label=call_spec.label,
            )
        )
        ending: Ending = "cut"
        try:
            ending = await self._request_complete_reply(call_spec)
        finally:
            self._recorder.emit(CallEnded(key=call_spec.key, ending=ending))
        return self._recorder.turn.calls[call_spec.key]

    async def _wait_until_ready(self, call_spec: CallSpec) -> None:
        await self.prepare_model(call_spec.model)
        if not call_spec.closing:
            await self._recorder.wait_until(lambda turn: turn.may_work)
            check_budget(self._recorder.turn, self._settings)

    def _count_required_calls(self, call_spec: CallSpec) -> int:
        """Until there is text to return, a call that yields none must leave the budget for one that does."""
        has_text = any(call.shown and call.text for call in self._recorder.turn.calls.values())
        return 1 if call_spec.is_shown or has_text else 2

    async def prepare_model(self, model: Model) -> None:
        for failure_count in count(1):
            try:
                await model.prepare(self._report_loading)
                return
            except ModelError as error:
                await self._wait_to_retry(error, failure_count)

    def _report_loading(self, loading: Loading) -> None:
        if loading.notice:
            self._recorder.emit_note(loading.text)
        else:
            self._recorder.emit(ModelLoading(text=replace_surrogates(loading.text), fraction=loading.fraction))

    async def _request_complete_reply(self, call_spec: CallSpec) -> Ending:
        ending = await self._request_with_retries(call_spec, call_spec.messages)
        if call_spec.schema is not None or call_spec.max_tokens:
            return ending
        detector = self._create_loop_detector(call_spec)
        for _ in range(MAX_CONTINUATIONS):
            partial_text = self._recorder.turn.calls[call_spec.key].text
            if ending != "length" or call_spec.closing or detector.is_looping(partial_text, repetition.TRUNCATED_SPANS):
                break
            await self._wait_until_ready(call_spec)
            continuation = [Message("assistant", partial_text), Message("user", render_prompt("continue"))]
            ending = await self._request_with_retries(call_spec, [*call_spec.messages, *continuation])
            if self._recorder.turn.calls[call_spec.key].text.strip() == partial_text.strip():
                ending = "length"  # An empty continuation does not complete the reply.
        if ending == "length":
            self._recorder.emit_note(
                f"The {call_spec.role}'s reply was cut off: it was too long or began to repeat itself."
            )
        return ending

    def _create_loop_detector(self, call_spec: CallSpec) -> repetition.LoopDetector:
        # A follow-up can refer to the previous question for its repeat count.
        turns = self._recorder.state.turns[-2:]
        return repetition.LoopDetector(
            question="\n".join(text for turn in turns for text in (turn.question, *turn.hints)),
            attachment_text="\n".join(attachment.text for turn in turns for attachment in turn.attachments),
            max_reply_length=call_spec.model.max_output * CHARACTERS_PER_TOKEN,
        )

    async def _request_with_retries(self, call_spec: CallSpec, messages: Sequence[Message]) -> Ending:
        failure_count = overflow_count = 0
        reduced_reasoning: Reasoning | None = None
        while True:
            request = self._build_request(call_spec, messages, failure_count, reduced_reasoning)
            assembler = StreamAssembler(self._recorder, call_spec.key, call_spec.messages)
            try:
                ending = await self._run_attempt(call_spec, request, assembler)
            except ModelError as error:
                if error.kind == "overflow" and overflow_count < MAX_OVERFLOWS:
                    overflow_count += 1
                    self._condensers[call_spec.model].record_overflow(request.messages)
                else:
                    failure_count += 1
                    await self._wait_to_retry(error, failure_count)
            else:
                if ending not in ("length", "loop") or assembler.text.strip():
                    return "length" if ending == "loop" else ending
                # The reply has no text. The same request would probably fail in the same way, at the same cost.
                cause = f"{call_spec.model.name} spent its whole limit of {request.max_tokens:,} tokens on thinking"
                if ending == "loop":
                    cause = f"{call_spec.model.name} entered a loop before its reply began"
                if (assembler.thought or ending == "length") and request.reasoning in REDUCED_REASONING:
                    reduced_reasoning = REDUCED_REASONING[request.reasoning]
                    self._recorder.emit_note(
                        f"{cause}, so the {call_spec.role} is asked again with reasoning set to {reduced_reasoning}."
                    )
                elif call_spec.schema is not None or call_spec.max_tokens or assembler.call.text.strip():
                    return "length"
                elif ending == "loop":
                    failure_count += 1
                    await self._wait_to_retry(ModelOutputError(f"{cause}.", "passing"), failure_count)
                else:
                    raise ModelOutputError(f"{cause}. Raise max_output or change model.")
            assembler.withdraw_text()
            await self._wait_until_ready(call_spec)

    async def _wait_to_retry(self, error: ModelError, failure_count: int) -> None:
        """Sleep for the backoff delay. Raise `error` if it is permanent or `failure_count` exceeds `retries`."""
        if error.kind != "passing" or failure_count > self._settings.retries:
            raise error
        if (error.retry_after or 0) > MAX_RETRY_SECONDS:
            raise ModelError(f"{error} It asks for a wait of {error.retry_after:.0f} s.") from error
        backoff = min(self._settings.retry_delay * 2 ** (failure_count - 1), MAX_RETRY_SECONDS)
        # Jitter prevents concurrent runs from retrying simultaneously.
        wait = error.retry_after or backoff * random.uniform(1, 1.25)
        attempts = self._settings.retries + 1
        self._recorder.emit(
            Retrying(error=replace_surrogates(str(error)), wait=wait, attempt=failure_count + 1, attempts=attempts)
        )
        await asyncio.sleep(wait)

    def _build_request(
        self,
        call_spec: CallSpec,
        messages: Sequence[Message],
        failure_count: int = 0,
        reduced_reasoning: Reasoning | None = None,
    ) -> Request:
        condenser = self._condensers.setdefault(call_spec.model, Condenser(call_spec.model))
        messages, notice = condenser.fit_messages(messages)
        if notice:
            self._recorder.emit_note(notice)
        reasoning = reduced_reasoning or self._settings.reasoning or call_spec.reasoning
        if call_spec.schema is not None and not (
            call_spec.grows and estimate_message_tokens(messages) > LONG_PREFIX_TOKENS
        ):
            reasoning = "none"
        seed = self._settings.seed
        return Request(
            messages=merge_adjacent_roles(messages),
            max_tokens=min(condenser.compute_reply_limit(messages), call_spec.max_tokens or call_spec.model.max_output),
            temperature=call_spec.temperature,
            seed=None if seed is None else zlib.crc32(f"{seed}/{call_spec.key}/{failure_count}".encode()) >> 1,
            schema=call_spec.schema,
            reasoning=reasoning,
            grows=call_spec.grows,
            block_info=call_spec.block_info,
            role=call_spec.role,
            label=call_spec.label,
        )

    async def _run_attempt(
        self, call_spec: CallSpec, request: Request, assembler: StreamAssembler
    ) -> Ending | Literal["loop"]:
        end: End | None = None
        failed = False
        quote, call_count = self._budget.quote_request(call_spec.model, request), self._count_required_calls(call_spec)
        # Time in the queue is not billed and does not count towards the timeout.
        async with call_spec.model.slot(), self._budget.reserve_quote(quote, call_count=call_count) as quote:
            request = replace(request, max_tokens=quote.max_tokens)
            try:
                end = await self._read_stream(call_spec, request, assembler)
            except ModelError:
                failed = True
                raise
            finally:
                assembler.finish_stream()
                if not failed or assembler.text or assembler.thought:
                    biller = self._billers.setdefault(call_spec.model, Biller(call_spec.model))
                    usage = biller.compute_usage(
                        request.messages, assembler.thought, assembler.text, end.usage if end else None
                    )
                    self._recorder.emit(Billed(role=call_spec.role, usage=usage))
                    self._budget.record_usage(call_spec.model, request, usage)

        name = call_spec.model.name
        if end is None:
            return "until" if call_spec.until and call_spec.until(assembler.call) else "loop"
        if end.reason == "length" and quote.limit_message:
            raise BudgetExceededError(quote.limit_message)
        if end.reason == "refused":
            raise ModelOutputError(f"{name} refused to answer.")
        # `Context` retries an empty JSON reply itself, and has a fallback value for it.
        if call_spec.schema is None and end.reason == "stop" and not assembler.call.text.strip():
            raise ModelOutputError(
                f"{name} {'only thought and gave no' if assembler.thought else 'sent an empty'} reply.", "passing"
            )
        return end.reason

    async def _read_stream(self, call_spec: CallSpec, request: Request, assembler: StreamAssembler) -> End | None:
        """Consume the stream and return its `End`, or None if `until` or loop detection closed it."""
        clock, seconds = asyncio.get_running_loop().time, self._settings.timeout
        detector = self._create_loop_detector(call_spec)
        next_check = repetition.compute_next_check(0)
        try:
            async with asyncio.timeout(seconds) as idle_timeout, aclosing(call_spec.model.stream(request)) as pieces:
                end = None
                async for piece in pieces:
                    if isinstance(piece, End):
                        end = piece
                        continue
                    # Checked before the next piece is added, so a reply that ends by itself is never interrupted.
                    if assembler.character_count >= next_check:
                        next_check = repetition.compute_next_check(assembler.character_count)
                        assembler.flush()
                        if _is_looping(call_spec, assembler, detector):
                            return None
                    assembler.add_chunk(piece.text, thought=isinstance(piece, Thought))
                    if not idle_timeout.expired():
                        idle_timeout.reschedule(clock() + seconds)
                    if call_spec.until and ("\n" in piece.text or "." in piece.text):
                        assembler.flush()
                        if call_spec.until(assembler.call):
                            return None
        except TimeoutError:
            raise ModelError(
                f"{call_spec.model.name} timed out: no data within timeout={seconds:g} s.", "passing"
            ) from None
        if end is None:
            raise ModelError(f"The reply from {call_spec.model.name} broke off.", "passing")
        return end


def _is_looping(call_spec: CallSpec, assembler: StreamAssembler, detector: repetition.LoopDetector) -> bool:
    # Repetition that the user requested belongs in the text, not in thinking or JSON.
    strict_detector = repetition.LoopDetector()
    if strict_detector.is_looping(assembler.thought, repetition.THINKING_SPANS):
        return True
    if call_spec.schema is not None:
        return strict_detector.is_looping(assembler.text, repetition.JSON_SPANS)
    return detector.is_looping(assembler.call.text, repetition.TEXT_SPANS)
