"""One call with no scaffolding."""

from cds_engine.core.messages import Message
from cds_engine.core.values import Outcome, Plan
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import outcome_of


async def run(ctx: Context) -> Outcome:
    return await solve_with_single_reply(ctx, [*ctx.system(), *ctx.task()], "Answer directly")


async def solve_with_single_reply(ctx: Context, messages: list[Message], action: str) -> Outcome:
    """Return the complete reply as the answer. Only user input starts a further round."""
    reply = None
    while await ctx.next_round(done=reply is not None and reply.ending != "cut"):
        messages += ctx.steering(await ctx.brief(Plan(action=action)))
        if messages[-1].role == "assistant":
            messages.append(Message("user", action))
        reply = await ctx.work(messages, grows=True)
        messages += reply.messages
    assert reply
    return outcome_of(reply)
