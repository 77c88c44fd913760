"""Chain of thought: one call that reasons step by step."""

from cds_engine.core.values import Outcome
from cds_engine.methods._helpers import build_worker_prefix
from cds_engine.methods.direct import solve_with_single_reply
from cds_engine.runtime.context import Context


async def run(ctx: Context) -> Outcome:
    return await solve_with_single_reply(
        ctx, [*build_worker_prefix(ctx), *ctx.task()], "Reason step by step to the answer"
    )
