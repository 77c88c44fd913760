"""Fit a prompt into a model's context window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cds_engine.core.messages import Message
from cds_engine.core.usage import estimate_tokens
from cds_engine.models.base import Model, ModelError

TOKENS_PER_MESSAGE = 5
MIN_EXCERPT_LENGTH = 300
RECENT_MESSAGE_COUNT = 2
# Condensing invalidates the prefix cache, so it fills only this fraction of the space, to recur rarely.
FILL_AFTER_CONDENSING = 0.6
SHRINK_AFTER_OVERFLOW = 0.7
# Earlier attachments are kept complete only if they leave this fraction of the prompt for the other messages.
MIN_HISTORY_FRACTION = 1 / 16
OMISSION_MARKER = "\n[…]\n"


@dataclass(frozen=True, slots=True)
class AttachmentMessage(Message):
    """An earlier question that contains documents. It is condensed only when condensing the rest is not enough."""

    names: tuple[str, ...] = ()


def estimate_message_tokens(messages: Sequence[Message]) -> int:
    return sum(estimate_tokens(message.content) + TOKENS_PER_MESSAGE for message in messages)


def merge_adjacent_roles(messages: Sequence[Message]) -> list[Message]:
    """Merge adjacent messages of the same role, because many servers require alternating roles."""
    merged: list[Message] = []
    for message in messages:
        if not message.content.strip():
            continue
        if merged and merged[-1].role == message.role:
            merged[-1] = Message(message.role, f"{merged[-1].content}\n\n{message.content}")
        else:
            merged.append(Message(message.role, message.content))
    first = 1 if merged[0].role == "system" else 0
    if merged[first].role == "assistant":
        merged.insert(first, Message("user", OMISSION_MARKER.strip()))
    return merged


@dataclass(frozen=True)
class _Truncation:
    """Among messages without `keep`, drop the oldest `dropped` and truncate the rest of the oldest `shortened`."""

    dropped: int = 0
    shortened: int = 0
    characters: int = 0

    def apply_to_messages(self, messages: Sequence[Message]) -> list[Message]:
        kept, age = [], 0
        for message in messages:
            age += not message.keep
            if message.keep or age > self.shortened:
                kept.append(message)
            elif age > self.dropped:
                kept.append(replace(message, content=self._truncate_middle(message.content)))
        return kept

    def _truncate_middle(self, text: str) -> str:
        # Conclusions come last, so the suffix gets two thirds of the length.
        head = self.characters // 3
        return text if len(text) <= self.characters else text[:head] + OMISSION_MARKER + text[head - self.characters :]


def _iterate_truncations(lengths: list[int]) -> Iterator[_Truncation]:
    """Yield truncations by increasing loss: shorten old messages, drop them, shorten recent ones, drop all."""
    old_count = max(0, len(lengths) - RECENT_MESSAGE_COUNT)
    limits = [max(lengths, default=0)]
    while limits[-1] > MIN_EXCERPT_LENGTH:
        limits.append(max(MIN_EXCERPT_LENGTH, limits[-1] * 2 // 3))
    yield from (_Truncation(0, old_count, limit) for limit in limits)
    yield from (_Truncation(old_count * eighths // 8, old_count, MIN_EXCERPT_LENGTH) for eighths in range(1, 9))
    yield from (_Truncation(old_count, len(lengths), limit) for limit in limits)
    yield _Truncation(len(lengths), len(lengths))


def _protect_attachments(messages: Sequence[Message], first_index: int) -> list[Message]:
    """Set `keep` on each `AttachmentMessage` from `first_index` on."""
    return [
        replace(message, keep=True) if isinstance(message, AttachmentMessage) and index >= first_index else message
        for index, message in enumerate(messages)
    ]


def _count_kept_tokens(messages: Sequence[Message]) -> int:
    return estimate_message_tokens([message for message in messages if message.keep])


def _find_first_protected_index(messages: Sequence[Message], available_tokens: int) -> int:
    """The lowest index from which every `AttachmentMessage` fits in `available_tokens`."""
    for index, message in reversed([*enumerate(messages)]):
        if isinstance(message, AttachmentMessage) and not message.keep:
            available_tokens -= estimate_message_tokens([message])
            if available_tokens < 0:
                return index + 1
    return 0


def describe_truncation(names: Sequence[str]) -> str:
    return f"Truncated to fit the model's context window: {', '.join(names)}. Attach it again to send all of it."


class Condenser:
    """Fits one run's prompts to one model. It reuses the current truncation until a prompt exceeds the window."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._truncation = _Truncation()
        self._first_protected_index = 0
        self.truncated_attachments: dict[str, None] = {}
        """An ordered set: the names of the attachments that some prompt contained only in part, or not at all."""
        self._learned_window: int | None = None

    @property
    def _window(self) -> int | None:
        return self._learned_window or self._model.context_window

    def fit_messages(self, messages: Sequence[Message]) -> tuple[list[Message], str | None]:
        """Return the messages to send, and a notice if truncation increased. The last message is never truncated."""
        if self._window is None:
            return list(messages), None
        messages = [*messages[:-1], replace(messages[-1], keep=True)]
        prompt_limit = self._window - min(self._model.max_output, self._window // 4)
        notice = None
        fitted = self._truncation.apply_to_messages(_protect_attachments(messages, self._first_protected_index))
        if estimate_message_tokens(fitted) > prompt_limit:
            fitted = self._condense_messages(messages, prompt_limit)
            notice = (
                f"Older turns and rounds were condensed to fit the model's context, "
                f"from about {estimate_message_tokens(messages):,} "
                f"to {estimate_message_tokens(fitted):,} tokens. The session keeps them whole."
            )
        contents = {message.content for message in fitted}
        truncated = [each for each in messages if isinstance(each, AttachmentMessage) and each.content not in contents]
        names = [name for message in truncated for name in message.names]
        self.truncated_attachments |= dict.fromkeys(names)
        return fitted, f"{notice} {describe_truncation(names)}" if notice and names else notice

    def _condense_messages(self, messages: list[Message], prompt_limit: int) -> list[Message]:
        required_tokens = _count_kept_tokens(messages)
        if required_tokens > prompt_limit:
            raise ModelError(
                f"The question, its attachments and your pins take about {required_tokens:,} tokens with the "
                f"instructions, but {self._model.name} has room for about {prompt_limit:,}. "
                "Shorten them or choose another model.",
                "overflow",
            )
        available_tokens = prompt_limit - required_tokens - int(prompt_limit * MIN_HISTORY_FRACTION)
        self._first_protected_index = _find_first_protected_index(messages, available_tokens)
        messages = _protect_attachments(messages, self._first_protected_index)
        kept_tokens = _count_kept_tokens(messages)
        target = kept_tokens + (prompt_limit - kept_tokens) * FILL_AFTER_CONDENSING
        truncations = _iterate_truncations([len(message.content) for message in messages if not message.keep])
        self._truncation = next(
            truncation
            for truncation in truncations
            if estimate_message_tokens(truncation.apply_to_messages(messages)) <= target
        )
        return self._truncation.apply_to_messages(messages)

    def compute_reply_limit(self, messages: Sequence[Message]) -> int:
        if self._window is None:
            return self._model.max_output
        # Some servers reject a `max_tokens` that may overflow the window, and the prompt's size is an estimate.
        return min(
            self._model.max_output, max(self._window // 4, self._window - estimate_message_tokens(messages) * 3 // 2)
        )

    def record_overflow(self, messages: Sequence[Message]) -> None:
        """Reduce the assumed context window after the server rejected `messages` as too long."""
        self._learned_window = int(
            (estimate_message_tokens(messages) + self.compute_reply_limit(messages)) * SHRINK_AFTER_OVERFLOW
        )
