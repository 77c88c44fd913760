"""The reducer: a pure function from a state and an event to the next state."""

from dataclasses import replace
from functools import singledispatch
from typing import Any

from cds_engine.core import events
from cds_engine.core.state import Call, Entry, ProgramRun, Round, State, Turn
from cds_engine.core.usage import Usage
from cds_engine.core.values import Outcome, Target


def fold(state: State, event: events.Event) -> State:
    """Return the state after `event`. Raises ValueError or LookupError if `event` is invalid in `state`."""
    kind = type(event)
    if kind in (events.SessionStarted, events.Renamed, events.Asked, events.Recalled, events.TurnsWithdrawn):
        return _reduce_session(state, event)
    if state.turn is None:
        raise ValueError(f"'{event.type}' comes before any question")
    return replace(state, turn=_reduce_turn(event, state.turn))


def _reduce_session(state: State, event: events.Event) -> State:
    match event:
        case events.SessionStarted() if not state.id:
            return State(id=event.id, started=event.at, parent=event.parent)
        case events.Renamed():
            return replace(state, name=event.title)
        case events.Asked():
            if event.replaces_last and state.turn:
                state = replace(state, turn=replace(state.turn, replaced=True))
            return replace(state, earlier=state.turns, turn=Turn(event.question, event.attachments))
        case events.Recalled():
            return replace(state, earlier=state.turns, turn=Turn(event.question, outcome=Outcome(answer=event.answer)))
        case events.TurnsWithdrawn():
            turns = list(state.turns)
            for index in event.indices:
                turns[index] = replace(turns[index], replaced=True)
            return replace(state, earlier=tuple(turns[:-1]), turn=turns[-1])
    raise ValueError(f"duplicate cds_session event in session id={state.id}")


@singledispatch
def _reduce_turn(event: object, turn: Turn) -> Turn:
    raise TypeError(f"{event!r} is not an event")


def _append_log_entry(turn: Turn, kind: Any, text: str) -> Turn:
    return replace(turn, log=(*turn.log, Entry(kind, len(turn.rounds), text)))


def _update_last_round(turn: Turn, **changes: Any) -> Turn:
    return replace(turn, rounds=(*turn.rounds[:-1], replace(turn.rounds[-1], **changes)))


def _store_call(turn: Turn, call: Call) -> Turn:
    return replace(turn, calls={**turn.calls, call.key: call})


def _update_settings(turn: Turn, **changes: Any) -> Turn:
    return replace(turn, settings=turn.settings and turn.settings.model_copy(update=changes))


def _add_targets(turn: Turn, missing: tuple[str, ...], verify: tuple[str, ...]) -> Turn:
    """Add `missing` and `verify` as targets, except duplicates and those that the user dismissed."""
    known = {target.identity for target in (*turn.targets, *turn.dismissed)}
    candidates = [Target(kind="missing", text=text) for text in missing]
    candidates += [Target(kind="verify", text=text) for text in verify]
    new = {target.identity: target for target in candidates if target.identity not in known}
    return replace(turn, targets=(*turn.targets, *new.values()))


def _remove_target(targets: tuple[Target, ...], excluded: Target) -> tuple[Target, ...]:
    return tuple(target for target in targets if target.identity != excluded.identity)


def _dismiss_target(turn: Turn, target: Target) -> Turn:
    return replace(
        turn, targets=_remove_target(turn.targets, target), dismissed=(*_remove_target(turn.dismissed, target), target)
    )


def _mark_input_consumed(turn: Turn) -> Turn:
    number = len(turn.rounds)
    log = (replace(entry, used_in=number) if entry.is_input and entry.used_in is None else entry for entry in turn.log)
    targets = (
        target.model_copy(update={"used_in": number}) if target.used_in is None else target for target in turn.targets
    )
    return replace(turn, log=tuple(log), targets=tuple(targets), next_action=None)


def _clear_pending_state(turn: Turn) -> Turn:
    """Mark pending calls and programs as interrupted; reset `pause`, `stopping` and `waiting`."""
    interrupted_calls = {call.key: replace(call, ending="cut") for call in turn.in_flight}
    running = (program for program in turn.programs.values() if program.status == "running")
    programs = {**turn.programs, **{program.key: replace(program, status="interrupted") for program in running}}
    return replace(
        turn, calls={**turn.calls, **interrupted_calls}, programs=programs, pause=None, stopping=False, waiting=None
    )


def _update_clock(turn: Turn, at: float, *, running: bool) -> Turn:
    return replace(turn, seconds=turn.get_elapsed_seconds(at), clock=at if running else None)


@_reduce_turn.register
def _(event: events.RunStarted, turn: Turn) -> Turn:
    if turn.settings and turn.settings.method != event.settings.method:
        turn = replace(turn, method_changes=turn.method_changes + 1, inherited_rounds=len(turn.rounds), proposal=None)
    return replace(_clear_pending_state(turn), settings=event.settings, outcome=None, clock=event.at)


@_reduce_turn.register(events.ModelLoading)
@_reduce_turn.register(events.Retrying)
def _(event: events.ModelLoading | events.Retrying, turn: Turn) -> Turn:
    return replace(turn, waiting=event)


@_reduce_turn.register
def _(event: events.Profiled, turn: Turn) -> Turn:
    if not set(event.profile.active) <= set(event.profile.scores):
        raise ValueError("an active dimension has no score")
    return replace(turn, profile=event.profile)


@_reduce_turn.register
def _(event: events.RoundStarted, turn: Turn) -> Turn:
    if event.round != len(turn.rounds) + 1:
        raise ValueError(f"round {event.round} follows round {len(turn.rounds)}")
    return replace(turn, rounds=(*turn.rounds, Round(event.round)))


@_reduce_turn.register
def _(event: events.Planned, turn: Turn) -> Turn:
    turn = _add_targets(_update_last_round(turn, plan=event.plan), event.plan.missing, event.plan.verify)
    return _append_log_entry(turn, "plan", event.plan.action)


@_reduce_turn.register
def _(event: events.Briefed, turn: Turn) -> Turn:
    return _mark_input_consumed(_update_last_round(turn, brief=event.brief))


@_reduce_turn.register
def _(event: events.CallStarted, turn: Turn) -> Turn:
    call = Call(event.key, event.round, event.role, event.model, event.shown, event.label)
    return replace(_store_call(turn, call), waiting=None)


@_reduce_turn.register
def _(event: events.Streamed, turn: Turn) -> Turn:
    call = turn.calls[event.key]
    changes = {"thought": call.thought + event.text} if event.thought else {"text": call.text + event.text}
    return replace(turn, calls={**turn.calls, call.key: replace(call, **changes)}, waiting=None)  # type: ignore[arg-type]


@_reduce_turn.register
def _(event: events.TextWithdrawn, turn: Turn) -> Turn:
    call = turn.calls[event.key]
    return _store_call(turn, replace(call, text=call.text[: event.keep], thought=call.thought[: event.keep_thought]))


@_reduce_turn.register
def _(event: events.Billed, turn: Turn) -> Turn:
    usage = event.usage
    turn = replace(turn, bill={**turn.bill, event.role: turn.bill.get(event.role, Usage()) + usage})
    if usage.cost is None:
        return replace(turn, unpriced_tokens=turn.unpriced_tokens + usage.tokens)
    return replace(turn, known_cost=turn.known_cost + usage.cost)


@_reduce_turn.register
def _(event: events.CallEnded, turn: Turn) -> Turn:
    turn = _store_call(replace(turn, waiting=None), replace(turn.calls[event.key], ending=event.ending))
    return _update_clock(turn, event.at, running=turn.clock is not None)


@_reduce_turn.register
def _(event: events.ProgramStarted, turn: Turn) -> Turn:
    call = replace(turn.calls[event.call_key], program_key=event.key)
    program = ProgramRun(event.key, call.key, call.round, event.source)
    return replace(_store_call(turn, call), programs={**turn.programs, event.key: program})


@_reduce_turn.register
def _(event: events.ProgramEnded, turn: Turn) -> Turn:
    program = replace(turn.programs[event.key], output=event.output, status="failed" if event.failed else "succeeded")
    program = replace(program, status="interrupted") if event.interrupted else program
    return replace(turn, programs={**turn.programs, event.key: program})


@_reduce_turn.register
def _(event: events.Proposed, turn: Turn) -> Turn:
    return replace(turn, proposal=event.outcome)


@_reduce_turn.register
def _(event: events.Assessed, turn: Turn) -> Turn:
    progress = event.progress
    verdicts = {target.identity: target.status for target in progress.checked}
    # A target with `used_in=None` was pinned again during the round, so the verdict does not apply to it.
    updated_targets = (
        target.model_copy(update={"status": verdicts[target.identity]})
        if target.identity in verdicts and target.used_in is not None
        else target
        for target in turn.targets
    )
    retained_targets = tuple(
        target for target in updated_targets if target.pinned or (target.kind == "verify" and target.status != "open")
    )
    turn = _add_targets(replace(turn, targets=retained_targets), progress.missing, progress.verify)
    turn = _update_last_round(turn, progress=progress, residual=event.residual, candidate=progress.candidate)
    return _append_log_entry(turn, "critique", progress.critique) if progress.critique else turn


@_reduce_turn.register
def _(event: events.Checked, turn: Turn) -> Turn:
    return _append_log_entry(
        replace(turn, checks={**turn.checks, event.key: event.check}), "check", event.check.summary
    )


@_reduce_turn.register
def _(event: events.Signalled, turn: Turn) -> Turn:
    current = turn.rounds[-1]
    return _update_last_round(
        turn, signals={**current.signals, **event.signals}, candidate=event.candidate or current.candidate
    )


@_reduce_turn.register
def _(event: events.Noted, turn: Turn) -> Turn:
    return _append_log_entry(turn, "note", event.text)


@_reduce_turn.register
def _(event: events.Finished, turn: Turn) -> Turn:
    turn = replace(_update_clock(_clear_pending_state(turn), event.at, running=False), outcome=event.outcome)
    if not event.outcome.answered:
        return turn
    return replace(turn, forced=False, answers={**turn.answers, len(turn.rounds): event.outcome})


@_reduce_turn.register
def _(event: events.Hint, turn: Turn) -> Turn:
    return _append_log_entry(turn, "hint", event.text)


@_reduce_turn.register
def _(event: events.Pin, turn: Turn) -> Turn:
    if event.replaces:
        turn = _dismiss_target(turn, Target(kind=event.kind, text=event.replaces))
    pin = Target(kind=event.kind, text=event.text, pinned=True)
    turn = replace(
        turn, targets=(*_remove_target(turn.targets, pin), pin), dismissed=_remove_target(turn.dismissed, pin)
    )
    return _append_log_entry(turn, event.kind, event.text)


@_reduce_turn.register
def _(event: events.Dismiss, turn: Turn) -> Turn:
    return _append_log_entry(_dismiss_target(turn, Target(kind=event.kind, text=event.text)), "dismiss", event.text)


@_reduce_turn.register
def _(event: events.RewriteAction, turn: Turn) -> Turn:
    return _append_log_entry(replace(turn, next_action=event.text), "action", event.text)


@_reduce_turn.register
def _(event: events.FixEffort, turn: Turn) -> Turn:
    text = f"fixed the effort at {event.tier}" if event.tier else "left the effort to the controller"
    return _append_log_entry(_update_settings(turn, effort=event.tier), "control", text)


@_reduce_turn.register
def _(event: events.SetMode, turn: Turn) -> Turn:
    return _append_log_entry(_update_settings(turn, mode=event.mode), "control", f"chose {event.mode} mode")


@_reduce_turn.register
def _(event: events.Pause, turn: Turn) -> Turn:
    return replace(_update_clock(turn, event.at, running=False), pause=event)


@_reduce_turn.register
def _(event: events.Resume, turn: Turn) -> Turn:
    return replace(_update_clock(turn, event.at, running=True), pause=None)


@_reduce_turn.register
def _(event: events.Force, turn: Turn) -> Turn:
    turn = replace(_update_clock(_mark_input_consumed(turn), event.at, running=True), forced=True, pause=None)
    return _append_log_entry(turn, "force", "forced the answer")


@_reduce_turn.register
def _(event: events.Stop, turn: Turn) -> Turn:
    return _append_log_entry(replace(turn, forced=False, stopping=True), "control", "stopped the run")
