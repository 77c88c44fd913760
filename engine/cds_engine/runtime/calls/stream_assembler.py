"""Assemble a reply's stream into `Streamed` events: thinking and text separately, batched per BATCH_SECONDS."""

import asyncio
from collections.abc import Sequence

from cds_engine.core.events import Streamed, TextWithdrawn
from cds_engine.core.messages import Message
from cds_engine.core.record import replace_surrogates
from cds_engine.core.state import Call
from cds_engine.models.base import ModelError
from cds_engine.runtime.calls.thinking_tags import ThinkingSplitter, split_unopened_thinking
from cds_engine.runtime.recorder import Recorder

BATCH_SECONDS = 0.03
MAX_REPLY_CHARACTERS = 2_000_000


class StreamAssembler:
    """Assembles one attempt's reply, appending to the text of the call's earlier attempts."""

    def __init__(self, recorder: Recorder, key: str, prompt: Sequence[Message]) -> None:
        self._recorder = recorder
        self._key = key
        self._initial_call = self.call
        self._prompt_text = "\n".join(message.content for message in prompt if message.role != "assistant")
        self._splitter = ThinkingSplitter(self._prompt_text)
        self._thought: list[str] = []
        self._text: list[str] = []
        self.character_count = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def call(self) -> Call:
        return self._recorder.turn.calls[self._key]

    @property
    def text(self) -> str:
        return self.call.text[len(self._initial_call.text) :]

    @property
    def thought(self) -> str:
        return self.call.thought[len(self._initial_call.thought) :]

    def add_chunk(self, chunk: str, *, thought: bool) -> None:
        self.character_count += len(chunk)
        if self.character_count > MAX_REPLY_CHARACTERS:
            raise ModelError(f"The reply passed the limit of {MAX_REPLY_CHARACTERS:,} characters.")
        self._append_to_buffers(*((chunk, "") if thought else self._splitter.feed(chunk)))
        if not self._timer:
            self._flush_periodically()

    def flush(self) -> None:
        for buffer, is_thought in ((self._thought, True), (self._text, False)):
            if buffer:
                text = replace_surrogates("".join(buffer))
                buffer.clear()
                self._recorder.emit(Streamed(key=self._key, text=text, thought=is_thought))

    def finish_stream(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._append_to_buffers(*self._splitter.flush_buffer())
        self.flush()
        if (
            not self.thought
            and not self._initial_call.text
            and (parts := split_unopened_thinking(self.text, self._prompt_text))
        ):
            self.withdraw_text()
            self._append_to_buffers(*parts)
            self.flush()

    def withdraw_text(self) -> None:
        if self.text or self.thought:
            keep, keep_thought = len(self._initial_call.text), len(self._initial_call.thought)
            self._recorder.emit(TextWithdrawn(key=self._key, keep=keep, keep_thought=keep_thought))

    def _append_to_buffers(self, thought: str, text: str) -> None:
        if thought:
            self._thought.append(thought)
        if text:
            self._text.append(text)

    def _flush_periodically(self) -> None:
        has_buffered_text = self._thought or self._text
        self._timer = (
            asyncio.get_running_loop().call_later(BATCH_SECONDS, self._flush_periodically)
            if has_buffered_text
            else None
        )
        self.flush()
