"""Run one request as a session turn, and convert its result to OpenAI's response format."""

import asyncio
import time
from typing import Any

from cds_engine import (
    CdsError,
    Context,
    Event,
    ModelError,
    ModelPool,
    Outcome,
    Result,
    Stop,
    Turn,
    Usage,
    load_method,
)
from cds_tui.server.chat_index import ChatIndex
from cds_tui.server.errors import ApiError
from cds_tui.server.reasoning import ReasoningRenderer
from cds_tui.server.request import ChatRequest
from cds_tui.server.token_quota import QuotaExceededError, QuotaModelPool, build_truncated_outcome

type Json = dict[str, Any]


class Completion:
    def __init__(self, request: ChatRequest, models: ModelPool, chats: ChatIndex) -> None:
        self.request = request
        if request.max_output:
            models = QuotaModelPool(models, request.max_output, lambda: self.turn.usage.output)
        self.session = chats.open_session(request, models, {request.settings.method: self._run_method})
        self._created = int(time.time())
        self._reasoning = ReasoningRenderer()
        self._changed = asyncio.Event()
        self._model_error: ModelError | None = None

    @property
    def turn(self) -> Turn:
        assert self.session.state.turn
        return self.session.state.turn

    @property
    def has_output(self) -> bool:
        """Whether any call has produced text. Until then a stream delays its HTTP status, since the run may fail."""
        # The profiler sees only an excerpt, so its reply does not show that the question fits the model.
        calls = (call for call in self.turn.calls.values() if call.role != "profiler")
        return any(call.text or call.thought for call in calls)

    def start(self) -> None:
        try:
            self.session.ask(self.request.question, origin="server")
        except CdsError as error:
            raise ApiError(400, "context_length_exceeded", str(error), "messages") from None

    def stop(self) -> None:
        if self.session.running:
            self.session.send(Stop())

    def handle_event(self, event: Event) -> None:
        if self.session.state.turn:
            self._reasoning.handle_event(event, self.turn)
        self._changed.set()

    async def wait_for_change(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    def drain_reasoning(self) -> str:
        return self._reasoning.drain_text()

    def get_error(self) -> ApiError | None:
        """Return the error of a run that ended without an answer, or None."""
        outcome, model_error = self.turn.outcome, self._model_error
        if outcome is None or outcome.answered:
            return None
        if outcome.status == "stopped":
            return ApiError(
                503, "run_stopped", "The server is shutting down; the run was saved.", **self.build_extra_fields()
            )
        if model_error is None:
            return ApiError(500, "run_failed", outcome.note, **self.build_extra_fields())
        if model_error.kind == "overflow":
            return ApiError(400, "context_length_exceeded", outcome.note, "messages", **self.build_extra_fields())
        return ApiError(502, "model_failed", outcome.note, **self.build_extra_fields())

    @property
    def result(self) -> Result:
        return Result.of(self.session.state)

    @property
    def finish_reason(self) -> str:
        return "stop" if self.result.status == "solved" else "length"

    def build_envelope(self, object_type: str) -> Json:
        state = self.session.state
        model = self.request.settings.method
        # The requests of one chat share a session, so the id includes the turn's index.
        suffix = f"-{len(state.earlier)}" if state.earlier else ""
        return {"id": f"chatcmpl-{state.id}{suffix}", "object": object_type, "created": self._created, "model": model}

    def build_extra_fields(self) -> Json:
        fields = self.result.model_dump(mode="json", exclude={"answer", "path", "usage_by_role"})
        return {"cds": fields if self.request.store else fields | {"session": None}}

    def build_response_body(self) -> Json:
        """Return the response body for `stream=false`."""
        message = {"role": "assistant", "content": self.result.answer, "reasoning_content": self.drain_reasoning()}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self.finish_reason}
        usage = serialize_usage(self.turn.usage)
        return {
            **self.build_envelope("chat.completion"),
            "choices": [choice],
            "usage": usage,
            **self.build_extra_fields(),
        }

    async def _run_method(self, ctx: Context) -> Outcome:
        try:
            return await load_method(ctx.settings.method)(ctx)
        except QuotaExceededError as quota_error:
            return build_truncated_outcome(ctx.turn, str(quota_error))
        except ModelError as error:
            # The outcome stores only the error message, and the HTTP status depends on `error.kind`.
            self._model_error = error
            raise


def serialize_usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.fresh_input + usage.cached_input,
        "completion_tokens": usage.output,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_input},
        "completion_tokens_details": {"reasoning_tokens": usage.thinking},
    }
