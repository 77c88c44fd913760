"""Helpers shared by several methods."""

import asyncio
import random
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import BeforeValidator

from cds_engine.core.messages import Message
from cds_engine.core.settings import Role
from cds_engine.core.state import Call
from cds_engine.core.values import Brief, Outcome, Status
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import extract_standalone_answer, outcome_of, write_up
from cds_engine.runtime.templates import load_prompt_data, render_prompt

LOWER_CASE = BeforeValidator(lambda word: str(word).strip().lower())
"""Normalises the case and whitespace of an enum field in a reply."""


async def gather_calls[T](calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run `calls` concurrently. The first exception cancels the others and is raised without its ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in calls]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


def has_new_user_input(brief: Brief) -> bool:
    """Whether `brief` has new user input. A pin is new only in the first brief that contains it."""
    return bool(brief.hints or brief.rewritten or any(pin.pinned and pin.used_in is None for pin in brief.targets))


def build_steering_messages(ctx: Context, brief: Brief) -> list[Message]:
    """Return the steering messages of `brief`, or [] if it only repeats earlier pins."""
    return ctx.steering(brief) if has_new_user_input(brief) or brief.dismissed else []


def create_seeded_random(ctx: Context) -> random.Random:
    """Return a random generator seeded by `settings.seed` and the question, so that replay is deterministic."""
    return random.Random(f"{ctx.settings.seed}/{ctx.turn.question}")


def build_examples(ctx: Context, role: Role, directory: str, name: str) -> list[Message]:
    """The few-shot examples `name` of `directory`/examples.toml, if the model of `role` has that capability."""
    return (
        build_example_messages(load_prompt_data(f"{directory}/examples")[name])
        if ctx.get_model(role).capabilities.examples
        else []
    )


def build_prompt_prefix(ctx: Context, role: Role, prompt: str) -> list[Message]:
    """Return a call's prefix: the template `prompt` (DIRECTORY/NAME) as the system message, and its examples."""
    return [*ctx.system(render_prompt(prompt)), *build_examples(ctx, role, *prompt.split("/"))]


def build_worker_prefix(ctx: Context, prompt: str = "cot") -> list[Message]:
    """Return the prefix of a worker call. It uses the examples of `cds`, so that methods are comparable."""
    return [*ctx.system(render_prompt(prompt)), *build_examples(ctx, "worker", "cds", "solution")]


async def produce_final_outcome(
    ctx: Context, status: Status, chunk: Call | None, conversation: Sequence[Message]
) -> Outcome:
    """Return the final section of `chunk` if it is self-contained, or else a write-up from `conversation`."""
    if chunk and (answer := extract_standalone_answer(chunk)):
        return outcome_of(chunk, status, answer=answer)
    return await write_up(ctx, status, conversation=conversation)


def build_example_messages(examples: Iterable[Mapping[str, str]]) -> list[Message]:
    roles: tuple[Literal["user", "assistant"], ...] = ("user", "assistant")
    return [Message(role, example[role].strip(), keep=True) for example in examples for role in roles]
