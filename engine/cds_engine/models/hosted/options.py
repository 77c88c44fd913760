"""Translate a `Request` into model-specific thinking, sampling and cache parameters."""

import re
from collections import deque
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from cds_engine.models.base import Request

_THINKING_BUDGETS = {"medium": 4096, "high": 16_384}
_MIN_THINKING_BUDGET = 1024
_THINKS_BY_DEFAULT = re.compile(r"gpt-|\bo\d|gemini(?!.*flash-lite)|deepseek-(flash|v4|r)|grok|qwen3")
_FIXED_SAMPLING = re.compile(r"claude|gpt-|gemini")
"""Families whose newer models, which the price map may lack, reject `temperature`."""


def build_sampling_options(request: Request, name: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """`metadata` is the model's price map entry. litellm drops other parameters that it lists as unsupported."""
    temperature = request.temperature
    if not metadata.get("supports_sampling_params", bool(metadata) or not _FIXED_SAMPLING.search(name)):
        temperature = None
    if "claude" in name and temperature is not None:
        temperature = None if request.reasoning in _THINKING_BUDGETS else min(temperature, 1)
    # Gemini's seed is a 32-bit integer.
    return {"temperature": temperature, "seed": None if request.seed is None else request.seed % 2**31}


def build_thinking_options(request: Request, provider: str, name: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    effort = request.reasoning
    if metadata and not metadata.get("supports_reasoning"):
        return {}
    if effort in _THINKING_BUDGETS:
        if (
            provider != "openrouter"
            and "claude" in name
            and metadata
            and not metadata.get("supports_adaptive_thinking")
        ):
            budget = min(_THINKING_BUDGETS[effort], request.max_tokens // 2)
            return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= _MIN_THINKING_BUDGET else {}
        return {"reasoning_effort": effort}
    if not _is_thinking_default(name, metadata):
        return {}
    if effort is None:  # These two providers omit thinking text unless it is requested.
        options_by_provider: dict[str, dict[str, Any]] = {
            "anthropic": {"thinking": {"type": "adaptive", "display": "summarized"}},
            "gemini": {"thinkingConfig": {"includeThoughts": True}},
        }
        return options_by_provider.get(provider, {})
    if effort == "none" and _can_disable_thinking(name, metadata):
        return {"reasoning_effort": "none"}
    if effort == "none" and metadata.get("supports_minimal_reasoning_effort"):
        return {"reasoning_effort": "minimal"}
    return {"reasoning_effort": "low"} if metadata.get("supports_low_reasoning_effort", True) else {}


def _is_thinking_default(name: str, metadata: Mapping[str, Any]) -> bool:
    if metadata.get("thinking_always_on") or metadata.get("thinking_on_by_default"):
        return True
    return bool(metadata and _THINKS_BY_DEFAULT.search(name)) and metadata.get("default_reasoning_effort") != "none"


def _can_disable_thinking(name: str, metadata: Mapping[str, Any]) -> bool:
    if "claude" in name:
        return not metadata.get("thinking_always_on") or bool(metadata.get("supports_between_tools_thinking"))
    return bool(metadata.get("supports_none_reasoning_effort", "deepseek" in name or "gemini-2.5-flash" in name))


class CacheBreakpoints:
    """Selects `cache_control` breakpoints. Claude caches only up to a breakpoint and charges extra for cache writes.

    Other providers cache automatically, and on Gemini a breakpoint would create billed storage.
    """

    def __init__(self) -> None:
        self._cached_prefix_hashes: deque[int] = deque(maxlen=1024)

    def select_indexes(self, request: Request) -> set[int]:
        """Return the message indexes to mark: the longest cached prefix and, if `request.grows`, first and last."""
        prefix_hashes = list(
            accumulate((hash(message.content) for message in request.messages), lambda a, b: hash((a, b)))
        )
        cached_hashes = set(self._cached_prefix_hashes)
        breakpoint_indexes = {index for index, prefix in enumerate(prefix_hashes) if prefix in cached_hashes}
        breakpoint_indexes = {max(breakpoint_indexes)} if breakpoint_indexes else set()
        if request.grows:
            breakpoint_indexes |= {0, len(prefix_hashes) - 1}
            self._cached_prefix_hashes.extend(prefix_hashes[index] for index in breakpoint_indexes)
        return breakpoint_indexes


def build_messages(request: Request, breakpoint_indexes: set[int]) -> list[dict[str, Any]]:
    return [
        {
            "role": message.role,
            "content": [{"type": "text", "text": message.content, "cache_control": {"type": "ephemeral"}}]
            if index in breakpoint_indexes
            else message.content,
        }
        for index, message in enumerate(request.messages)
    ]
