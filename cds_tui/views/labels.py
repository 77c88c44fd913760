"""Short descriptions of a run's state, shared by the front ends. Importing this does not load the engine.

They may quote a model or a file, so they still need escaping by `text.safe`.
"""

import math

from cds_tui.views.formatting import format_count, format_duration, format_risks, format_usage
lazy from cds_engine import Check, Entry, Event, Outcome, ProgramRun, Round, Target, Turn
lazy from cds_engine.events import ModelLoading, Retrying

_MIN_BELL_SECONDS = 10
TARGET_MARKS = {"open": "○", "passed": "✓", "failed": "✗"}
PROGRAM_MARKS = {"running": "…", "succeeded": "⚙", "failed": "✗", "interrupted": "■"}
_PROGRAM_STATUSES = {"running": "is running", "succeeded": "ran", "failed": "failed", "interrupted": "was interrupted"}
_COMPUTED_MARK = "="
MODES = {
    "free": "never pause for approval",
    "risk": "pause when a risk spikes",
    "step": "pause before each round, for you to approve or edit its action",
}
_STATUS_LABELS = {
    "solved": "solved",
    "max_rounds": "at the limit",
    "looping": "looping",
    "budget": "capped",
    "forced": "forced",
    "stopped": "stopped",
    "error": "failed",
}
_ROUND_PREPOSITIONS = {"solved": "in", "stopped": "in", "error": "in", "max_rounds": "of"}
_EVIDENCE_MEANINGS = {
    "checked": "a program that never saw the answer computed the same",
    "agreed": "independent attempts put it two or more votes ahead",
    "tested": "the program passed the task's examples",
    "computed": "one program's output, with no independent support",
    "judged": "only a model's word backs it",
    "unsettled": "the checks disagree, or nothing judged it",
}
_SUPPORTED_LABELS = ("checked", "agreed", "tested")
_ACTIVITIES = {
    "profiler": "sizing up the question",
    "controller": "choosing the next action",
    "worker": "reasoning",
    "evaluator": "assessing progress",
    "assessor": "assessing demand",
    "checker": "seeking evidence",
    "meta": "reviewing the approach",
    "writer": "writing the answer",
}
_PAUSES = {"person": "", "step": "waiting for your approval", "risk": "a risk spiked", "question": "it needs a fact"}
_INPUT_VERBS = {
    "hint": "hinted",
    "missing": "pinned as missing",
    "verify": "pinned to verify",
    "action": "set the action to",
    "dismiss": "dismissed",
}


def describe_ending(turn: Turn, outcome: Outcome | None = None) -> str:
    """`solved in 2 rounds`, `forced after 1 round`. `outcome.note` names any error or limit."""
    outcome = outcome or turn.outcome
    if outcome is None:
        return "unfinished"
    rounds = next((number for number, answer in turn.answers.items() if answer is outcome), len(turn.rounds))
    is_split = outcome.status == "budget" and outcome.rivals
    text = "no agreement" if is_split else _STATUS_LABELS[outcome.status]
    if outcome.status == "solved" and (not rounds or is_single_reply(turn)):
        text = "answered"
    elif rounds:
        preposition = _ROUND_PREPOSITIONS.get(outcome.status, "after")
        text += f" {preposition} {format_count(rounds, 'round') if outcome.answered else f'round {rounds}'}"
    return f"{text} · {outcome.evidence}" if outcome.evidence else text


def is_single_reply(turn: Turn) -> bool:
    """The method's reply is the answer itself, and nothing judges it."""
    return turn.settings is not None and turn.settings.method in ("direct", "cot")


def get_answer_title(outcome: Outcome) -> str:
    return "Answer" if outcome.status in ("solved", "forced") else "Best answer so far"


def summarize_turn(turn: Turn) -> str:
    """`solved in 2 rounds · 12 s · 5 calls · 2.1k tokens · $0.004`."""
    return f"{describe_ending(turn)} · {format_duration(turn.seconds)} · {format_usage(turn.usage)}"


def describe_wait(event: ModelLoading | Retrying, now: float) -> str:
    """A download with its percentage, or `retrying in 7 s (try 2 of 5): REASON`, as of `now` (`time.time()`)."""
    if event.type == "model_loading":
        return event.text if event.fraction is None else f"{event.text} {event.fraction:.0%}"
    seconds = math.ceil(min(event.wait, event.at + event.wait - now))
    when = f"in {seconds} s" if seconds > 0 else "now"
    return f"retrying {when} (try {event.attempt} of {event.attempts}): {event.error}"


def describe_activity(turn: Turn, now: float) -> str:
    """The activity within the phase, such as `reasoning` or a countdown. May be empty."""
    if turn.outcome:
        return ""
    program_count = sum(run.status == "running" for run in turn.programs.values())
    if turn.pause:
        step = "the running program" if program_count else "the call in flight" if turn.in_flight else ""
        return _PAUSES[turn.pause.reason] or (step and f"finishing {step}")
    if program_count:
        return "running a program" if program_count == 1 else f"running {program_count} programs"
    if turn.waiting:
        return describe_wait(turn.waiting, now)
    calls = turn.in_flight
    if len(calls) > 1:
        return f"{len(calls)} calls at once"
    if calls:
        return "thinking" if calls[0].thought and not calls[0].text else _ACTIVITIES.get(calls[0].role, calls[0].role)
    return ""


def describe_phase(turn: Turn | None) -> str:
    """`ready`, `working`, `paused`, `forced`, `stopping`, or how the run ended."""
    if turn is None:
        return "ready"
    return describe_ending(turn) if turn.outcome else "stopping" if turn.stopping else turn.phase


def describe_status(turn: Turn | None, now: float) -> str:
    """The phase and the activity: `working · reasoning`, `paused · waiting for your approval`."""
    return " · ".join(filter(None, (describe_phase(turn), describe_activity(turn, now) if turn else "")))


def describe_pause(turn: Turn) -> str:
    """What a paused run waits for, and what the user can do."""
    if not turn.pause:
        return ""
    plan = turn.rounds[-1].plan if turn.rounds else None
    if turn.pause.reason == "question" and plan:
        return f"It asks: {plan.question} Type your reply, or /resume to let it assume."
    if turn.pause.reason == "person":
        return "Type a hint or pin a target; /resume goes on."
    why = f"A risk spiked ({format_risks(turn.progress)}). " if turn.pause.reason == "risk" and turn.progress else ""
    return f"{why}Enter approves this action; /action TEXT replaces it."


def should_ring_bell(event: Event, turn: Turn) -> bool:
    """Whether a long run has ended or paused, other than by the user's command."""
    ended = event.type == "finished" and event.outcome.status != "stopped"
    waits = event.type == "pause" and event.reason != "person"
    return (ended or waits) and turn.seconds >= _MIN_BELL_SECONDS


def describe_round(round: Round) -> str:
    """`Round 2 · effort 3 · Count them by program`."""
    parts = (f"Round {round.number}", f"effort {round.effort}" if round.effort else "", round.action)
    return " · ".join(filter(None, parts))


def describe_program(turn: Turn, run: ProgramRun) -> str:
    """`A program of 3 lines failed`, with the label of its reply if that has one."""
    size, label = format_count(len(run.source.splitlines()), "line"), turn.calls[run.call_key].label
    return f"A program of {size} {_PROGRAM_STATUSES[run.status]}{label and f' ({label})'}"


def describe_entry(entry: Entry) -> str:
    """A line of the controller's log: `you hinted "try n = 1", used in round 3`. Other kinds return their text."""
    if entry.kind in ("force", "control"):
        return f"you {entry.text}"
    if entry.kind not in _INPUT_VERBS:
        return entry.text
    text = f'you {_INPUT_VERBS[entry.kind]} "{entry.text}"'
    if not entry.is_input:
        return text
    if entry.used_in is None:
        return f"{text}, not used yet"
    return f"{text}, used in round {entry.used_in}" if entry.used_in else f"{text}, used in the answer"


def describe_target(target: Target) -> str:
    """`○ n = 1 (you)`: the mark of its status, its text, and whether the user added it."""
    return f"{TARGET_MARKS[target.status]} {target.text}{' (you)' if target.pinned else ''}"


def describe_evidence(outcome: Outcome) -> str:
    """The evidence label's meaning, the alternative answers and the note. May be empty."""
    meaning = f"{outcome.evidence}: {_EVIDENCE_MEANINGS[outcome.evidence]}." if outcome.evidence else ""
    alternatives = f"Other attempts gave {'; '.join(outcome.rivals)}." if outcome.rivals else ""
    return " ".join(filter(None, (meaning, alternatives, outcome.note)))


def get_evidence_mark(outcome: Outcome) -> str:
    """! for a doubtful answer, ✓ for one that evidence supports, = for a computed one, otherwise a dot."""
    if outcome.status != "solved" or outcome.evidence == "unsettled":
        return "!"
    if outcome.evidence == "computed":
        return _COMPUTED_MARK
    return "✓" if outcome.evidence in _SUPPORTED_LABELS else "·"


def get_checks(turn: Turn) -> list[tuple[int, Check]]:
    """Return each check with its round number."""
    rounds = (entry.round for entry in turn.log if entry.kind == "check")
    return list(zip(rounds, turn.checks.values(), strict=False))


def get_programs(turn: Turn, round_number: int) -> list[ProgramRun]:
    return [run for run in turn.programs.values() if run.round == round_number]


def get_check_mark(check: Check) -> str:
    """✓ passed, ✗ failed, ⚖ gave an answer of its own, ? could not be made."""
    return {True: "✓", False: "✗", None: "⚖" if check.answer else "?"}[check.passed]


def get_verdict_mark(turn: Turn, round: Round) -> str:
    """✓ if evidence supports this round's answer, = if it is computed, ✗ if a check disputed it, or else empty."""
    answer, progress = turn.answers.get(round.number), round.progress
    if answer and answer.evidence in _SUPPORTED_LABELS:
        return "✓"
    if answer and answer.evidence == "computed":
        return _COMPUTED_MARK
    return "✗" if turn.checks and progress and progress.is_disputed else ""
