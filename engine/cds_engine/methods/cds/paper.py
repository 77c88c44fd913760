"""The paper's form: one call per role, each with the complete context in a new prompt."""

from pydantic import BaseModel

from cds_engine.answers import final_section
from cds_engine.core.messages import Message
from cds_engine.core.settings import Role
from cds_engine.core.state import Call
from cds_engine.core.values import Brief, Demand, Outcome, Plan, Progress
from cds_engine.methods.cds import replies
from cds_engine.methods.cds.dimensions import DIMENSIONS, MAX_DEMAND
from cds_engine.methods.cds.effort import MAX_TIER, get_tier_budget, select_guidance
from cds_engine.methods.cds.loop import FALLBACK_DEMAND, record_profile, run_steering_loop
from cds_engine.methods.cds.replies import (
    ADJUSTMENTS,
    SENTENCE_SCHEMA,
    STRING_LIST_SCHEMA,
    Residuals,
    Review,
    Scores,
    Steering,
)
from cds_engine.runtime.calls.json_replies import (
    BOOLEAN_SCHEMA,
    UNIT_INTERVAL_SCHEMA,
    Schema,
    build_array_schema,
    build_object_schema,
)
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import write_up
from cds_engine.runtime.templates import load_prompt_data, render_prompt


async def solve_as_published(ctx: Context, *, with_demand: bool) -> Outcome:
    form = PaperForm(ctx)
    status, chunk, progress = await run_steering_loop(ctx, form, await form.request_profile() if with_demand else {})
    if answer := (final_section(chunk.text) if chunk.ending == "stop" else None) or progress.candidate:
        return Outcome(answer=answer, short_answer=progress.candidate, status=status)
    return await write_up(ctx, status)


class PaperForm:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._initial: Demand = {}
        self._steering = Steering(next_action=load_prompt_data("actions")["start"])
        self._user_messages: list[Message] = []

    async def request_profile(self) -> Demand:
        level: Schema = {"enum": list(range(MAX_DEMAND + 1))}
        names: Schema = {"enum": list(DIMENSIONS)}
        fields = {
            "scores": build_object_schema(dict.fromkeys(DIMENSIONS, level)),
            "top_dimensions": build_array_schema(names, 4),
            "top_domains": build_array_schema(names, 2),
            "effort_tier": level,
            "notes": SENTENCE_SCHEMA,
        }
        fallback = Scores(scores=FALLBACK_DEMAND)
        reply = await self._request_json("profiler", fields, fallback, dimensions=load_prompt_data("dimensions"))
        self._initial = record_profile(self._ctx, reply.scores)
        return self._initial

    async def plan_round(self, focus: Demand, tier: int, progress: Progress) -> Plan:
        ctx = self._ctx
        tier = ctx.settings.effort or (tier if focus else MAX_TIER)
        fields = {
            "reflection": SENTENCE_SCHEMA,
            "profile_alignment": SENTENCE_SCHEMA,
            "missing_information": STRING_LIST_SCHEMA,
            "effort_adjustment": {"enum": list(ADJUSTMENTS)},
            "next_action": SENTENCE_SCHEMA,
            "verification_targets": STRING_LIST_SCHEMA,
            "style_constraints": STRING_LIST_SCHEMA,
        }
        steering = self._steering = await self._request_json(
            "controller",
            fields,
            Steering(next_action=load_prompt_data("actions")["go_on" if ctx.round > 1 else "start"]),
            includes_trace=False,
            focus=focus,
            progress=progress,
            targets=[target for target in ctx.turn.targets if target.status != "passed"],
            hints=ctx.turn.hints,
            tier=tier,
            budget=get_tier_budget(tier),
            guidance=select_guidance(focus, ctx.settings.loop),
        )
        # The paper asks for an adjustment and never applies it, so it is only shown.
        advice = f" (would {steering.effort_adjustment} effort)" if ADJUSTMENTS.get(steering.effort_adjustment) else ""
        return Plan(
            action=steering.next_action,
            effort=tier,
            focus=tuple(focus),
            reason=steering.reflection + advice,
            missing=steering.missing_information,
            verify=steering.verification_targets,
        )

    async def run_worker(self, brief: Brief, focus: Demand) -> Call:
        self._user_messages += self._ctx.steering(brief)
        request = render_prompt(
            "cds-paper/worker",
            brief=brief,
            steering=self._steering,
            budget=get_tier_budget(brief.effort),
            examples=self._ctx.get_model("worker").capabilities.examples,
        )
        return await self._ctx.work(self._build_messages(request, through_round=self._ctx.round - 1))

    async def assess_round(self, brief: Brief, chunk: Call, residual: Demand) -> tuple[Progress, Demand]:
        if residual:
            fields = {
                "residuals": build_object_schema(dict.fromkeys(residual, replies.RESIDUAL_SCHEMA)),
                "notes": SENTENCE_SCHEMA,
            }
            reply = await self._request_json("assessor", fields, Residuals(residuals={}), initial=self._initial)
            residual = {name: reply.residuals.get(name, level) for name, level in residual.items()}

        pins = tuple(target for target in brief.targets if target.pinned)
        fields = {
            "solved": BOOLEAN_SCHEMA,
            "answer_candidate": {"anyOf": [SENTENCE_SCHEMA, {"type": "null"}]},
            **dict.fromkeys(("uncertainty", "loop_risk", "contradiction_risk"), UNIT_INTERVAL_SCHEMA),
            "missing_information": STRING_LIST_SCHEMA,
            "verification_targets": STRING_LIST_SCHEMA,
            "critique": SENTENCE_SCHEMA,
            **replies.build_checks_schema(pins),
        }
        coverage = {name: _compute_coverage(level, self._initial[name]) for name, level in residual.items()}
        fallback = Review(solved=final_section(chunk.text) is not None)
        review = await self._request_json(
            "evaluator", fields, fallback, residual=residual, coverage=coverage, pins=pins
        )
        return review.to_progress(pins), residual

    def is_looping(self) -> bool:
        return False

    def _build_messages(self, request: str, through_round: int) -> list[Message]:
        ctx = self._ctx
        return [
            *ctx.system(),
            *ctx.task(),
            *ctx.get_trace_messages(through_round),
            *self._user_messages,
            Message("user", request),
        ]

    async def _request_json[Shape: BaseModel](
        self, role: Role, fields: Schema, fallback: Shape, includes_trace: bool = True, **values: object
    ) -> Shape:
        request = render_prompt(f"cds-paper/{role}", examples=self._ctx.get_model(role).capabilities.examples, **values)
        messages = self._build_messages(request, self._ctx.round if includes_trace else 0)
        reply, _ = await self._ctx.request_json(
            role, messages, type(fallback), build_object_schema(fields), fallback=fallback
        )
        return reply


def _compute_coverage(residual: float, initial: float) -> float:
    return min(1, max(0, 1 - residual / initial)) if initial else 1
