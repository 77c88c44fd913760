"""Export a session as JSON. Non-ASCII and control characters are escaped, so it is lossless and safe to print."""

import json
from dataclasses import asdict, is_dataclass
from typing import Any

from cds_engine import Entry, Round, State, Turn
from cds_tui.views.formatting import get_total_usage
from cds_tui.views.labels import get_checks, get_programs


def render_json(state: State) -> str:
    session = {"id": state.id, "title": state.title, "started": state.started, "parent": state.parent}
    turns = [
        _serialize_turn(turn)
        | {"targets": turn.targets, "log": turn.log, "calls": [*turn.calls.values()], "usage_by_role": turn.bill}
        for turn in state.turns
    ]
    return _dump_json(session | {"usage": get_total_usage(state), "turns": turns}, indent=2)


def render_jsonl(state: State) -> str:
    """Return one JSON line per turn."""
    return "".join(
        _dump_json({"session": state.id, "turn": number} | _serialize_turn(turn))
        for number, turn in enumerate(state.turns, 1)
    )


def _serialize_turn(turn: Turn) -> dict[str, Any]:
    outcome = turn.outcome
    return {
        "question": turn.question,
        "attachments": turn.attachments,
        "replaced": turn.replaced,
        "model": turn.settings and turn.settings.model.id,
        "method": turn.settings and turn.settings.method,
        "profile": turn.profile and turn.profile.scores,
        "rounds": [_serialize_round(turn, turn_round) for turn_round in turn.rounds],
        "edits": [entry for entry in turn.log if _is_edit(entry)],
        "answer": outcome.answer if outcome and outcome.answered else None,
        "short_answer": outcome and outcome.short_answer,
        "status": outcome.status if outcome else "unfinished",
        "evidence": outcome and outcome.evidence,
        "rivals": outcome.rivals if outcome else (),
        "note": outcome.note if outcome else "",
        "seconds": round(turn.seconds, 3),
        "usage": turn.usage,
    }


def _serialize_round(turn: Turn, turn_round: Round) -> dict[str, Any]:
    chunks = turn.get_chunks(turn_round.number)
    return {
        "round": turn_round.number,
        "planned_action": turn_round.plan and turn_round.plan.action,
        "action": turn_round.action,
        "effort": turn_round.effort,
        "targets": turn_round.brief.targets if turn_round.brief else (),
        "edits": [entry for entry in turn.log if entry.used_in == turn_round.number],
        "chunk": "\n\n".join(chunk.text for chunk in chunks),
        "thought": "\n\n".join(chunk.thought for chunk in chunks if chunk.thought),
        "whole": bool(chunks) and all(chunk.ending in ("stop", "until") for chunk in chunks),
        "state": {"progress": turn_round.progress, "residual": turn_round.residual, "signals": turn_round.signals},
        "programs": get_programs(turn, turn_round.number),
        "candidate": turn_round.candidate,
        "checks": [check for number, check in get_checks(turn) if number == turn_round.number],
    }


def _is_edit(entry: Entry) -> bool:
    return entry.kind not in ("plan", "critique", "check", "note")


def _dump_json(value: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, default=_serialize_value) + "\n"


def _serialize_value(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value.model_dump(mode="json")
