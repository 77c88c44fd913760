"""The schemas of the loop's JSON replies. Each field accepts its compact name or the paper's name."""

from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, model_validator

from cds_engine.core.record import Record
from cds_engine.core.values import Brief, Demand, Progress, Target
from cds_engine.methods.cds.dimensions import DIMENSIONS, MAX_DEMAND, parse_demand
from cds_engine.runtime.calls.json_replies import (
    BOOLEAN_SCHEMA,
    UNIT_INTERVAL_SCHEMA,
    LenientBoolean,
    LenientOptionalText,
    LenientStringList,
    LenientText,
    LenientUnitInterval,
    Schema,
    build_array_schema,
    build_object_schema,
    build_string_schema,
)

MAX_CANDIDATE_LENGTH = 200
RESIDUAL_SCHEMA: Schema = {"enum": [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5]}
LEVEL_SCHEMA: Schema = {"enum": [f"{word} {n}" for word in DIMENSIONS.values() for n in range(1, MAX_DEMAND + 1)]}
KINDS = ("chat", "fact", "problem", "code", "proof", "text")
ROUTINE_DEMAND = 2
SENTENCE_SCHEMA = build_string_schema(800)
STRING_LIST_SCHEMA = build_array_schema(build_string_schema(400), 6)
ADJUSTMENTS = {"keep": 0, "increase": 1, "decrease": -1}


def _parse_verdicts(value: object) -> dict[str, str]:
    pairs = value.items() if isinstance(value, dict) else enumerate(value, 1) if isinstance(value, list) else ()
    return {str(number): str(verdict).strip().lower() for number, verdict in pairs}


def _parse_kind(value: object) -> str:
    kind = str(value).strip().lower()
    return kind if kind in KINDS else "problem"


def _create_aliased_field(*names: str, **field: Any) -> Any:
    return Field(validation_alias=AliasChoices(*names), **field)


def _keep_question(text: str) -> str:
    """A model may fill the field with a remark such as "None needed.", which must not pause a run."""
    return text if any(mark in text for mark in "?？؟") else ""


LooseQuestion = Annotated[LenientText, AfterValidator(_keep_question)]
LenientDemand = Annotated[Demand, BeforeValidator(parse_demand)]


class ProfileReply(Record):
    kind: Annotated[str, BeforeValidator(_parse_kind)] = "problem"
    demand: LenientDemand = _create_aliased_field("demand", "scores", default={})
    ask: LooseQuestion = ""

    def model_post_init(self, _: object) -> None:
        if self.kind not in ("chat", "fact") and not self.demand:
            raise ValueError("it scores none of the dimensions")

    @property
    def needs_rounds(self) -> bool:
        """False for kind "chat", and for kind "fact" with no demand above ROUTINE_DEMAND."""
        return self.kind != "chat" and (self.kind != "fact" or max(self.demand.values(), default=0) > ROUTINE_DEMAND)


class Scores(Record):
    scores: LenientDemand = Field(min_length=1)


class Residuals(Record):
    residuals: LenientDemand


class Steering(Record):
    next_action: LenientText = Field(min_length=1)
    reflection: LenientOptionalText = ""
    profile_alignment: LenientOptionalText = ""
    missing_information: LenientStringList = ()
    effort_adjustment: LenientText = "keep"
    verification_targets: LenientStringList = ()
    style_constraints: LenientStringList = ()


class Review(Record):
    answer: LenientText = _create_aliased_field("answer", "answer_candidate", default="")
    solved: LenientBoolean
    uncertainty: LenientUnitInterval = 0.5
    loop: LenientUnitInterval = _create_aliased_field("loop", "loop_risk", default=0)
    contradiction: LenientUnitInterval = _create_aliased_field("contradiction", "contradiction_risk", default=0)
    missing: LenientStringList = _create_aliased_field("missing", "missing_information", default=())
    verify: LenientStringList = _create_aliased_field("verify", "verification_targets", default=())
    critique: LenientOptionalText = ""
    checks: Annotated[dict[str, str], BeforeValidator(_parse_verdicts)] = {}

    # Only the compact form asks for these.
    left: LenientDemand = _create_aliased_field("left", "residuals", default={})
    new: LenientDemand = {}
    action: LenientOptionalText = _create_aliased_field("action", "next_action", default="")
    effort: LenientText = _create_aliased_field("effort", "effort_adjustment", default="keep")
    ask: LooseQuestion = ""

    @model_validator(mode="before")
    @classmethod
    def _flatten_next(cls, reply: Any) -> Any:
        has_next = isinstance(reply, dict) and isinstance(reply.get("next"), dict)
        return {**reply["next"], **reply} if has_next else reply

    def to_progress(self, targets: tuple[Target, ...]) -> Progress:
        verdicts = ((target, self.checks.get(str(number))) for number, target in enumerate(targets, 1))
        checked = [
            target.model_copy(update={"status": verdict})
            for target, verdict in verdicts
            if verdict in ("passed", "failed")
        ]
        return Progress(
            solved=self.solved,
            candidate=self.answer if 0 < len(self.answer) <= MAX_CANDIDATE_LENGTH else None,
            uncertainty=self.uncertainty,
            loop_risk=self.loop,
            contradiction_risk=self.contradiction,
            missing=self.missing,
            verify=self.verify,
            checked=tuple(checked),
            critique=self.critique,
        )


def select_checkable_targets(brief: Brief) -> tuple[Target, ...]:
    """Return the targets that need a verdict. Unpinned "missing" targets are replaced by each review instead."""
    return tuple(target for target in brief.targets if target.kind == "verify" or target.pinned)


def build_checks_schema(targets: tuple[Target, ...]) -> Schema:
    verdicts = {str(number): {"enum": ["passed", "failed", "open"]} for number in range(1, len(targets) + 1)}
    return {"checks": build_object_schema(verdicts)} if targets else {}


def build_review_schema(active: list[str], checks: Schema, *, critique_first: bool, can_critique: bool) -> Schema:
    critique = {"critique": SENTENCE_SCHEMA}
    required = {
        **(critique if critique_first else {}),
        **checks,
        "solved": BOOLEAN_SCHEMA,
        **dict.fromkeys(("uncertainty", "loop", "contradiction"), UNIT_INTERVAL_SCHEMA),
        "left": build_object_schema(dict.fromkeys(active, RESIDUAL_SCHEMA)),
    }
    next_fields = {
        **({} if critique_first else critique),
        "missing": STRING_LIST_SCHEMA,
        "verify": STRING_LIST_SCHEMA,
        "action": SENTENCE_SCHEMA,
    }
    # A model that cannot critique fills these whenever they are offered, and `ask` pauses the run.
    if can_critique:
        effort, new = {"enum": list(ADJUSTMENTS)}, build_array_schema(LEVEL_SCHEMA, 2)
        next_fields |= {"ask": SENTENCE_SCHEMA, "effort": effort, "new": new}
    # Under one nullable key, a solved review does not spend tokens on empty fields.
    return build_object_schema(required | {"next": {"anyOf": [{"type": "null"}, build_object_schema({}, next_fields)]}})
