"""Fork a session: start a new one as a copy of it up to a round."""

from collections.abc import Sequence
from pathlib import Path

from cds_engine.core import events
from cds_engine.core.values import Parent
from cds_engine.errors import CdsError
from cds_engine.storage.session_store import copy_session, load_session

_INPUT_EVENTS = (events.Hint, events.Pin, events.Dismiss, events.RewriteAction)
_CONTROL_EVENTS = (events.Pause, events.Resume, events.Force, events.Stop, events.Finished)


def fork_session(reference: str | Path, round: int | None = None, turn: int | None = None) -> Path:
    """Copy a session up to the end of `round` in `turn`, and return the copy's path. No model is called.

    Both count from 1 and default to the last. Round 0 keeps only the question and its profile.
    """
    saved = load_session(reference)
    turns = saved.state.turns
    turn = len(turns) if turn is None else turn
    if not 1 <= turn <= len(turns):
        raise CdsError(f"There is no turn {turn}: the session has {len(turns)}.")
    round_count = len(turns[turn - 1].rounds)
    if round is not None and not 0 <= round <= round_count:
        raise CdsError(f"There is no round {round}: choose from 0 to {round_count}.")

    log = saved.events
    starts = [index for index, event in enumerate(log) if isinstance(event, events.Asked | events.Recalled)]
    start, stop = starts[turn - 1], (*starts, len(log))[turn]
    parent = Parent(id=saved.state.id, turn=turn, round=round_count if round is None else round)
    if round is None:
        return copy_session(saved, parent, stop)
    return copy_session(saved, parent, *_select_through_round(log, range(start, stop), round))


def _select_through_round(log: Sequence[events.Event], turn: range, round: int) -> tuple[int, list[int]]:
    """Return the index at which `round` ends within the indices `turn`, and the indices to omit before it.

    Those are the events that end the run, and the input that only later rounds consumed.
    """
    stop, last_brief = turn.stop, turn.start
    for index in turn:
        match log[index]:
            case events.RoundStarted(round=number) if number > round:
                stop = index
                break
            case events.Briefed():
                last_brief = index
    return stop, [index for index in range(last_brief, stop) if isinstance(log[index], _INPUT_EVENTS + _CONTROL_EVENTS)]
