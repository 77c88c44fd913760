"""Meta-R1: a meta model plans the solution, monitors its chunks as they stream, and enforces a step budget."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveInt

from cds_engine.answers import final_section
from cds_engine.core.messages import Message
from cds_engine.core.record import Options, Record
from cds_engine.core.settings import UnitInterval
from cds_engine.core.state import Call
from cds_engine.core.values import Outcome, Plan
from cds_engine.methods._helpers import (
    LOWER_CASE,
    build_prompt_prefix,
    build_steering_messages,
    build_worker_prefix,
    create_seeded_random,
    has_new_user_input,
    produce_final_outcome,
)
from cds_engine.methods._triggers import (
    CHUNK_TOKENS,
    PERIOD,
    THRESHOLDS,
    ErrorKind,
    compute_keyword_rate,
    find_chunk_end,
)
from cds_engine.runtime.calls.json_replies import (
    LenientOptionalText,
    LenientStringList,
    Schema,
    build_array_schema,
    build_object_schema,
    build_string_schema,
)
from cds_engine.runtime.context import Context
from cds_engine.runtime.templates import load_prompt_data, render_prompt

Difficulty = Literal["easy", "medium", "hard"]
BUDGETS: dict[Difficulty, int] = {"easy": 2, "medium": 8, "hard": 24}


class MetaOptions(Options):
    planning: bool = True
    monitoring: bool = True
    termination: bool = True
    trigger: Literal["paper", "periodic", "random"] = "paper"
    thresholds: dict[ErrorKind, NonNegativeFloat] = {}
    period: PositiveInt = PERIOD
    chance: UnitInterval = 1 / PERIOD
    """The probability of a check after each chunk, with trigger="random"."""
    chunk_tokens: PositiveInt = CHUNK_TOKENS
    budgets: dict[Difficulty, PositiveInt] = {}
    """The maximum number of chunks for each difficulty."""


OPTIONS = MetaOptions


class Formalisation(Record):
    knowns: LenientStringList = ()
    goal: LenientOptionalText = ""
    constraints: LenientStringList = ()
    difficulty: Annotated[Difficulty, LOWER_CASE]


class Check(Record):
    verdict: Annotated[Literal["ok", "factual", "thinking"], LOWER_CASE]
    advice: LenientOptionalText = ""


UNPLANNED = Formalisation(difficulty="hard")


async def run(ctx: Context) -> Outcome:
    options, actions = ctx.get_options(MetaOptions), load_prompt_data("meta-r1/actions")
    problem = await _formalise_problem(ctx) if options.planning else UNPLANNED
    budget = {**BUDGETS, **options.budgets}[problem.difficulty]
    problem_statement = (
        [Message("user", text, keep=True)] if (text := render_prompt("meta-r1/problem", problem=problem)) else []
    )
    monitor = Monitor(ctx, options, problem_statement)

    conversation = [*build_worker_prefix(ctx), *ctx.task(), *problem_statement]
    action, advice, finished, chunk_count = actions[problem.difficulty], "", False, 0
    while await ctx.next_round(done=finished or (options.termination and chunk_count >= budget)):
        brief = await ctx.brief(Plan(action=action))
        steering = build_steering_messages(ctx, brief)
        monitor.background += steering
        conversation += [Message("user", brief.action), *steering]
        chunk_count = 1 if has_new_user_input(brief) else chunk_count + 1
        if options.planning:
            ctx.record_signals({"difficulty": problem.difficulty})
        if options.termination:
            ctx.record_signals({"budget spent": chunk_count / budget})

        chunk = await ctx.work(
            conversation, grows=True, until=lambda call: _is_chunk_complete(call, options.chunk_tokens)
        )
        conversation += [*chunk.preceding_messages, Message("assistant", _join_thought_and_text(chunk))]
        advice = (
            await monitor.request_advice(_join_thought_and_text(chunk))
            if options.monitoring and chunk.ending != "cut"
            else ""
        )
        finished = chunk.ending == "stop" and not advice
        action = load_prompt_data("actions")["reopen"] if finished else render_prompt("meta-r1/next", advice=advice)

    if advice:
        conversation.append(Message("user", advice))
    outcome = await produce_final_outcome(
        ctx, "solved" if finished else "max_rounds", chunk if finished else None, conversation
    )
    if not finished and options.termination and chunk_count >= budget and not outcome.note:
        return outcome.model_copy(update={"note": f"The step budget of {budget} was spent."})
    return outcome


async def _formalise_problem(ctx: Context) -> Formalisation:
    line = build_string_schema(400)
    fields = {
        "knowns": build_array_schema(line, 8),
        "goal": line,
        "constraints": build_array_schema(line, 8),
        "difficulty": {"enum": list(BUDGETS)},
    }
    messages = [
        *build_prompt_prefix(ctx, "meta", "meta-r1/planner"),
        *ctx.task(),
        Message("user", render_prompt("meta-r1/plan")),
    ]
    problem, _ = await ctx.request_json(
        "meta", messages, Formalisation, build_object_schema(fields), fallback=UNPLANNED, label="plan"
    )
    if problem_statement := render_prompt("meta-r1/problem", problem=problem):
        ctx.add_note(problem_statement)
    return problem


class Monitor:
    def __init__(self, ctx: Context, options: MetaOptions, problem: list[Message]) -> None:
        self._ctx = ctx
        self._options = options
        self._random = create_seeded_random(ctx)
        self._unchecked_count = 0
        self.background = [*ctx.task(), *problem]
        """The messages that precede the chunk in the checker's prompt."""

    async def request_advice(self, chunk: str) -> str:
        """Return the checker's advice on `chunk`, or "" if no trigger fires or the verdict is "ok"."""
        ctx, options = self._ctx, self._options
        thresholds = {**THRESHOLDS, **options.thresholds}
        rates = {error_kind: compute_keyword_rate(chunk, error_kind) for error_kind in thresholds}
        # Formatted as a string, because a float of 0.006 would be displayed as an empty bar.
        ctx.record_signals(
            {
                f"{error_kind} rate": f"{rate:.4f} (limit {thresholds[error_kind]:g})"
                for error_kind, rate in rates.items()
            }
        )
        suspected = [
            error_kind
            for error_kind, rate in rates.items()
            if rate > thresholds[error_kind] and options.trigger == "paper"
        ]

        self._unchecked_count += 1
        is_due = (
            self._random.random() < options.chance
            if options.trigger == "random"
            else self._unchecked_count >= options.period
        )
        if not suspected and not is_due:
            ctx.record_signals({"check": "not triggered"})
            return ""
        self._unchecked_count = 0
        check = await self._request_check(chunk, suspected)
        ctx.record_signals({"check": "ok" if check.verdict == "ok" else f"{check.verdict} fault"})
        return "" if check.verdict == "ok" else check.advice or load_prompt_data("meta-r1/actions")[check.verdict]

    async def _request_check(self, chunk: str, suspected: list[ErrorKind]) -> Check:
        ctx = self._ctx
        verdict: Schema = {"verdict": {"enum": ["ok", *THRESHOLDS]}}
        schema = build_object_schema(verdict, {"advice": build_string_schema(600)})
        messages = [
            *build_prompt_prefix(ctx, "meta", "meta-r1/checker"),
            *self.background,
            Message("user", f"Excerpt:\n{chunk}"),
            Message("user", render_prompt("meta-r1/check", suspected=suspected)),
        ]
        check, _ = await ctx.request_json("meta", messages, Check, schema, fallback=Check(verdict="ok"), label="check")
        return check


def _join_thought_and_text(chunk: Call) -> str:
    """Join `chunk.thought` and `chunk.text`, because a request can contain thinking only as text."""
    return "\n\n".join(filter(None, (chunk.thought, chunk.text)))


def _is_chunk_complete(call: Call, tokens: int) -> bool:
    """Whether `call` has reached a chunk boundary. Always False after the final-answer heading."""
    return find_chunk_end(_join_thought_and_text(call), tokens) is not None and final_section(f"{call.text}…") is None
