"""The interface that every model implements. Callers handle retries, timeouts, limits and billing."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from cds_engine.core.messages import Message, Reasoning
from cds_engine.core.usage import Usage
from cds_engine.errors import CdsError
from cds_engine.models.capabilities import Capabilities


@dataclass(frozen=True, slots=True)
class Request:
    messages: Sequence[Message]
    """An optional system message, then alternating user and assistant messages ending with user. None is empty."""
    max_tokens: int
    temperature: float | None = None
    seed: int | None = None
    schema: Mapping[str, Any] | None = None
    """The JSON schema of the reply. It is enforced only by back ends where that adds no cost."""
    reasoning: Reasoning | None = None
    """None uses the model's default."""
    grows: bool = False
    """A later request will extend `messages`, so they should be cached."""
    block_info: str = ""
    """The reply should start with a code block that has this info string. It is enforced where possible."""
    role: str = ""
    """The role that makes the call, such as "worker" or "evaluator"."""
    label: str = ""
    """Distinguishes the calls of one role in a round, such as "attempt-2"."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Thought:
    text: str


@dataclass(frozen=True, slots=True)
class End:
    """The last piece of a complete reply. A stream without it was interrupted."""

    reason: Literal["stop", "length", "refused"] = "stop"
    usage: Usage | None = None
    """The token counts that the server reported and their cost, or None if it reported none."""


Piece = Text | Thought | End


class ModelError(CdsError):
    """A failed call. The message is one short line that names the cause and contains no API key."""

    def __init__(
        self,
        message: str,
        kind: Literal["passing", "overflow", "lasting"] = "lasting",
        retry_after: float | None = None,
    ) -> None:
        """`kind`: "passing" (transient) is retried, "overflow" compacts the context, "lasting" ends the run."""
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after


@dataclass(frozen=True, slots=True)
class Loading:
    """A progress update from downloading or starting a model."""

    text: str
    fraction: float | None = None
    notice: bool = False
    """Display `text` permanently instead of as a transient status."""


type ProgressCallback = Callable[[Loading], None]


class Model(ABC):
    """Subclass this and implement `stream` to supply a custom model."""

    name: str = "custom"
    context_window: int | None = None
    """The limit on prompt plus reply tokens, or None if unknown."""
    max_output: int = 16_384
    """The token limit of one reply, including thinking tokens."""
    concurrent: bool = True
    """Whether requests can run concurrently."""
    capabilities: Capabilities = Capabilities()

    @property
    def needs_download(self) -> bool:
        return False

    async def prepare(self, report: ProgressCallback) -> None:  # noqa: B027
        """Download, start or import the back end. Called before every request, so it must be idempotent."""

    async def warm(self, prefix: Sequence[Message]) -> None:  # noqa: B027
        """Load `prefix` into the prompt cache if that has no cost. Call it after the model is ready."""

    def slot(self) -> AbstractAsyncContextManager[None]:
        """Return the context manager held during each attempt. Override it to limit concurrency."""
        return nullcontext()

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Piece]:
        """Make one attempt, raising only `ModelError`. Closing or cancelling the generator closes the socket."""

    def price(self, usage: Usage) -> float | None:
        """Return the cost of `usage` in US dollars, or None if the price is unknown."""
        return None

    async def close(self) -> None:  # noqa: B027
        """Release sockets and processes."""
