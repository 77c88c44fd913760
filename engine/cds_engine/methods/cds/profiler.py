"""The first call of `cds`: classify the question and score its demand."""

from cds_engine.core.messages import Message
from cds_engine.core.settings import Settings
from cds_engine.methods._helpers import build_example_messages
from cds_engine.methods.cds.dimensions import DIMENSIONS
from cds_engine.methods.cds.loop import FALLBACK_DEMAND
from cds_engine.methods.cds.replies import KINDS, LEVEL_SCHEMA, SENTENCE_SCHEMA, ProfileReply
from cds_engine.runtime.calls.json_replies import build_array_schema, build_object_schema
from cds_engine.runtime.context import Context, build_system_messages
from cds_engine.runtime.templates import load_prompt_data, render_prompt

MAX_DIMENSIONS = 4


def build_profile_prefix(settings: Settings) -> list[Message]:
    """Return the prefix of the profiler's call. Other roles do not receive it, so they cannot imitate its JSON."""
    system = render_prompt("cds/profiler", words=DIMENSIONS, dimensions=load_prompt_data("dimensions"))
    return [
        *build_system_messages(settings, system),
        *build_example_messages(load_prompt_data("cds/examples")["profiler"]),
    ]


async def request_profile(ctx: Context) -> ProfileReply:
    prefix = build_profile_prefix(ctx.settings)
    await ctx.get_model("profiler").warm(prefix)
    previous = next((message.content for message in ctx.task(inherited=False)[-2::-1] if message.role == "user"), "")
    request = Message("user", render_prompt("cds/profile", turn=ctx.turn, previous=previous))
    schema = build_object_schema(
        {"kind": {"enum": list(KINDS)}, "demand": build_array_schema(LEVEL_SCHEMA, MAX_DIMENSIONS)},
        {"ask": SENTENCE_SCHEMA},
    )
    fallback = ProfileReply(kind="problem", demand=FALLBACK_DEMAND)
    reply, _ = await ctx.request_json("profiler", [*prefix, request], ProfileReply, schema, fallback=fallback)
    # The profiler received only excerpts, and the omitted text may answer `reply.ask`.
    has_unseen_text = previous or ctx.turn.attachments or ctx.turn.question not in request.content
    return reply.model_copy(update={"ask": ""}) if has_unseen_text else reply
