"""Independent attempts at the answer, in prose or by program. None of them sees the run's trace."""

import re
from collections.abc import Sequence

from cds_engine.answers import find_code_blocks, short_answer
from cds_engine.core.messages import Message
from cds_engine.core.state import Call
from cds_engine.core.values import Check
from cds_engine.methods._helpers import build_examples
from cds_engine.methods.cds.evidence.checks import build_independent_prompt, run_check_program
from cds_engine.methods.cds.evidence.programs import embeds_result, find_python_blocks, get_last_line, is_computation
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import extract_standalone_answer
from cds_engine.runtime.templates import render_prompt

MAX_PROGRAM_REPLY_CHARACTERS = 8000

_FLOAT = re.compile(r"-?\d{1,12}\.\d+")


async def attempt_solution(ctx: Context, label: str, steering: Sequence[Message]) -> Check:
    examples = build_examples(ctx, "checker", "cds", "solution")
    messages = build_independent_prompt(ctx, steering, render_prompt("cds/attempt"), examples)
    reply = await ctx.call("checker", messages, label=label)
    answer = short_answer(reply.text) if reply.ending == "stop" else None
    summary = f"An independent attempt gives {answer}." if answer else "An independent attempt gave no answer."
    return Check(summary=summary, answer=answer, text=extract_standalone_answer(reply) or reply.text.strip())


async def attempt_program(ctx: Context, label: str, steering: Sequence[Message]) -> Check:
    examples = build_examples(ctx, "checker", "cds", "program")
    messages = build_independent_prompt(ctx, steering, render_prompt("cds/program"), examples)
    reply = await ctx.call("checker", messages, label=label, until=_is_program_complete, block_info="python")
    source = "".join(find_python_blocks(reply.text)[:1])
    if not is_computation(source):
        return Check(summary="No program that computes the answer was written.", program=source)
    result = await run_check_program(ctx, source)
    last_line = get_last_line(result.output)
    # Floating point prints 6.0 for 6, and 0.30000000000000004 for 0.3.
    printed = f"{float(last_line):.14g}" if _FLOAT.fullmatch(last_line) else last_line
    answer = None if result.error else short_answer(f"FINAL ANSWER: {printed}")
    if not answer:
        summary = f"A program could not check this: {result.exception or result.error or 'no result'}"
    elif embeds_result(source, answer, "\n".join(message.content for message in messages[len(examples) :])):
        # The answer is a literal in the program, so it counts as a prose attempt.
        return Check(summary=f"An independent attempt gives {answer}.", answer=answer)
    else:
        summary = f"A program gives {answer}."
    return Check(summary=summary, answer=answer, program=source, output=result.format_transcript())


def _is_program_complete(reply: Call) -> bool:
    """True once prose follows the program. A reply that ends at the fence keeps the server's token counts."""
    blocks = [block for block in find_code_blocks(reply.text) if block.is_closed]
    return bool(blocks and reply.text[blocks[0].end :].strip()) or len(reply.text) > MAX_PROGRAM_REPLY_CHARACTERS
