"""The events of a session. Its file has one per line, so changes are additive and stored names never change."""

import time
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, StringConstraints

from cds_engine.core.record import Record
from cds_engine.core.settings import Mode, Role, Settings, Tier
from cds_engine.core.usage import Usage
from cds_engine.core.values import (
    Attachment,
    Brief,
    Check,
    Demand,
    Ending,
    Outcome,
    Parent,
    Plan,
    Profile,
    Progress,
    TargetKind,
)

FORMAT_VERSION = 2
"""Readers of format 2 skip what they do not know, so new events, fields and enum values do not change it."""
MAX_STEERING_CHARACTERS = 100_000

SteeringText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_STEERING_CHARACTERS)
]


def get_timestamp() -> float:
    return round(time.time(), 3)


class TimestampedEvent(Record):
    type: str
    at: float = Field(default_factory=get_timestamp, ge=0, lt=1e11)


class SessionStarted(TimestampedEvent):
    type: Literal["cds_session"] = "cds_session"
    version: int = FORMAT_VERSION
    id: str
    parent: Parent | None = None


class Renamed(TimestampedEvent):
    type: Literal["renamed"] = "renamed"
    title: str


class Asked(TimestampedEvent):
    type: Literal["asked"] = "asked"
    question: str
    attachments: tuple[Attachment, ...] = ()
    replaces_last: bool = False
    """True for a retry or an edit: the previous turn is excluded from the conversation but stays in the file."""
    origin: str | None = None
    """The front end that relayed a client's question, such as "server". None if the user asked it."""


class Recalled(TimestampedEvent):
    """A turn imported from an external conversation, such as a chat client's history."""

    type: Literal["recalled"] = "recalled"
    question: str
    answer: str


class TurnsWithdrawn(TimestampedEvent):
    """Turns that a chat client no longer sends. They leave the conversation, and stay in the file."""

    type: Literal["turns_withdrawn"] = "turns_withdrawn"
    indices: tuple[NonNegativeInt, ...]


class RunStarted(TimestampedEvent):
    """A run starts on the current turn: initially, on resume or after further user input."""

    type: Literal["run_started"] = "run_started"
    settings: Settings


class ModelLoading(TimestampedEvent):
    type: Literal["model_loading"] = "model_loading"
    text: str
    fraction: float | None = None


class Profiled(TimestampedEvent):
    type: Literal["profiled"] = "profiled"
    profile: Profile


class RoundStarted(TimestampedEvent):
    type: Literal["round_started"] = "round_started"
    round: int


class Planned(TimestampedEvent):
    type: Literal["planned"] = "planned"
    plan: Plan


class Briefed(TimestampedEvent):
    type: Literal["briefed"] = "briefed"
    brief: Brief


class CallStarted(TimestampedEvent):
    type: Literal["call_started"] = "call_started"
    key: str
    round: int
    role: Role
    model: str
    shown: bool
    """True if the reply is displayed in the trace; False for JSON replies and checker calls."""
    label: str = ""


class Streamed(TimestampedEvent):
    type: Literal["streamed"] = "streamed"
    key: str
    text: str
    thought: bool = False


class TextWithdrawn(TimestampedEvent):
    """Truncates a call to `keep` text and `keep_thought` thinking characters, after a retry or reclassification."""

    type: Literal["text_withdrawn"] = "text_withdrawn"
    key: str
    keep: int
    keep_thought: int


class Billed(TimestampedEvent):
    type: Literal["billed"] = "billed"
    role: Role
    usage: Usage


class Retrying(TimestampedEvent):
    type: Literal["retrying"] = "retrying"
    error: str
    wait: float
    attempt: int
    attempts: int


class CallEnded(TimestampedEvent):
    type: Literal["call_ended"] = "call_ended"
    key: str
    ending: Ending


class ProgramStarted(TimestampedEvent):
    """A `python run` block at the end of the reply `call_key` starts to run."""

    type: Literal["program_started"] = "program_started"
    key: str
    call_key: str
    source: str


class ProgramEnded(TimestampedEvent):
    type: Literal["program_ended"] = "program_ended"
    key: str
    output: str
    """The text sent to the model: the output, followed by any error."""
    failed: bool = False
    interrupted: bool = False


class Proposed(TimestampedEvent):
    """The method's best answer so far, which a limit returns. None withdraws it."""

    type: Literal["proposed"] = "proposed"
    outcome: Outcome | None


class Assessed(TimestampedEvent):
    type: Literal["assessed"] = "assessed"
    progress: Progress
    residual: Demand = {}
    """Its keys are the active dimensions of subsequent rounds."""


class Checked(TimestampedEvent):
    type: Literal["checked"] = "checked"
    key: str
    check: Check


class Signalled(TimestampedEvent):
    """Method-specific metrics for the current round, such as vote counts or arm scores."""

    type: Literal["signalled"] = "signalled"
    signals: dict[str, float | str]
    candidate: str | None = None


class Noted(TimestampedEvent):
    type: Literal["noted"] = "noted"
    text: str


class Finished(TimestampedEvent):
    type: Literal["finished"] = "finished"
    outcome: Outcome


# Commands. The user sends these to a session, which emits them as events once they have taken effect.


class Hint(TimestampedEvent):
    type: Literal["hint"] = "hint"
    text: SteeringText


class Pin(TimestampedEvent):
    type: Literal["pin"] = "pin"
    kind: TargetKind
    text: SteeringText
    replaces: str | None = None
    """The text of the target to replace."""


class Dismiss(TimestampedEvent):
    type: Literal["dismiss"] = "dismiss"
    kind: TargetKind
    text: SteeringText


class RewriteAction(TimestampedEvent):
    type: Literal["rewrite_action"] = "rewrite_action"
    text: SteeringText


class FixEffort(TimestampedEvent):
    type: Literal["fix_effort"] = "fix_effort"
    tier: Tier | None


class SetMode(TimestampedEvent):
    type: Literal["set_mode"] = "set_mode"
    mode: Mode


class Pause(TimestampedEvent):
    type: Literal["pause"] = "pause"
    reason: Literal["person", "step", "risk", "question"] = "person"


class Resume(TimestampedEvent):
    type: Literal["resume"] = "resume"


class Force(TimestampedEvent):
    type: Literal["force"] = "force"


class Stop(TimestampedEvent):
    type: Literal["stop"] = "stop"


Command = Hint | Pin | Dismiss | RewriteAction | FixEffort | SetMode | Pause | Resume | Force | Stop
Event = (
    SessionStarted
    | Renamed
    | Asked
    | Recalled
    | TurnsWithdrawn
    | RunStarted
    | ModelLoading
    | Profiled
    | RoundStarted
    | Planned
    | Briefed
    | CallStarted
    | Streamed
    | TextWithdrawn
    | Billed
    | Retrying
    | CallEnded
    | ProgramStarted
    | ProgramEnded
    | Proposed
    | Assessed
    | Checked
    | Signalled
    | Noted
    | Finished
    | Command
)
