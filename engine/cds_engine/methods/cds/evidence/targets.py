"""Check verification targets by program. Unlike other checks, these receive the run's trace."""

import re
from collections.abc import Sequence
from functools import partial

from cds_engine.core.messages import Message
from cds_engine.core.values import Check, Progress, Target
from cds_engine.methods.cds.evidence.checks import run_check_program
from cds_engine.methods.cds.evidence.programs import find_python_blocks, get_last_line, is_computation
from cds_engine.runtime.context import Context
from cds_engine.runtime.templates import render_prompt

_TARGET_NUMBER = re.compile(r"# ?target (\d{1,3})", re.IGNORECASE)


async def check_targets(
    ctx: Context, conversation: Sequence[Message], targets: Sequence[Target], progress: Progress
) -> tuple[Progress, str | None]:
    """Return `progress` with program verdicts overriding the evaluator's, and the first objection, if any."""
    if not targets or ctx.is_superseded("checker", "targets"):
        return progress, None
    request = Message("user", render_prompt("cds/target_programs", targets=targets))
    reply = await ctx.call("checker", [*conversation, request], label="targets")
    matches = ((_TARGET_NUMBER.search(source), source) for source in find_python_blocks(reply.text))
    sources = {int(match[1]): source for match, source in matches if match and is_computation(source)}
    verdicts = {target.identity: target for target in progress.checked}
    objection = None
    for number, target in enumerate(targets, 1):
        source = sources.get(number)
        check = await ctx.run_check(f"target-{number}", partial(_run_check, ctx, source, target)) if source else None
        if check and check.passed is not None:
            # A failure that the evaluator also reported is not a new objection.
            is_known = target.identity in verdicts and verdicts[target.identity].status == "failed"
            objection = objection or (None if check.passed or is_known else check.summary)
            verdicts[target.identity] = target.model_copy(update={"status": "passed" if check.passed else "failed"})
    return progress.model_copy(update={"checked": tuple(verdicts.values())}), objection


async def _run_check(ctx: Context, source: str, target: Target) -> Check:
    result = await run_check_program(ctx, source)
    passed = None if result.error else {"True": True, "False": False}.get(get_last_line(result.output))
    verdict = {True: "confirms", False: "refutes", None: "could not decide"}[passed]
    summary = f"A program {verdict}: {target.text}"
    return Check(summary=summary, passed=passed, program=source, output=result.format_transcript())
