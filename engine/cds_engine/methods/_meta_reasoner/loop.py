"""Reason, report on progress, and let a bandit choose the next strategy from that report alone."""

from difflib import SequenceMatcher

from pydantic import NonNegativeFloat, PositiveInt

from cds_engine.answers import final_section, short_answer, split_words
from cds_engine.core.messages import Message
from cds_engine.core.record import Options, Record
from cds_engine.core.settings import UnitInterval
from cds_engine.core.state import Call
from cds_engine.core.values import Outcome, Plan, Progress
from cds_engine.methods._helpers import (
    build_prompt_prefix,
    build_steering_messages,
    build_worker_prefix,
    create_seeded_random,
    produce_final_outcome,
)
from cds_engine.methods._meta_reasoner.bandit import Arm, Vector, normalize_vector
from cds_engine.runtime.calls.json_replies import (
    BOOLEAN_SCHEMA,
    UNIT_INTERVAL_SCHEMA,
    LenientBoolean,
    LenientOptionalText,
    LenientUnitInterval,
    build_object_schema,
    build_string_schema,
)
from cds_engine.runtime.context import Context
from cds_engine.runtime.templates import load_prompt_data, render_prompt

FEATURE_COUNT = 8
DUPLICATE_SIMILARITY = 0.8


class BanditOptions(Options):
    exploration: NonNegativeFloat = 0.2
    progress_weight: UnitInterval = 0.8
    step_cost: NonNegativeFloat = 0.1
    baseline: float = 0.5
    """Subtracted from each reward. Without it, any positive reward ranks an arm above every untried arm."""
    max_arms: PositiveInt = 16


class Report(Record):
    solved: LenientBoolean
    summary: LenientOptionalText = ""
    progress: LenientUnitInterval = 0.5
    correct: LenientUnitInterval = 0.5
    followed: LenientUnitInterval = 0.5
    loop: LenientUnitInterval = 0
    contradiction: LenientUnitInterval = 0


class Proposal(Record):
    strategy: LenientOptionalText


async def solve_with_bandit(ctx: Context, *, grows_arms: bool) -> Outcome:
    options, actions = ctx.get_options(BanditOptions), load_prompt_data("actions")
    strategies = StrategySelector(ctx, options)
    conversation = [*build_worker_prefix(ctx, "meta-reasoner/worker"), *ctx.task()]
    user_messages: list[Message] = []
    report: Report | None = None
    context: Vector = ()
    answer, solved, step_count = None, False, 0
    while await ctx.next_round(done=solved):
        if report and not solved:
            if grows_arms:
                await strategies.add_proposed_arm(report, user_messages)
            arm = strategies.select_arm(context)
            plan = Plan(action=strategies.texts[arm], reason=f"The bandit chose “{arm}”.")
        else:
            arm, plan = None, Plan(action=actions["reopen" if solved else "start"])
        brief = await ctx.brief(plan)
        steering = build_steering_messages(ctx, brief)
        user_messages += steering
        conversation += steering
        conversation.append(Message("user", brief.action))
        chunk = await ctx.work(conversation, grows=True)
        conversation += chunk.messages
        solved, step_count = False, step_count + 1
        if chunk.ending == "cut":
            continue

        report = await _request_report(ctx, chunk, brief.action, user_messages)
        if arm and not brief.rewritten:
            strategies.record_reward(arm, context, report, step_count)
        solved = report.solved and chunk.ending == "stop"
        previous_answer, answer = answer, short_answer(chunk.text) if solved or final_section(chunk.text) else None
        context = _build_context_vector(
            report, step_count, answered=bool(answer), changed=bool(previous_answer) and answer != previous_answer
        )
        ctx.record_signals({"progress": report.progress})
        ctx.record_progress(
            Progress(
                solved=solved,
                candidate=answer,
                uncertainty=1 - report.correct,
                loop_risk=report.loop,
                contradiction_risk=report.contradiction,
                critique=report.summary,
            )
        )
    return await produce_final_outcome(ctx, "solved" if solved else "max_rounds", chunk, conversation)


class StrategySelector:
    """The bandit's arms for one question, so that no result depends on the questions before it."""

    def __init__(self, ctx: Context, options: BanditOptions) -> None:
        self._ctx = ctx
        self._options = options
        self.texts: dict[str, str] = dict(load_prompt_data("meta-reasoner/strategies"))
        self._arms = {name: Arm(FEATURE_COUNT) for name in self.texts}
        self._tie_order = create_seeded_random(ctx).sample(list(self.texts), len(self.texts))

    def select_arm(self, context: Vector) -> str:
        # Rounded, so that untried arms tie exactly.
        scores = {
            name: round(arm.compute_score(context, self._options.exploration), 6) for name, arm in self._arms.items()
        }
        self._ctx.record_signals(scores)
        return max(self._tie_order, key=scores.__getitem__)

    def record_reward(self, name: str, context: Vector, report: Report, step_count: int) -> None:
        weight, quality = self._options.progress_weight, (report.correct + report.followed) / 2
        reward = weight * quality - (1 - weight) * self._options.step_cost * step_count
        self._arms[name].update(context, reward - self._options.baseline)
        self._ctx.record_signals({"reward": round(reward, 6)})

    async def add_proposed_arm(self, report: Report, user_messages: list[Message]) -> None:
        """Request a new strategy for `report` and add it as an arm, first in the tie-breaking order."""
        ctx = self._ctx
        if len(self._arms) >= self._options.max_arms:
            return
        request = render_prompt("meta-reasoner/propose", report=report, known=self.texts.values())
        proposal, _ = await ctx.request_json(
            "controller",
            [
                *build_prompt_prefix(ctx, "controller", "meta-reasoner/controller"),
                *ctx.task(),
                *user_messages,
                Message("user", request),
            ],
            Proposal,
            build_object_schema({"strategy": build_string_schema(400)}),
            fallback=Proposal(strategy=""),
        )
        words = split_words(proposal.strategy.casefold())
        similarities = (
            SequenceMatcher(None, words, split_words(text.casefold())).ratio() for text in self.texts.values()
        )
        if words and max(similarities) < DUPLICATE_SIMILARITY:
            name = f"new in round {ctx.round}"
            self.texts[name], self._arms[name] = proposal.strategy, Arm(FEATURE_COUNT)
            self._tie_order.insert(0, name)
            ctx.add_note(f"A new strategy: {proposal.strategy}")


async def _request_report(ctx: Context, chunk: Call, action: str, user_messages: list[Message]) -> Report:
    scores = {**dict.fromkeys(("progress", "correct", "followed"), UNIT_INTERVAL_SCHEMA), "solved": BOOLEAN_SCHEMA}
    fields = {
        "summary": build_string_schema(800),
        "loop": UNIT_INTERVAL_SCHEMA,
        "contradiction": UNIT_INTERVAL_SCHEMA,
        **scores,
    }
    messages = [
        *build_prompt_prefix(ctx, "evaluator", "meta-reasoner/evaluator"),
        *ctx.task(),
        *ctx.get_trace_messages(ctx.round),
        *user_messages,
        Message("user", render_prompt("meta-reasoner/report", action=action)),
    ]
    fallback = Report(solved=final_section(chunk.text) is not None)
    report, _ = await ctx.request_json("evaluator", messages, Report, build_object_schema(fields), fallback=fallback)
    return report


def _build_context_vector(report: Report, step_count: int, *, answered: bool, changed: bool) -> Vector:
    return normalize_vector(
        [1, report.progress, report.correct, report.loop, report.contradiction, 1 / step_count, answered, changed]
    )
