"""A client's limit on output tokens, shared by all the calls of its run."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from cds_engine import (
    CdsError,
    Loading,
    Message,
    Model,
    ModelPool,
    ModelSpec,
    Outcome,
    Piece,
    Request,
    Turn,
    Usage,
    final_section,
)


class QuotaExceededError(CdsError):
    """The output token quota is exhausted, so no further call may start."""


class QuotaModelPool(ModelPool):
    """Wraps the models of `shared` so that each request's `max_tokens` is at most the remaining quota."""

    def __init__(self, shared: ModelPool, limit: int, get_used_tokens: Callable[[], int]) -> None:
        super().__init__()
        self._shared, self._limit, self._get_used_tokens = shared, limit, get_used_tokens
        self._quota_models: dict[ModelSpec, Model] = {}

    def get(self, spec: ModelSpec) -> Model:
        return self._quota_models.setdefault(
            spec, _QuotaModel(self._shared.get(spec), lambda: self._limit - self._get_used_tokens())
        )


class _QuotaModel(Model):
    concurrent = False
    """Concurrent calls would each be allowed all of the remaining tokens."""

    def __init__(self, model: Model, get_remaining_tokens: Callable[[], int]) -> None:
        self._model, self._get_remaining_tokens = model, get_remaining_tokens
        self._copy_attributes()

    def _copy_attributes(self) -> None:
        for attribute in ("name", "context_window", "max_output", "capabilities"):
            setattr(self, attribute, getattr(self._model, attribute))

    async def prepare(self, report: Callable[[Loading], None]) -> None:
        if self._get_remaining_tokens() <= 0:
            raise QuotaExceededError("The request's limit on output tokens was reached.")
        await self._model.prepare(report)
        self._copy_attributes()

    async def warm(self, prefix: Sequence[Message]) -> None:
        await self._model.warm(prefix)

    def slot(self) -> AbstractAsyncContextManager[None]:
        return self._model.slot()

    def stream(self, request: Request) -> AsyncGenerator[Piece]:
        return self._model.stream(
            replace(request, max_tokens=min(request.max_tokens, max(1, self._get_remaining_tokens())))
        )

    def price(self, usage: Usage) -> float | None:
        return self._model.price(usage)


def build_truncated_outcome(turn: Turn, reason: str) -> Outcome:
    """Use the model's last visible text as the answer, since no quota remains for a final call."""
    replies = [call.text for call in turn.calls.values() if call.shown and not call.program_key]
    text = next((reply for reply in reversed(replies) if reply.strip()), "")
    return Outcome(answer=final_section(text) or text.strip(), status="budget", note=reason)
