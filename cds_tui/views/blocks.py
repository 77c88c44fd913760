"""The block types of a transcript. A block's `id` is unique within its turn and the same in every version of it.

Text may come from a model, a file or the user: each renderer escapes it for its own target.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

lazy from cds_engine import Call, Outcome, ProgramRun

# `dataclass` evaluates annotations but not aliases, and the engine must not load before the screen's first paint.
type _Call = Call
type _Outcome = Outcome
type _ProgramRun = ProgramRun

type LineKind = Literal[
    "demand",
    "thinking",  # of a call whose reply is not displayed
    "check",
    "assessment",
    "critique",
    "note",
    "input",  # user input that a round has used
    "pending_input",
    "command",  # a dismissal or a forced answer
    "control",  # a stop, or a change of mode or effort
    "target",
    "loading",
    "retry",
    "retraction",  # only in a diff
    "pause",
]


@dataclass(frozen=True, slots=True)
class BaseBlock:
    id: str
    _: KW_ONLY
    parent_id: str = ""
    """The id of the `RoundHeading` that contains this block, or of the `Reply` whose exchange it continues."""


@dataclass(frozen=True, slots=True)
class Question(BaseBlock):
    text: str
    is_replaced: bool


@dataclass(frozen=True, slots=True)
class AttachedFile(BaseBlock):
    title: str
    """The name and size."""
    text: str


@dataclass(frozen=True, slots=True)
class Line(BaseBlock):
    """Literal text after a one-character `mark`. `details` is collapsed under it."""

    kind: LineKind
    text: str
    mark: str = ""
    details: str = ""


@dataclass(frozen=True, slots=True)
class RoundHeading(BaseBlock):
    number: int
    title: str
    action: str
    effort: int | None
    candidate: str | None
    verdict_mark: str
    has_started: bool
    """The round has a plan or a reply, so `title` is worth printing."""
    is_current: bool
    is_truncated: bool


@dataclass(frozen=True, slots=True)
class Reply(BaseBlock):
    """A model's Markdown reply and its thinking. Both grow until `call.ending` is set."""

    call: _Call
    text: str
    """`call.text` without the block that the following `Program` shows."""
    truncation: str
    """Why the reply is incomplete, or empty."""
    is_answer: bool
    """The whole reply is meant as the answer."""
    is_duplicate: bool
    """An `Answer` block repeats the text."""
    is_continuation: bool
    """It follows a program's output."""


@dataclass(frozen=True, slots=True)
class Program(BaseBlock):
    """Python source and its output, collapsed under `title`."""

    title: str
    mark: str
    source: str
    output: str
    explanation: str = ""
    run: _ProgramRun | None = None
    """Set for a worker's block, whose source has also streamed as part of its reply. None for a check."""


@dataclass(frozen=True, slots=True)
class Answer(BaseBlock):
    """How a run ended. It has no answer text unless `outcome.answered`."""

    outcome: _Outcome
    title: str
    ending: str
    evidence: str
    evidence_mark: str
    summary: str
    """`ending` with the turn's duration and usage."""
    checks: tuple[Line | Program, ...]


@dataclass(frozen=True, slots=True)
class EarlierAnswer(BaseBlock):
    """An answer after which the turn was reopened."""

    outcome: _Outcome
    title: str


type Block = Question | AttachedFile | Line | RoundHeading | Reply | Program | Answer | EarlierAnswer
