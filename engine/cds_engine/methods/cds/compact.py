"""The default form: a worker's call and an evaluator's call in each round.

The worker's conversation only grows and contains no JSON. The evaluator's request extends it, and so reuses its cache.
"""

from cds_engine.answers import find_code_blocks, short_answer
from cds_engine.core.messages import Message
from cds_engine.core.state import Call
from cds_engine.core.values import Brief, Demand, Plan, Progress, Target
from cds_engine.methods._helpers import build_examples
from cds_engine.methods.cds import replies
from cds_engine.methods.cds.dimensions import DIMENSIONS, select_top_dimensions
from cds_engine.methods.cds.effort import compute_effort_tier, get_tier_budget, select_guidance
from cds_engine.methods.cds.evidence.verifier import Verifier
from cds_engine.methods.cds.replies import ADJUSTMENTS, Review
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import extract_standalone_answer
from cds_engine.runtime.templates import load_prompt_data, render_prompt

MIN_NOVELTY = 0.15
"""A chunk with a smaller fraction of new character 8-grams only repeats earlier chunks."""
NGRAM_LENGTH = 8


class CompactForm:
    def __init__(self, ctx: Context, kind: str, verifier: Verifier, question: str = "") -> None:
        """`question` is for the user, before the first round."""
        self._ctx = ctx
        self._kind = kind
        self._verifier = verifier
        examples = build_examples(ctx, "worker", "cds", "solution") if kind == "problem" else []
        self._conversation = [*ctx.system(), *examples, *ctx.task()]
        if plain_reply := ctx.get_call_text("writer", ""):
            self._conversation.append(Message("assistant", plain_reply))
        self._review = Review(solved=False, action=_get_action("reopen" if plain_reply else "start"), ask=question)
        self._guided: set[str] = set()
        self._ngrams: set[str] = set()
        self._repeat_count = 0

    def extract_answer(self, chunk: Call) -> str | None:
        """The text of `chunk` that answers the question, or None if a write-up is needed."""
        section = extract_standalone_answer(chunk)
        if self._kind == "problem":
            return section
        if self._kind == "code" and section and find_code_blocks(section):
            return section
        if self._kind == "code" and len(chunk.messages) > 2 and not find_code_blocks(chunk.text):
            return None  # The code is only in the blocks that the worker ran.
        return chunk.text.strip("\r\n") if chunk.ending == "stop" else None

    async def plan_round(self, focus: Demand, tier: int, progress: Progress) -> Plan:
        review = self._review
        return Plan(
            action=_get_action("reopen") if review.solved else review.action or _get_action("go_on"),
            effort=compute_effort_tier(tier + ADJUSTMENTS.get(review.effort.lower(), 0)),
            focus=tuple(focus),
            question="" if review.solved else review.ask,
        )

    async def run_worker(self, brief: Brief, focus: Demand) -> Call:
        ctx, budget = self._ctx, get_tier_budget(brief.effort)
        self._verifier.begin_round(brief)
        guidance = select_guidance(focus, ctx.settings.loop)
        request = render_prompt(
            "cds/work",
            brief=brief,
            kind=self._kind,
            has_tools=ctx.has_tools,
            has_data_files=ctx.has_data_files,
            first=self._review.action == _get_action("start"),
            critique="" if self._review.solved else self._review.critique,
            budget=budget,
            guidance=[advice for name, advice in guidance.items() if name not in self._guided],
        )
        self._guided.update(name for name, advice in guidance.items() if advice["hint"] in request)
        self._review = Review(solved=False, action=_get_action("cut"))
        steering = ctx.steering(brief)
        self._conversation += [*steering, Message("user", request)] if request else steering
        should_think = budget.thinking and ctx.get_model("worker").capabilities.thinking_switch
        chunk = await ctx.work(
            self._conversation,
            grows=True,
            reasoning="high" if should_think else None,
            runs_any_python=self._kind == "problem",
            # A small model that knows the answer's form in advance writes a guessed answer into its program.
            answer_request=render_prompt("cds/answer_request", kind=self._kind) if ctx.has_data_files else "",
        )
        self._conversation += chunk.messages
        self._count_repeats(chunk, steered=bool(steering))
        return chunk

    async def assess_round(self, brief: Brief, chunk: Call, residual: Demand) -> tuple[Progress, Demand]:
        loop, targets = self._ctx.settings.loop, replies.select_checkable_targets(brief)
        answer = self.extract_answer(chunk)
        # The candidate is read from the text that the user will see, so that evidence is about that text.
        candidate = short_answer(chunk.text) if self._kind == "problem" and chunk.ending == "stop" else None
        if self._verifier.is_settled_by_program(brief, candidate):
            review, is_judged = Review(solved=True, left=dict.fromkeys(residual, 0)), False
        else:
            review, is_judged = await self._request_review(chunk, targets, residual, is_claimed=answer is not None)
        if candidate and not review.solved and self._defers_to_vote(targets):
            review, is_judged = Review(solved=True, uncertainty=review.uncertainty, left=review.left), False
        residual = {name: review.left.get(name, level) for name, level in residual.items()}
        if review.contradiction > loop.risk_spike:
            residual = select_top_dimensions({**review.left, **review.new, **residual}, loop.active_dimensions)

        progress = review.to_progress(targets).model_copy(update={"candidate": candidate})
        progress = await self._verifier.verify(brief, progress, answer or chunk.text, self._conversation, is_judged)
        if review.solved and not progress.solved:
            review = Review(solved=False, action=_get_action("dispute"), critique=progress.critique)
        self._review = review
        return progress, residual

    def is_looping(self) -> bool:
        return self._repeat_count >= self._ctx.settings.loop.repeats

    def _defers_to_vote(self, targets: tuple[Target, ...]) -> bool:
        """An evaluator that cannot critique rejects correct answers too, so independent attempts judge instead."""
        can_critique = self._ctx.get_model("evaluator").capabilities.critique
        return not can_critique and not targets and self._ctx.settings.verify != "off"

    async def _request_review(
        self, chunk: Call, targets: tuple[Target, ...], residual: Demand, *, is_claimed: bool
    ) -> tuple[Review, bool]:
        """Return the evaluator's review, and False if it is the fallback value."""
        active = [DIMENSIONS[name] for name in residual]
        can_critique = self._ctx.get_model("evaluator").capabilities.critique
        flags = {"can_critique": can_critique, "critique_first": can_critique and is_claimed}
        request = render_prompt(
            "cds/assess",
            active=active,
            inactive=[word for word in DIMENSIONS.values() if word not in active],
            targets=targets,
            truncated=chunk.ending == "length",
            **flags,
        )
        schema = replies.build_review_schema(active, replies.build_checks_schema(targets), **flags)
        fallback = Review(solved=is_claimed)
        messages = [*self._conversation, Message("user", request)]
        review, _ = await self._ctx.request_json("evaluator", messages, Review, schema, fallback=fallback)
        return review, review is not fallback

    def _count_repeats(self, chunk: Call, *, steered: bool) -> None:
        text = " ".join(chunk.text.casefold().split())
        ngrams = {text[index : index + NGRAM_LENGTH] for index in range(max(1, len(text) - NGRAM_LENGTH + 1))}
        is_repeat = len(ngrams - self._ngrams) < MIN_NOVELTY * len(ngrams)
        self._repeat_count = self._repeat_count + 1 if is_repeat and not steered else 0
        self._ngrams |= ngrams


def _get_action(name: str) -> str:
    return str(load_prompt_data("actions")[name])
