"""The loop that every form of Cognitive Demand Steering shares."""

from typing import Protocol

from cds_engine.core.state import Call
from cds_engine.core.values import Brief, Demand, Plan, Profile, Progress, Status
from cds_engine.methods.cds.dimensions import DIMENSIONS, select_top_dimensions
from cds_engine.methods.cds.effort import compute_effort_score, compute_effort_tier
from cds_engine.runtime.context import Context

FALLBACK_DEMAND: Demand = {
    "logical_reasoning": 3,
    "critical_thinking": 3,
    "verbal_comprehension": 2,
    "identify_relevant_information": 2,
}


class Form(Protocol):
    """The prompting strategy of a round."""

    async def plan_round(self, focus: Demand, tier: int, progress: Progress) -> Plan: ...

    async def run_worker(self, brief: Brief, focus: Demand) -> Call: ...

    async def assess_round(self, brief: Brief, chunk: Call, residual: Demand) -> tuple[Progress, Demand]: ...

    def is_looping(self) -> bool: ...


async def run_steering_loop(ctx: Context, form: Form, residual: Demand) -> tuple[Status, Call, Progress]:
    """Run rounds from the initial `residual`. Return the status, the last chunk and its assessment."""
    loop = ctx.settings.loop
    progress = Progress()
    ending: Status | None = None
    while await ctx.next_round(done=ending is not None):
        focus = select_top_dimensions(residual, loop.steering_dimensions)
        tier = compute_effort_tier(compute_effort_score(residual, progress, loop))
        brief = await ctx.brief(await form.plan_round(focus, tier, progress))
        chunk = await form.run_worker(brief, focus)
        ending = None
        if chunk.ending != "cut":
            progress, residual = await form.assess_round(brief, chunk, residual)
            ctx.record_progress(progress, residual)
            ending = "solved" if progress.solved else "looping" if form.is_looping() else None
    return ending or "max_rounds", chunk, progress


def record_profile(ctx: Context, scores: Demand) -> Demand:
    """Record the profile, with 0 for each dimension missing from `scores`. Return the active dimensions."""
    active = select_top_dimensions(scores, ctx.settings.loop.active_dimensions)
    ctx.record_profile(Profile(scores={name: scores.get(name, 0) for name in DIMENSIONS}, active=tuple(active)))
    return active
