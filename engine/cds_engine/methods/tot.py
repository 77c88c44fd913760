"""Tree of Thoughts, breadth first: extend the best partial solutions by a step, rate them, and keep the best."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveInt

from cds_engine.answers import final_section, short_answer
from cds_engine.core.messages import Message
from cds_engine.core.record import Options, Record
from cds_engine.core.state import Call
from cds_engine.core.values import Outcome, Plan
from cds_engine.methods._helpers import (
    LOWER_CASE,
    build_prompt_prefix,
    build_steering_messages,
    gather_calls,
    has_new_user_input,
    produce_final_outcome,
)
from cds_engine.runtime.calls.json_replies import build_object_schema, build_string_schema
from cds_engine.runtime.context import Context
from cds_engine.runtime.templates import render_prompt

RATING_VALUES = {"sure": 1.0, "likely": 0.5, "impossible": 0.0}


class SearchOptions(Options):
    candidates: PositiveInt = 3
    """The number of next steps sampled per retained path."""
    keep: PositiveInt = 2
    depth: PositiveInt = 4
    temperature: NonNegativeFloat = 0.7


OPTIONS = SearchOptions


class Rating(Record):
    rating: Annotated[Literal["sure", "likely", "impossible"], LOWER_CASE]


@dataclass(frozen=True)
class Path:
    """A partial solution."""

    steps: tuple[Call, ...] = ()
    conversation: tuple[Message, ...] = ()
    finished: bool = False
    value: float = 0

    @property
    def normalized_text(self) -> str:
        return " ".join(word for step in self.steps for word in step.text.casefold().split())


async def run(ctx: Context) -> Outcome:
    options = ctx.get_options(SearchOptions)
    beam, level = [Path()], 0
    user_messages: list[Message] = []
    last_round = ctx.round + ctx.settings.max_rounds
    while await ctx.next_round(done=beam[0].finished or level >= options.depth):
        brief = await ctx.brief(Plan(action="Branch into next steps, rate them and keep the best"))
        steering = build_steering_messages(ctx, brief)
        user_messages += steering
        beam = [replace(path, conversation=(*path.conversation, *steering)) for path in beam]
        if has_new_user_input(brief):
            # Ratings from before the user's input are stale, so every path is extended again.
            beam, level = [replace(path, finished=False) for path in beam], 0
        level += 1

        last = level >= options.depth or ctx.round >= last_round
        parents = [path for path in beam if not path.finished for _ in range(options.candidates)]
        extended_paths = await gather_calls(
            _extend_path(ctx, path, n, options, last=last) for n, path in enumerate(parents, 1)
        )
        if any(path.steps[-1].ending == "cut" for path in extended_paths):
            continue
        distinct = {path.normalized_text: path for path in extended_paths}.values()
        rated = await gather_calls(_rate_path(ctx, path, user_messages) for path in distinct)

        ranked_paths = [*(path for path in beam if path.finished), *rated]
        ranked_paths.sort(key=lambda path: (last and path.finished, path.value, path.finished), reverse=True)
        beam = ranked_paths[: options.keep]
        ctx.record_signals(
            {"depth": f"{level} of {options.depth}", **{path.steps[-1].label: path.value for path in rated}},
            short_answer(beam[0].steps[-1].text) if beam[0].finished else None,
        )
        ctx.add_note("Kept " + ", ".join(f"{path.steps[-1].label} of round {path.steps[-1].round}" for path in beam))

    best = beam[0]
    ending = best.steps[-1] if best.finished else None
    return await produce_final_outcome(ctx, "solved" if ending else "max_rounds", ending, _build_messages(ctx, best))


def _build_messages(ctx: Context, path: Path) -> list[Message]:
    return [*build_prompt_prefix(ctx, "worker", "tot/worker"), *ctx.task(), *path.conversation]


async def _extend_path(ctx: Context, path: Path, number: int, options: SearchOptions, *, last: bool) -> Path:
    request = Message("user", render_prompt("tot/step", last=last))
    step = await ctx.work(
        [*_build_messages(ctx, path), request], label=f"branch-{number}", temperature=options.temperature
    )
    finished = step.ending == "stop" and (last or final_section(step.text) is not None)
    return Path((*path.steps, step), (*path.conversation, request, *step.messages), finished)


async def _rate_path(ctx: Context, path: Path, user_messages: list[Message]) -> Path:
    reply, _ = await ctx.request_json(
        "evaluator",
        [
            *build_prompt_prefix(ctx, "evaluator", "tot/evaluator"),
            *ctx.task(),
            *user_messages,
            *(Message("user", f"Step {number}: {step.text}") for number, step in enumerate(path.steps, 1)),
            Message("user", render_prompt("tot/rate")),
        ],
        Rating,
        build_object_schema({"reason": build_string_schema(800), "rating": {"enum": list(RATING_VALUES)}}),
        fallback=Rating(rating="likely"),
        label=path.steps[-1].label,
    )
    return replace(path, value=RATING_VALUES[reply.rating])
