"""The value types shared by events and state."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr, SerializerFunctionWrapHandler, model_serializer

from cds_engine.core.record import Record
from cds_engine.core.settings import Tier, UnitInterval

Demand = dict[str, Annotated[float, Field(ge=0, le=5)]]
TargetKind = Literal["missing", "verify"]
TargetStatus = Literal["open", "passed", "failed"]
Status = Literal["solved", "max_rounds", "looping", "budget", "forced", "stopped", "error"]
Evidence = Literal["checked", "agreed", "tested", "computed", "judged", "unsettled"]
Ending = Literal["stop", "length", "until", "cut"]
"""Why a reply ended: complete; output limit reached; the `until` predicate matched; or interrupted."""
AttachmentFormat = Literal["text", "log", "csv", "json", "jsonl", "xlsx"]


@dataclass
class TemporaryFiles:
    """Owns a temporary directory. All instances are equal, so that one does not affect an `Attachment`'s equality."""

    directory: Path | None = field(default=None, compare=False)

    def get_path(self, name: str) -> Path:
        assert self.directory
        return self.directory / name


class Attachment(Record):
    """Give `name` and `text`, or call `read_attachment`. The other fields are derived."""

    name: str
    text: str = ""
    """Empty if the file is too large to send to a model."""
    description: str = ""
    """For a data file: its size and structure, which a worker with tools gets instead of `text`."""
    format: AttachmentFormat = "text"
    size: int = 0
    """Of the stored file, in bytes."""
    digest: str = ""
    """The SHA-256 of the stored file, which is also its name. Empty if `text` is all that there is."""
    sheets: tuple[Attachment, ...] = ()
    """A workbook's sheets, each stored as CSV."""
    _staged_files: TemporaryFiles = PrivateAttr(default_factory=TemporaryFiles)
    """Holds the files until a session stores them. It is private, so a session file cannot set it."""

    @model_serializer(mode="wrap")
    def _serialize_fields(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Plain text is stored as `name` and `text` alone, as in format 1."""
        is_plain = not self.digest and not self.description
        return {key: value for key, value in handler(self).items() if not is_plain or key in ("name", "text")}


class Parent(Record):
    """The session, turn and round at which a fork was created."""

    id: str
    turn: int
    round: int


class Profile(Record):
    scores: Demand
    """All 16 dimensions."""
    active: tuple[str, ...]


class Target(Record):
    """An item of missing information, or a claim to verify."""

    kind: TargetKind
    text: str
    pinned: bool = False
    """True if the user added it. It then persists when the evaluator replaces the other targets."""
    status: TargetStatus = "open"
    used_in: int | None = None
    """The number of the first round whose brief included it."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.kind, " ".join(self.text.casefold().split()).rstrip(".")


class Plan(Record):
    """The controller's choice for a round."""

    action: str
    effort: Tier | None = None
    focus: tuple[str, ...] = ()
    """The dimensions that steer this round."""
    reason: str = ""
    missing: tuple[str, ...] = ()
    verify: tuple[str, ...] = ()
    question: str = ""
    """A question to the user, for information that only the user has."""


class Brief(Record):
    """The worker's instructions for a round: the `Plan` merged with the user's edits."""

    action: str
    rewritten: bool = False
    effort: Tier | None = None
    targets: tuple[Target, ...] = ()
    hints: tuple[str, ...] = ()
    """Excludes the hints of earlier briefs. `dismissed` is incremental too."""
    dismissed: tuple[str, ...] = ()
    question: str = ""


class Progress(Record):
    """The evaluator's assessment after a round. The defaults are the paper's initial state."""

    solved: bool = False
    candidate: str | None = None
    uncertainty: UnitInterval = 0.5
    loop_risk: UnitInterval = 0
    contradiction_risk: UnitInterval = 0
    missing: tuple[str, ...] = ()
    verify: tuple[str, ...] = ()
    checked: tuple[Target, ...] = ()
    """Targets of the round's brief, with their new status."""
    critique: str = ""

    @property
    def risk(self) -> float:
        return max(self.loop_risk, self.contradiction_risk)

    @property
    def is_disputed(self) -> bool:
        """Whether a check contradicted the round. Its objection is then both `critique` and an item of `verify`."""
        return self.critique in self.verify


class Check(Record):
    """One check of an answer. It is inconclusive if both `answer` and `passed` are None."""

    summary: str
    answer: str | None = None
    passed: bool | None = None
    text: str = ""
    program: str = ""
    output: str = ""


class Outcome(Record):
    answer: str = ""
    short_answer: str | None = None
    status: Status = "solved"
    evidence: Evidence | None = None
    rivals: tuple[str, ...] = ()
    """Alternative answers from independent attempts."""
    note: str = ""
    """Details for `status` and `evidence`: the error message, the limit that was reached, or the vote counts."""
    truncated_attachments: tuple[str, ...] = ()
    """Attachments of earlier questions that did not fit in the model's context window. `note` names them too."""
    model_failed: bool = False
    """True if the model caused the error, as by a refusal or no answer within a limit; False for server errors."""

    @property
    def answered(self) -> bool:
        return self.status not in ("stopped", "error")
