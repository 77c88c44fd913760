"""One run of a method on a question, from its start to its `Finished` event."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cds_engine.core.events import Finished, RunStarted
from cds_engine.core.record import replace_surrogates
from cds_engine.core.settings import Settings
from cds_engine.core.values import Outcome, Status
from cds_engine.errors import CdsError
from cds_engine.models.base import ModelError
from cds_engine.models.pool import ModelPool
from cds_engine.runtime.budget import BudgetExceededError, wait_for_time_limit
from cds_engine.runtime.calls.caller import Caller, ModelOutputError
from cds_engine.runtime.calls.condenser import describe_truncation
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import extract_standalone_answer, outcome_of, write_up
from cds_engine.runtime.method_registry import MethodSpec
from cds_engine.runtime.recorder import Recorder, run_until_interrupted

FINAL_ANSWER_TIMEOUT_SECONDS = 60
"""The timeout of the final-answer call after `max_seconds` is reached."""

logger = logging.getLogger(__name__)
logger.addHandler(logging.NullHandler())


class NoAnswerError(CdsError):
    """A limit ended the run before the model wrote any text."""


class Runner:
    """Starts its task on construction. It always emits `Finished`, and reports exceptions in the outcome."""

    def __init__(
        self,
        recorder: Recorder,
        method: MethodSpec,
        settings: Settings,
        models: ModelPool,
        on_end: Callable[[], None],
        *,
        attended: bool,
    ) -> None:
        self._on_end = on_end
        self._recorder = recorder
        self._method = method
        self._settings = settings
        self._models = models
        caller = self._caller = Caller(recorder, settings)
        has_tools = settings.tools == "on" if settings.tools else method.uses_tools
        self._create_context = partial(Context, recorder, caller, models, attended=attended, has_tools=has_tools)
        recorder.emit(RunStarted(settings=settings))
        self._context = self._create_context()
        self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        outcome: Outcome | None = None
        try:
            # If user input arrives during the last call, the method is replayed from the log and continues.
            while True:
                input_count = self._count_user_inputs()
                outcome = await run_until_interrupted(
                    self._recorder.wait_until(lambda turn: turn.stopping), self._produce_outcome()
                )
                outcome = outcome and self._report_truncation(outcome)
                turn = self._recorder.turn
                if not outcome or outcome.status == "budget" or turn.stopping:
                    break
                if not turn.has_unseen_input or self._count_user_inputs() == input_count:
                    break
                if turn.forced:
                    self._recorder.emit(Finished(outcome=outcome))
                    self._recorder.emit(RunStarted(settings=self._context.settings))
                self._context.close()
                outcome, self._context = None, self._create_context()
        except Exception as error:
            outcome = Outcome(
                status="error", note=replace_surrogates(_describe_error(error)), model_failed=_is_model_failure(error)
            )
        finally:
            self._context.close()
            self._recorder.emit(Finished(outcome=outcome or Outcome(status="stopped")))
            self._on_end()

    def _count_user_inputs(self) -> int:
        return sum(entry.is_input for entry in self._recorder.turn.log)

    async def _produce_outcome(self) -> Outcome:
        if not self._recorder.turn.forced:
            outcome = await run_until_interrupted(
                self._recorder.wait_until(lambda turn: turn.forced), self._run_within_limits()
            )
            if outcome:
                return outcome
        force_count = sum(entry.kind == "force" for entry in self._recorder.turn.log)
        try:
            return self._label_interrupted_outcome(
                await self._request_final_answer("forced", label=f"forced-{force_count}")
            )
        except BudgetExceededError as error:
            return self._label_interrupted_outcome(self._select_existing_answer(str(error))).model_copy(
                update={"note": str(error)}
            )

    def _report_truncation(self, outcome: Outcome) -> Outcome:
        if not (names := self._caller.truncated_attachments):
            return outcome
        note = f"{outcome.note} {describe_truncation(names)}".lstrip()
        return outcome.model_copy(update={"note": note, "truncated_attachments": names})

    async def _run_within_limits(self) -> Outcome:
        seconds = self._settings.max_seconds
        try:
            if seconds is None:
                return await self._run_method()
            if outcome := await run_until_interrupted(wait_for_time_limit(self._recorder, seconds), self._run_method()):
                return outcome
            message, timeout = (
                f"The time limit of {seconds:g} s (max_seconds) was reached.",
                min(seconds, FINAL_ANSWER_TIMEOUT_SECONDS),
            )
        except BudgetExceededError as error:
            message, timeout = str(error), None
        return self._label_interrupted_outcome(await self._produce_best_answer(message, timeout)).model_copy(
            update={"note": message}
        )

    def _label_interrupted_outcome(self, outcome: Outcome) -> Outcome:
        """If the method labels its answers, one whose verification was interrupted is `unsettled`."""
        if not self._method.labels_evidence:
            return outcome
        proposal = self._recorder.turn.proposal
        rivals = proposal.rivals if proposal and outcome.status == "budget" else ()
        return outcome.model_copy(update={"evidence": "unsettled", "rivals": rivals})

    async def _run_method(self) -> Outcome:
        # Detect a missing API key before any billed call, and load the capabilities that prompts depend on.
        for spec in self._settings.models:
            await self._caller.prepare_model(self._models.get(spec))
        outcome = await self._method.run(self._context)
        if not isinstance(outcome, Outcome):
            raise CdsError(
                f"The method '{self._settings.method}' must return an Outcome, not {type(outcome).__name__}."
            )
        return outcome

    async def _produce_best_answer(self, limit_message: str, timeout: float | None) -> Outcome:
        chunks = self._recorder.turn.get_chunks()
        if not self._recorder.turn.proposal and not (chunks and extract_standalone_answer(chunks[-1])):
            with suppress(TimeoutError, BudgetExceededError):
                async with asyncio.timeout(timeout):
                    return await self._request_final_answer("budget", label="capped")
        return self._select_existing_answer(limit_message)

    def _select_existing_answer(self, limit_message: str) -> Outcome:
        """Return the best answer that is available without a model call."""
        turn = self._recorder.turn
        if turn.proposal:
            return turn.proposal.model_copy(update={"status": "budget"})
        for chunk in reversed(turn.get_chunks()):
            if answer := extract_standalone_answer(chunk):
                return outcome_of(chunk, "budget", answer=answer)
        replies = [call for call in turn.calls.values() if call.shown and call.text.strip() and not call.program_key]
        if not replies:
            raise NoAnswerError(f"{limit_message} There is no answer yet; raise the limit or shorten the input.")
        return outcome_of(replies[-1], "budget")

    async def _request_final_answer(self, status: Status, label: str) -> Outcome:
        context = self._context
        # The method may have been interrupted during replay, with `round` behind the log.
        context.round = len(self._recorder.turn.rounds)
        return await write_up(context, status, label=label)


def _is_model_failure(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return _is_model_failure(error.exceptions[0])
    is_overflow = isinstance(error, ModelError) and error.kind == "overflow"
    return is_overflow or isinstance(error, ModelOutputError | NoAnswerError)


def _describe_error(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _describe_error(error.exceptions[0])
    if isinstance(error, CdsError):
        return str(error)
    logger.error("A run failed", exc_info=error)
    return f"Unexpected {type(error).__name__}: {error}"
