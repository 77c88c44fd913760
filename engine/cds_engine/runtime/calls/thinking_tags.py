"""Separate thinking from text when a server leaves the model's thinking tags in the reply."""

import re
from typing import Literal

from cds_engine.answers.code_blocks import mask_code_blocks

_NATIVE_TAGS = frozendict(
    {
        "<think>": "</think>",
        "[THINK]": "[/THINK]",
        "◁think▷": "◁/think▷",
        "<seed:think>": "</seed:think>",
        "<mm:think>": "</mm:think>",
        "<|channel>thought": "<channel|>",
        "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
        "<|begin_of_thought|>": "<|end_of_thought|>",
        "<|START_THINKING|>": "<|END_THINKING|>",
    }
)
"""Opening and closing tags from models' chat templates."""
_GENERIC_TAGS = frozendict(
    {
        f"<{variant}>": f"</{variant}>"
        for name in ("thinking", "thought", "reasoning", "reasoning_scratchpad")
        for variant in (name, name.upper(), name.title())
    }
)
"""Tags that a user may also request as an output format."""
_UNOPENED_CLOSING_TAG = re.compile(
    rf"(?:^|(?<=[.!?。]))({'|'.join(map(re.escape, _NATIVE_TAGS.values()))})(?=[\w\r\n])", re.MULTILINE
)


class ThinkingSplitter:
    """Splits off a thinking block that opens a reply, wherever the chunks break. Later tags are text."""

    def __init__(self, prompt_text: str = "") -> None:
        """A generic tag that occurs in `prompt_text` is the user's output format, and stays in the text."""
        self._prompt_text = prompt_text
        self._state: Literal["start", "thinking", "after_thinking", "text"] = "start"
        self._closing_tag = ""
        self._buffer = ""

    def feed(self, chunk: str) -> tuple[str, str]:
        """Return the thinking and the text that `chunk` adds."""
        thinking = ""
        self._buffer += chunk
        if self._state == "start":
            self._read_opening_tag()
        if self._state == "thinking":
            thinking = self._read_thinking()
        if self._state == "after_thinking" and self._buffer.strip():
            self._state, self._buffer = "text", self._buffer.lstrip()
        if self._state != "text":
            return thinking, ""
        text, self._buffer = self._buffer, ""
        return thinking, text

    def flush_buffer(self) -> tuple[str, str]:
        remainder, self._buffer = self._buffer, ""
        return (remainder, "") if self._state == "thinking" else ("", remainder)

    def _read_opening_tag(self) -> None:
        start, tags = self._buffer.lstrip(), _NATIVE_TAGS | _GENERIC_TAGS
        opening_tag = next(filter(start.startswith, tags), None)
        if opening_tag and not (opening_tag in _GENERIC_TAGS and opening_tag in self._prompt_text):
            self._state, self._closing_tag = "thinking", tags[opening_tag]
            self._buffer = start.removeprefix(opening_tag)
        elif opening_tag or not any(tag.startswith(start) for tag in tags):
            self._state = "text"

    def _read_thinking(self) -> str:
        tag = self._closing_tag
        thinking, matched_tag, self._buffer = self._buffer.partition(tag)
        if matched_tag:
            self._state = "after_thinking"
            return thinking
        # A suffix that may be the start of the closing tag stays in the buffer.
        suffix_length = next(length for length in reversed(range(len(tag))) if thinking.endswith(tag[:length]))
        index = len(thinking) - suffix_length
        self._buffer = thinking[index:]
        return thinking[:index]


def split_unopened_thinking(reply: str, prompt_text: str) -> tuple[str, str] | None:
    """The thinking and the text of a reply whose chat template supplied the opening tag, or None.

    A closing tag is text if it is inside a sentence or a code block, follows its opening tag, or occurs in the prompt.
    """
    match = _UNOPENED_CLOSING_TAG.search(reply) and _UNOPENED_CLOSING_TAG.search(mask_code_blocks(reply))
    if not match:
        return None
    thinking, text = reply[: match.start()], reply[match.end() :].lstrip("\r\n")
    tags = next(pair for pair in _NATIVE_TAGS.items() if match[1] in pair)
    return None if any(tag in thinking or tag in prompt_text for tag in tags) else (thinking, text)
