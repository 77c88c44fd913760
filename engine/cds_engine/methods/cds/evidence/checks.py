"""Check a program or a proof, without access to the run's trace."""

from collections.abc import Sequence

from cds_engine.core.messages import Message
from cds_engine.core.record import Record
from cds_engine.core.values import Check
from cds_engine.runtime.calls.json_replies import (
    BOOLEAN_SCHEMA,
    LenientBoolean,
    LenientOptionalText,
    LenientStringList,
    build_array_schema,
    build_object_schema,
    build_string_schema,
)
from cds_engine.runtime.context import Context
from cds_engine.runtime.templates import render_prompt
from cds_engine.tools import Example, Interpreter, ProgramResult, run_examples


class Criticism(Record):
    flaw: LenientOptionalText = ""
    sound: LenientBoolean | None


class ExampleReview(Record):
    wrong: LenientStringList


async def run_check_program(ctx: Context, source: str) -> ProgramResult:
    with Interpreter(ctx.get_attachment_files()) as interpreter:
        result = await interpreter.run(source)
    if result.fallback_notice:
        ctx.add_note(result.fallback_notice)
    return result


async def select_required_examples(ctx: Context, steering: Sequence[Message], examples: Sequence[Example]) -> list[int]:
    """The indices of the examples that specify behaviour. Only a model can tell them from those that show a bug."""
    messages = build_independent_prompt(ctx, steering, render_prompt("cds/required_examples", examples=examples))
    numbers = build_array_schema({"enum": list(range(1, len(examples) + 1))}, len(examples))
    schema = build_object_schema({"purpose": {"enum": ["specification", "bug report"]}, "wrong": numbers})
    fallback = ExampleReview(wrong=())
    reply, _ = await ctx.request_json(
        "checker", messages, ExampleReview, schema, fallback=fallback, label="required-examples"
    )
    return [] if reply is fallback else [index for index in range(len(examples)) if str(index + 1) not in reply.wrong]


async def check_examples(source: str, examples: Sequence[Example], selected: Sequence[int]) -> Check:
    report = await run_examples(source, examples, selected=selected)
    return Check(summary=report.summary, passed=report.passed, program=source, output=report.output)


async def request_criticism(ctx: Context, steering: Sequence[Message], answer: str) -> Check:
    messages = build_independent_prompt(ctx, steering, render_prompt("cds/critic", answer=answer))
    schema = build_object_schema({"flaw": build_string_schema(800), "sound": BOOLEAN_SCHEMA})
    reply, _ = await ctx.request_json(
        "checker", messages, Criticism, schema, fallback=Criticism(sound=None), label="critic"
    )
    summaries = {
        True: "A critic who has not seen the work finds no flaw.",
        False: f"A critic objects: {reply.flaw or 'the answer is not sound'}",
        None: "The critic gave no verdict.",
    }
    return Check(summary=summaries[reply.sound], passed=reply.sound)


def build_independent_prompt(
    ctx: Context, steering: Sequence[Message], request: str, examples: Sequence[Message] = ()
) -> list[Message]:
    """The question and the user's `steering`, without the run's trace."""
    return [*ctx.system(), *examples, *ctx.task(inherited=False), *steering, Message("user", request)]
