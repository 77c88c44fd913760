"""Meta-Reasoner with a fixed set of strategies."""

from cds_engine.core.values import Outcome
from cds_engine.methods._meta_reasoner.loop import BanditOptions, solve_with_bandit
from cds_engine.runtime.context import Context

OPTIONS = BanditOptions


async def run(ctx: Context) -> Outcome:
    return await solve_with_bandit(ctx, grows_arms=False)
