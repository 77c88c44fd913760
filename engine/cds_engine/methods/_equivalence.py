"""Decide whether two answers are equivalent, with a model as the fallback."""

import re

from cds_engine.answers import compare_answers, same_answer, split_unit, split_words
from cds_engine.core.messages import Message
from cds_engine.core.record import Record
from cds_engine.runtime.calls.json_replies import (
    BOOLEAN_SCHEMA,
    LenientBoolean,
    LenientText,
    build_object_schema,
    build_string_schema,
)
from cds_engine.runtime.context import Context
from cds_engine.runtime.templates import render_prompt


class Comparison(Record):
    first: LenientText = ""
    second: LenientText = ""
    same: LenientBoolean


async def are_equivalent(ctx: Context, first: str, second: str, label: str) -> bool:
    """Compare two answers by code and, where that is inconclusive, by the evaluator."""
    question = ctx.turn.question
    if (comparison := compare_answers(first, second, question)) != "unknown":
        return comparison == "equal"
    request = Message("user", render_prompt("cds/compare", question=question[-2000:], first=first, second=second))
    schema = build_object_schema(
        {"first": build_string_schema(200), "second": build_string_schema(200), "same": BOOLEAN_SCHEMA}
    )
    reply, _ = await ctx.request_json(
        "evaluator", [request], Comparison, schema, fallback=Comparison(same=False), label=label
    )
    # A model may misread one answer as the other, so each result that it quotes must come from its own answer.
    is_grounded = _is_quoted_from(reply.first, first) and _is_quoted_from(reply.second, second)
    return reply.same and is_grounded and compare_answers(reply.first, reply.second, question) != "different"


def _is_quoted_from(result: str, answer: str) -> bool:
    result_words, answer_words = (
        set(re.findall(r"\w+", " ".join(split_words(text.casefold())))) for text in (result, answer)
    )
    # A bare number, such as a program's output, may be quoted as rounded and with the question's unit.
    quantity, quoted_quantity = split_unit(answer), split_unit(result)
    if quantity and not quantity[1] and quoted_quantity:
        return compare_answers(quoted_quantity[0], answer) != "different"
    return result_words <= answer_words or same_answer(result, answer)
