"""The summary of a turn, as `cds ask --json` prints it."""

from pathlib import Path
from typing import Self

from cds_engine.core.settings import Role
from cds_engine.core.state import State
from cds_engine.core.usage import Usage
from cds_engine.core.values import Demand, Outcome


class Result(Outcome):
    rounds: int
    profile: Demand | None
    session: str
    """The session's id."""
    path: Path | None
    seconds: float
    usage: Usage
    usage_by_role: dict[Role, Usage]

    @classmethod
    def of(cls, state: State, path: Path | None = None) -> Self:
        """Build the result of the last turn in `state`. An unfinished turn has status "stopped"."""
        turn = state.turns[-1]
        return cls(
            **dict(turn.outcome or Outcome(status="stopped")),
            rounds=len(turn.rounds),
            profile=turn.profile.scores if turn.profile else None,
            session=state.id,
            path=path,
            seconds=round(turn.seconds, 3),
            usage=turn.usage,
            usage_by_role=dict(turn.bill),
        )
