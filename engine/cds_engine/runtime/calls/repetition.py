"""Detect a reply that has entered a loop.

A loop differs from a requested table or list only in its length. So a reply is looping when it ends in a periodic
run that exceeds a fixed minimum and also every repeat count that the user's input can account for.
"""

import re
from dataclasses import dataclass
from functools import cached_property

MIN_REPEAT_COUNT = 4
# Rows that differ in their numbers may be data or test cases, so they need more repeats, up to a maximum span.
COUNTING_REPEAT_COUNT = 100
MAX_COUNTING_SPAN = 12_000
PROBE_LENGTH = 200
MIN_CHECK_INTERVAL = 128

_NUMBER = re.compile(r"[\d〇一二三四五六七八九十百千万]{1,6}")
_WHITESPACE = re.compile(r"\s")
_WORD = re.compile(r"[^\W\d_]+")
_GROUP_SEPARATOR = re.compile(r"(?<=\d)[,.'_\s](?=\d{3}(?!\d))")


@dataclass(frozen=True)
class MinSpans:
    """The shortest periodic runs, in characters, that count as a loop."""

    exact: int
    counting: int
    """For a run that is periodic only after each number is replaced by one digit."""


TEXT_SPANS = MinSpans(exact=2400, counting=3200)
THINKING_SPANS = MinSpans(exact=1200, counting=3200)
JSON_SPANS = MinSpans(exact=600, counting=1200)
TRUNCATED_SPANS = MinSpans(exact=300, counting=1200)
"""For a reply that has also reached its output limit, which is further evidence of a loop."""


def compute_next_check(character_count: int) -> int:
    """The reply length at which to check again. Geometric growth keeps the total time of all checks linear."""
    return character_count + max(MIN_CHECK_INTERVAL, character_count // 16)


@dataclass(frozen=True)
class LoopDetector:
    """With the default arguments, no repetition counts as requested."""

    question: str = ""
    attachment_text: str = ""
    max_reply_length: int = 0
    """In characters. A number in `question` is not a repeat count if that many repeats would exceed this."""

    def is_looping(self, text: str, spans: MinSpans) -> bool:
        return self._has_exact_loop(text, spans.exact) or self._has_counting_loop(text, spans.counting)

    def _has_exact_loop(self, text: str, min_span: int) -> bool:
        unit = _find_repeated_suffix(text)
        span = max(min_span, MIN_REPEAT_COUNT * len(unit))
        if not _ends_periodically(text, len(unit), span):
            return False
        # The unit can start inside a word, so the words are taken from the middle of two copies.
        words = _WORD.findall(f"x{unit * 2}x".casefold())[1:-1]
        if all(word in self._input_text for word in words):
            return self._exceeds_request(text, unit)
        return True

    def _has_counting_loop(self, text: str, min_span: int) -> bool:
        template = _WHITESPACE.sub(" ", _NUMBER.sub("0", text))
        unit = _find_repeated_suffix(template)
        span = max(min_span, min(COUNTING_REPEAT_COUNT * len(unit), MAX_COUNTING_SPAN), MIN_REPEAT_COUNT * len(unit))
        return _ends_periodically(template, len(unit), span) and self._exceeds_request(template, unit)

    def _exceeds_request(self, text: str, unit: str) -> bool:
        feasible_counts = (count for count in self._repeat_counts if count * len(unit) <= self.max_reply_length)
        repeat_count = max(feasible_counts, default=0)
        span = max((repeat_count + repeat_count // 8 + 2) * len(unit), PROBE_LENGTH)
        is_quotation = len(text) <= 2 * len(self._input_text) and text[-TEXT_SPANS.exact :] in self.attachment_text
        return _ends_periodically(text, len(unit), span) and not is_quotation

    @cached_property
    def _input_text(self) -> str:
        return f"{self.question}\n{self.attachment_text}".casefold()

    @cached_property
    def _repeat_counts(self) -> set[int]:
        """Each number in the question, and the input's line count for a reply with one row per line."""
        numbers = re.findall(r"\d{1,7}", f"{self.question} {_GROUP_SEPARATOR.sub('', self.question)}")
        return {*map(int, numbers), self._input_text.count("\n")}


def _find_repeated_suffix(text: str) -> str:
    """The text since the previous occurrence of its last `PROBE_LENGTH` characters, or "" if there is none."""
    # `str.find` takes linear time and `str.rfind` does not.
    reversed_text = text[::-1]
    period = reversed_text.find(reversed_text[:PROBE_LENGTH], 1)
    return text[-period:] if period > 0 else ""


def _ends_periodically(text: str, period: int, span: int) -> bool:
    return period > 0 and len(text) >= span and text[period - span :] == text[-span:-period]
