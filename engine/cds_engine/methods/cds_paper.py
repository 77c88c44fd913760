"""Cognitive Demand Steering as in Algorithm 1 of its paper, in 4n+1 calls."""

from cds_engine.core.values import Outcome
from cds_engine.methods.cds.paper import solve_as_published
from cds_engine.runtime.context import Context


async def run(ctx: Context) -> Outcome:
    return await solve_as_published(ctx, with_demand=True)
