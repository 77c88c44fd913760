"""The state derived from a session's events. It is immutable, and unchanged parts keep their identity."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cds_engine.core.events import ModelLoading, Pause, Retrying
from cds_engine.core.messages import Message
from cds_engine.core.settings import Role, Settings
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
    Target,
)

MAX_TITLE_LENGTH = 80

type Phase = Literal["working", "paused", "forced", "finished"]


@dataclass(frozen=True, slots=True)
class Call:
    key: str
    round: int
    role: Role
    model: str
    shown: bool
    label: str = ""
    text: str = ""
    thought: str = ""
    ending: Ending | None = None
    """None while in flight."""
    program_key: str = ""
    """Set once the block that ends this reply has started. Such a reply is intermediate, and never an answer."""
    preceding_messages: tuple[Message, ...] = ()
    """In a result of `Context.work`: the replies and program outputs that led to `text`."""

    @property
    def messages(self) -> list[Message]:
        """`preceding_messages` and the reply, for appending to a conversation."""
        return [*self.preceding_messages, Message("assistant", self.text)]


@dataclass(frozen=True, slots=True)
class ProgramRun:
    """A `python run` block, from the end of the reply `call_key`."""

    key: str
    call_key: str
    round: int
    source: str
    output: str = ""
    status: Literal["running", "succeeded", "failed", "interrupted"] = "running"


@dataclass(frozen=True, slots=True)
class Round:
    number: int
    plan: Plan | None = None
    brief: Brief | None = None
    progress: Progress | None = None
    residual: Demand = field(default_factory=dict)
    signals: Mapping[str, float | str] = field(default_factory=dict)
    candidate: str | None = None

    @property
    def action(self) -> str:
        instructions = self.brief or self.plan
        return instructions.action if instructions else ""

    @property
    def effort(self) -> int | None:
        instructions = self.brief or self.plan
        return instructions.effort if instructions else None


@dataclass(frozen=True, slots=True)
class Entry:
    """A line of the controller's log."""

    kind: Literal[
        "plan", "critique", "check", "note", "hint", "missing", "verify", "action", "dismiss", "force", "control"
    ]
    round: int
    text: str
    used_in: int | None = None
    """For user input: the number of the round that consumed it."""

    @property
    def is_input(self) -> bool:
        return self.kind in ("hint", "missing", "verify", "action")


@dataclass(frozen=True, slots=True)
class Turn:
    """One question and the state of its runs."""

    question: str
    attachments: tuple[Attachment, ...] = ()
    settings: Settings | None = None
    replaced: bool = False
    profile: Profile | None = None
    rounds: tuple[Round, ...] = ()
    calls: Mapping[str, Call] = field(default_factory=dict)
    bill: Mapping[Role, Usage] = field(default_factory=dict)
    known_cost: float = 0
    """The cost of the calls whose price is known. `usage.cost` is None as soon as one price is unknown."""
    unpriced_tokens: int = 0
    """The tokens of all other calls."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    programs: Mapping[str, ProgramRun] = field(default_factory=dict)
    log: tuple[Entry, ...] = ()

    targets: tuple[Target, ...] = ()
    dismissed: tuple[Target, ...] = ()
    next_action: str | None = None
    """The action from `RewriteAction`, until a brief consumes it."""
    pause: Pause | None = None
    forced: bool = False
    stopping: bool = False
    waiting: ModelLoading | Retrying | None = None

    proposal: Outcome | None = None
    """The method's best answer so far."""
    outcome: Outcome | None = None
    answers: Mapping[int, Outcome] = field(default_factory=dict)
    """Each answer, keyed by the number of its last round. A reopened run has several."""
    method_changes: int = 0
    inherited_rounds: int = 0
    """The number of rounds completed before the last change of method."""
    seconds: float = 0
    """The elapsed time up to the timestamp `clock`, excluding pauses."""
    clock: float | None = None

    @property
    def phase(self) -> Phase:
        if self.outcome:
            return "finished"
        return "forced" if self.forced else "paused" if self.pause else "working"

    @property
    def may_work(self) -> bool:
        return self.phase == "working" and not self.stopping

    @property
    def usage(self) -> Usage:
        return sum(self.bill.values(), Usage())

    @property
    def hints(self) -> list[str]:
        return [entry.text for entry in self.log if entry.kind == "hint"]

    @property
    def has_unseen_input(self) -> bool:
        """Whether there is a hint, pin or rewritten action that no brief has consumed."""
        return (
            self.next_action is not None
            or any(entry.kind == "hint" and entry.used_in is None for entry in self.log)
            or any(target.pinned and target.used_in is None for target in self.targets)
        )

    @property
    def progress(self) -> Progress | None:
        return next(
            (previous_round.progress for previous_round in reversed(self.rounds) if previous_round.progress), None
        )

    @property
    def residual(self) -> Demand:
        """The latest residual demand of each active dimension."""
        initial = {name: self.profile.scores[name] for name in self.profile.active} if self.profile else {}
        return next(
            (previous_round.residual for previous_round in reversed(self.rounds) if previous_round.residual), initial
        )

    @property
    def candidate(self) -> str | None:
        return next(
            (previous_round.candidate for previous_round in reversed(self.rounds) if previous_round.candidate), None
        )

    @property
    def in_flight(self) -> list[Call]:
        return [call for call in self.calls.values() if call.ending is None]

    def get_chunks(self, round: int | None = None) -> list[Call]:
        """Return the calls that form the trace of `round`, or of all rounds if it is None."""
        shown = (call for call in self.calls.values() if call.shown and call.role != "writer")
        return [call for call in shown if round in (None, call.round)]

    def get_elapsed_seconds(self, now: float) -> float:
        return self.seconds + (max(0, now - self.clock) if self.clock is not None else 0)


@dataclass(frozen=True, slots=True)
class State:
    id: str = ""
    started: float = 0
    parent: Parent | None = None
    name: str = ""
    """The user-assigned title, or ""."""
    earlier: tuple[Turn, ...] = ()
    turn: Turn | None = None

    @property
    def turns(self) -> tuple[Turn, ...]:
        return (*self.earlier, self.turn) if self.turn else ()

    @property
    def title(self) -> str:
        first = self.earlier[0] if self.earlier else self.turn
        return self.name or build_title(first.question if first else "")


def build_title(question: str) -> str:
    title = " ".join(question[: MAX_TITLE_LENGTH * 4].split())
    return title if len(title) <= MAX_TITLE_LENGTH else title[: MAX_TITLE_LENGTH - 1] + "…"
