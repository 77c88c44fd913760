"""Cognitive Demand Steering in 2n+1 calls, plus verification calls."""

from contextlib import aclosing

from cds_engine.core.settings import Settings
from cds_engine.core.values import Outcome
from cds_engine.methods.cds.compact import CompactForm
from cds_engine.methods.cds.evidence.verifier import Verifier
from cds_engine.methods.cds.loop import FALLBACK_DEMAND, record_profile, run_steering_loop
from cds_engine.methods.cds.profiler import build_profile_prefix, request_profile
from cds_engine.models.base import Model
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import outcome_of, write_up

LABELS_EVIDENCE = True
USES_TOOLS = True


async def warm(settings: Settings, model: Model) -> None:
    await model.warm(build_profile_prefix(settings))


async def run(ctx: Context) -> Outcome:
    profile = await request_profile(ctx)
    needs_rounds = profile.needs_rounds or (ctx.has_data_files and profile.kind != "chat")
    if not (needs_rounds or ctx.turn.rounds or ctx.turn.has_unseen_input):
        record_profile(ctx, profile.demand)
        return outcome_of(await ctx.call("writer", [*ctx.system(), *ctx.task()]))

    kind = {"chat": "text", "fact": "problem" if ctx.has_data_files else "text"}.get(profile.kind, profile.kind)
    demand = {name: level for name, level in profile.demand.items() if level} or FALLBACK_DEMAND
    async with aclosing(Verifier(ctx, kind, demand)) as verifier:
        form = CompactForm(ctx, kind, verifier, profile.ask)
        status, chunk, progress = await run_steering_loop(ctx, form, record_profile(ctx, demand))
    if voted := verifier.find_voted_outcome(status):
        outcome = voted.model_copy(update={"status": status})
    elif answer := form.extract_answer(chunk):
        outcome = Outcome(answer=answer, short_answer=progress.candidate, status=status)
    else:
        outcome = await write_up(ctx, status)
    return verifier.label_outcome(outcome)
