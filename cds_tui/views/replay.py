"""A cursor over a saved session's events, with the state at that position. It uses no model and no timer."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from cds_engine import Event, State, events, fold

MAX_DELAY_SECONDS = 2.0
"""Seconds at normal speed. A longer gap, such as a pause or the time between questions, is clamped to this."""
_SNAPSHOT_INTERVAL = 128


class Replay:
    def __init__(self, saved: Sequence[Event]) -> None:
        """Starts just after the first question."""
        self.events = saved
        self.position = 0
        """How many events `state` includes."""
        self.state = State()
        self._snapshots = [self.state]
        questions = [i for i, event in enumerate(saved) if isinstance(event, events.Asked | events.Recalled)]
        rounds = [i for i, event in enumerate(saved) if isinstance(event, events.RoundStarted)]
        self.start = questions[0] + 1 if questions else len(saved)
        # Each round ends where the next round or question begins.
        self._round_boundaries = sorted({self.start, *questions[1:], *rounds, len(saved)})
        self.seek(self.start)

    @property
    def is_at_start(self) -> bool:
        return self.position == self.start

    @property
    def is_at_end(self) -> bool:
        return self.position == len(self.events)

    @property
    def fork_point(self) -> tuple[int, int]:
        """The current turn and round, for `fork_session(path, turn=turn, round=round)`, which includes that round."""
        return len(self.state.turns), len(self.state.turn.rounds) if self.state.turn else 0

    def get_delay(self, speed: float = 1) -> float:
        """Seconds until the next event is due."""
        if self.is_at_end:
            return 0
        gap = self.events[self.position].at - self.events[self.position - 1].at
        return min(max(gap, 0), MAX_DELAY_SECONDS) / speed

    def step_events(self, count: int = 1) -> State:
        """Move by `count` events; backwards if it is negative."""
        return self.seek(self.position + count)

    def step_round(self, count: int = 1) -> State:
        """Move to the end of a later round, or of an earlier one if `count` is negative."""
        if count > 0:
            index = bisect_right(self._round_boundaries, self.position) - 1 + count
        else:
            index = bisect_left(self._round_boundaries, self.position) + count
        return self.seek(self._round_boundaries[min(max(index, 0), len(self._round_boundaries) - 1)])

    def seek(self, position: int) -> State:
        """Move to the state after `position` events, clamped to the valid range."""
        position = min(max(position, self.start), len(self.events))
        snapshot = min(position // _SNAPSHOT_INTERVAL, len(self._snapshots) - 1)
        if not snapshot * _SNAPSHOT_INTERVAL <= self.position <= position:
            self.position, self.state = snapshot * _SNAPSHOT_INTERVAL, self._snapshots[snapshot]
        while self.position < position:
            self.state = fold(self.state, self.events[self.position])
            self.position += 1
            if self.position == len(self._snapshots) * _SNAPSHOT_INTERVAL:
                self._snapshots.append(self.state)
        return self.state
