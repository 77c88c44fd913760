"""Compute an attempt's usage, estimating the counts that the server did not report."""

from collections.abc import Sequence

from cds_engine.core.messages import Message
from cds_engine.core.usage import Usage, estimate_tokens
from cds_engine.models.base import Model
from cds_engine.runtime.calls.condenser import estimate_message_tokens


class Biller:
    """Bills one run's attempts on one model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._last_reported_messages: Sequence[Message] = ()
        self._has_prompt_cache = False

    def compute_usage(self, messages: Sequence[Message], thought: str, text: str, reported: Usage | None) -> Usage:
        """Return the usage of one attempt. `reported` is the server's usage, or None for an interrupted reply."""
        thinking, text_tokens = estimate_tokens(thought), estimate_tokens(text)
        if reported is None:
            cached_tokens = estimate_message_tokens(self._find_cached_prefix(messages))
            usage = Usage(
                calls=1,
                fresh_input=estimate_message_tokens(messages) - cached_tokens,
                cached_input=cached_tokens,
                output=thinking + text_tokens,
                thinking=thinking,
                estimated=True,
            )
            return usage.model_copy(update={"cost": self._model.price(usage)})

        self._last_reported_messages = messages
        self._has_prompt_cache |= reported.cached_input > 0
        # The estimate only apportions `reported.output`, so the totals and the cost stay exact.
        estimated_thinking = thinking and -(-reported.output * thinking // (thinking + text_tokens))
        return reported.model_copy(update={"calls": 1, "thinking": reported.thinking or estimated_thinking})

    def _find_cached_prefix(self, messages: Sequence[Message]) -> Sequence[Message]:
        previous_messages = self._last_reported_messages if self._has_prompt_cache else ()
        matches = [new == old for new, old in zip(messages, previous_messages, strict=False)]
        return messages[: [*matches, False].index(False)]
