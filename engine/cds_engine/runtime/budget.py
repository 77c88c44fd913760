"""The limits on one question's cost, tokens and time."""

import asyncio
import math
import string
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from cds_engine.core.events import get_timestamp
from cds_engine.core.settings import Settings
from cds_engine.core.state import Turn
from cds_engine.core.usage import CHARACTERS_PER_TOKEN, Usage
from cds_engine.models.base import Model, Request
from cds_engine.runtime.calls.condenser import estimate_message_tokens
from cds_engine.runtime.recorder import Recorder

UNPRICED_TOKEN_LIMIT = 500_000
"""Replaces `max_cost` for the calls whose price is unknown, unless `max_tokens` is set."""
MIN_REPLY_TOKENS = 64
"""A call is rejected if the remaining budget allows fewer output tokens than this."""
CACHE_WRITE_FACTOR = 1.25
_SINGLE_TOKEN_BYTES = (string.digits + string.punctuation).encode()


class BudgetExceededError(Exception):
    """A cost or token limit prevents further calls. The message names the limit."""


@dataclass(frozen=True)
class _Amount:
    """An amount in the unit of each limit."""

    cost: float = 0
    tokens: float = 0
    unpriced_tokens: float = 0


@dataclass(frozen=True)
class _Limit:
    unit: str
    """A field of `_Amount`."""
    remaining: float
    name: str
    setting: str


def _iterate_limits(turn: Turn, settings: Settings) -> Iterator[_Limit]:
    if max_tokens := settings.max_tokens:
        yield _Limit("tokens", max_tokens - turn.usage.tokens, f"limit of {max_tokens:,} tokens", "max_tokens")
    if max_cost := settings.max_cost:
        yield _Limit("cost", max_cost - turn.known_cost, f"cost limit of ${max_cost:g}", "max_cost")
    if max_cost and not max_tokens:
        name = f"limit of {UNPRICED_TOKEN_LIMIT:,} tokens for models of unknown price"
        yield _Limit("unpriced_tokens", UNPRICED_TOKEN_LIMIT - turn.unpriced_tokens, name, "max_tokens")


def check_budget(turn: Turn, settings: Settings) -> None:
    for limit in _iterate_limits(turn, settings):
        if limit.remaining <= 0:
            raise BudgetExceededError(f"The {limit.name} ({limit.setting}) was reached.")


@dataclass(frozen=True, eq=False)
class Quote:
    """The maximum cost and token count of one request."""

    prompt: _Amount
    output_token: _Amount
    max_tokens: int
    limit_message: str = ""
    """Set if a limit reduced `max_tokens`: the message for a reply that reaches it."""

    def compute_total(self, unit: str) -> float:
        return float(getattr(self.prompt, unit) + self.max_tokens * getattr(self.output_token, unit))


class Budget:
    """Admits a request only if its worst case fits every limit, together with the requests in flight."""

    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        self._recorder = recorder
        self._settings = settings
        self._reserved: set[Quote] = set()
        self._released = asyncio.Event()
        self._estimate_errors: dict[Model, int] = {}

    def quote_request(self, model: Model, request: Request) -> Quote:
        prompt_tokens = _estimate_prompt_tokens(request) + self._estimate_errors.get(model, 0)
        # The prompt is priced as a cache write, because no cache hit is guaranteed.
        prompt_cost = model.price(Usage(fresh_input=prompt_tokens))
        total_cost = model.price(Usage(fresh_input=prompt_tokens, output=request.max_tokens))
        if prompt_cost is None or total_cost is None:
            return Quote(_Amount(0, prompt_tokens, prompt_tokens), _Amount(0, 1, 1), request.max_tokens)
        output_token = _Amount((total_cost - prompt_cost) / request.max_tokens, 1)
        return Quote(_Amount(prompt_cost * CACHE_WRITE_FACTOR, prompt_tokens), output_token, request.max_tokens)

    def record_usage(self, model: Model, request: Request, usage: Usage) -> None:
        """Correct later quotes by the number of prompt tokens that the estimate for `request` missed."""
        error = usage.fresh_input + usage.cached_input - _estimate_prompt_tokens(request)
        self._estimate_errors[model] = max(error, self._estimate_errors.get(model, 0))

    def fit_quote(self, quote: Quote, *, call_count: int = 1) -> Quote:
        """Reduce `quote.max_tokens` until `call_count` such calls fit. Raise `BudgetExceededError` if none does."""
        min_tokens = min(MIN_REPLY_TOKENS, quote.max_tokens)
        for limit in _iterate_limits(self._recorder.turn, self._settings):
            available, total = limit.remaining / call_count, quote.compute_total(limit.unit)
            if total <= max(available, 0):
                continue
            prompt, output_token = getattr(quote.prompt, limit.unit), getattr(quote.output_token, limit.unit)
            if prompt + min_tokens * output_token > available:
                raise BudgetExceededError(
                    f"The next call, with a prompt of about {quote.prompt.tokens:,.0f} tokens, "
                    f"could exceed the {limit.name} ({limit.setting})."
                )
            max_tokens = max(min_tokens, math.floor((available - prompt) / output_token))
            quote = replace(
                quote, max_tokens=max_tokens, limit_message=f"The {limit.name} ({limit.setting}) was reached."
            )
        return quote

    @asynccontextmanager
    async def reserve_quote(self, quote: Quote, *, call_count: int = 1) -> AsyncIterator[Quote]:
        """Yield the fitted quote, and count it against the limits until the block, which bills the call, exits."""
        # Requests in flight usually spend far less than they reserve, so waiting is better than truncating.
        while self._reserved and not self._fits_with_reservations(quote):
            self._released.clear()
            await self._released.wait()
        quote = self.fit_quote(quote, call_count=call_count)
        self._reserved.add(quote)
        try:
            yield quote
        finally:
            self._reserved.remove(quote)
            self._released.set()

    def _fits_with_reservations(self, quote: Quote) -> bool:
        return all(
            sum(each.compute_total(limit.unit) for each in (quote, *self._reserved)) <= limit.remaining
            for limit in _iterate_limits(self._recorder.turn, self._settings)
            if quote.compute_total(limit.unit)
        )


def _estimate_prompt_tokens(request: Request) -> int:
    """A high estimate: digits and punctuation count as one token each, as they do in tables and code."""
    data = "".join(message.content for message in request.messages).encode(errors="replace")
    symbol_count = len(data) - len(data.translate(None, _SINGLE_TOKEN_BYTES))
    return estimate_message_tokens(request.messages) + symbol_count - symbol_count // CHARACTERS_PER_TOKEN


async def wait_for_time_limit(recorder: Recorder, seconds: float) -> None:
    """Return when the turn's elapsed time, excluding pauses, reaches `seconds`."""
    while (remaining := seconds - recorder.turn.get_elapsed_seconds(get_timestamp())) > 0:
        await asyncio.sleep(remaining)
        await recorder.wait_until(lambda turn: not turn.pause)
