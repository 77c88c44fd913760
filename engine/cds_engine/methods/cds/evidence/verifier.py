"""Select the checks for an answer and apply their results to the run."""

import asyncio
from collections.abc import Sequence
from functools import partial

from cds_engine.core.messages import Message
from cds_engine.core.values import Brief, Check, Demand, Evidence, Outcome, Progress, Status, Target
from cds_engine.methods._helpers import has_new_user_input
from cds_engine.methods.cds.effort import MAX_TIER
from cds_engine.methods.cds.evidence import checks
from cds_engine.methods.cds.evidence.programs import assemble_program, is_output_of
from cds_engine.methods.cds.evidence.targets import check_targets
from cds_engine.methods.cds.evidence.vote import Vote
from cds_engine.runtime.context import Context
from cds_engine.tools import find_examples

CRITIC_DEMAND = 4
"""The minimum demand at which a critic reviews a proof or program."""
THOROUGH_TIER = 4
"""The minimum effort tier at which a computation on a data file is reviewed and repeated."""
DISPUTED_RISK = 0.7


class Verifier:
    """Turns each claim of "solved" into evidence, or into a dispute for the next round."""

    _evidence: Evidence

    def __init__(self, ctx: Context, kind: str, demand: Demand) -> None:
        self._ctx = ctx
        self._kind = kind
        self._always = ctx.settings.verify == "always"
        is_computational = "quantitative_reasoning" in demand or demand.get("knowledge_formal_science", 0) >= 3
        self._is_computable = self._always or is_computational or kind == "code"
        is_demanding = max(demand.values()) >= CRITIC_DEMAND and ctx.get_model("checker").capabilities.critique
        self._needs_critic = kind in ("code", "proof") and (self._always or is_demanding)
        self._steering: list[Message] = []
        self._objections: set[str] = set()
        """The texts of targets created by failed checks. They are excluded from `check_targets`."""
        self._cancelled_attempts: list[asyncio.Task[Check | None]] = []
        self._reset_evidence()

    def begin_round(self, brief: Brief) -> None:
        if has_new_user_input(brief):
            # Votes that were cast without the user's input must not outvote it.
            self._steering += self._ctx.steering(brief)
            self._cancel_attempt()
            self._reset_evidence()
            self._ctx.propose(None)
        self._vote.is_strict |= self._always or brief.effort == MAX_TIER
        if self._kind == "problem" and self._ctx.settings.verify != "off" and not self._trusts_computation(brief):
            self._vote.start_concurrent_attempt()

    async def aclose(self) -> None:
        self._cancel_attempt()
        await asyncio.gather(*self._cancelled_attempts, return_exceptions=True)

    async def verify(
        self, brief: Brief, progress: Progress, answer: str, conversation: Sequence[Message], is_judged: bool
    ) -> Progress:
        """Return `progress` updated with the evidence for `answer`. In a dispute, `critique` is the objection."""
        self._evidence, self._note = "judged" if is_judged and progress.solved else "unsettled", ""
        self._is_voted = False
        if self._ctx.settings.verify == "off":
            return progress
        targets = self._select_targets(brief, is_claimed=progress.solved)
        progress, objection = await check_targets(self._ctx, conversation, targets, progress)
        if not progress.solved:
            return progress
        if not objection and self.is_settled_by_program(brief, progress.candidate):
            self._evidence = "computed"
            return progress
        if not objection and progress.candidate:
            return await self._run_vote(progress.candidate, answer, progress)
        if not (objection := objection or await self._test_code(answer) or await self._run_critic(answer)):
            return progress
        self._evidence, self._note = "unsettled", objection
        return self._record_dispute(progress, objection, reopens=self._may_dispute)

    def is_settled_by_program(self, brief: Brief, candidate: str | None) -> bool:
        """Whether `candidate` is a routine computation on a data file, which leaves nothing to judge."""
        return bool(candidate and self._trusts_computation(brief) and self._is_computed(candidate))

    def find_voted_outcome(self, status: Status) -> Outcome | None:
        """The best-supported answer, unless the run solved the question without a vote."""
        return self._vote.best_outcome if self._vote.current and (self._is_voted or status != "solved") else None

    def label_outcome(self, outcome: Outcome) -> Outcome:
        evidence = self._evidence if outcome.status == "solved" else "unsettled"
        return outcome.model_copy(update={"evidence": evidence, "note": outcome.note or self._note})

    def _reset_evidence(self) -> None:
        self._vote = Vote(self._ctx, self._steering, is_computable=self._is_computable)
        self._is_voted = False
        self._dispute_count = 0
        self._evidence = "unsettled"
        self._note = ""

    def _trusts_computation(self, brief: Brief) -> bool:
        is_routine = (brief.effort or 0) < THOROUGH_TIER and not brief.targets
        return self._ctx.has_data_files and is_routine and self._ctx.settings.verify == "auto"

    def _is_computed(self, candidate: str) -> bool:
        turn = self._ctx.turn
        programs = (program for program in turn.programs.values() if program.round == self._ctx.round)
        return any(is_output_of(program, candidate, turn.question) for program in programs)

    def _cancel_attempt(self) -> None:
        if attempt := self._vote.pending_attempt:
            attempt.cancel()
            self._cancelled_attempts.append(attempt)

    async def _run_vote(self, candidate: str, text: str, progress: Progress) -> Progress:
        vote, is_computed = self._vote, self._is_computed(candidate)
        # A worker that cannot critique repeats its answer in a dispute, so further attempts decide instead.
        may_dispute = self._may_dispute and self._ctx.get_model("worker").capabilities.critique
        alternative = await vote.count_votes(candidate, text, is_computed=is_computed, may_dispute=may_dispute)
        evidence = None if alternative else vote.evidence
        self._evidence = evidence or ("unsettled" if vote.attempt_count else self._evidence)
        if is_computed and not evidence and not vote.alternatives:
            self._evidence = "computed"
        self._note, self._is_voted = vote.note, True
        if not vote.alternatives:
            return progress
        progress = progress.model_copy(update={"uncertainty": max(progress.uncertainty, vote.dissent)})
        if evidence:
            return progress.model_copy(update={"candidate": vote.ranking[0].short_answer})
        other = alternative or next(entry for entry in vote.ranking if entry is not vote.current)
        source = "A program" if other.program_count else "An independent attempt"
        objection = f"{source} gives {other.short_answer}, where the work gives {candidate}."
        return self._record_dispute(progress, objection, reopens=alternative is not None)

    async def _test_code(self, answer: str) -> str | None:
        """Run the program that `answer` shows against the task's examples. Returns the objection, if one fails."""
        source, is_unambiguous = assemble_program(answer)
        examples = find_examples(self._ctx.turn.question) if source and self._kind == "code" else []
        if not examples or not (required := await checks.select_required_examples(self._ctx, self._steering, examples)):
            return None
        check = await self._ctx.run_check("examples", partial(checks.check_examples, source, examples, required))
        if check and check.passed and is_unambiguous:
            self._evidence, self._note = "tested", check.summary
        return check.summary if check and check.passed is False else None

    async def _run_critic(self, answer: str) -> str | None:
        if not self._needs_critic:
            return None
        check = await self._ctx.run_check(
            "critic", partial(checks.request_criticism, self._ctx, self._steering, answer)
        )
        return check.summary if check and check.passed is False else None

    def _select_targets(self, brief: Brief, *, is_claimed: bool) -> list[Target]:
        """The targets to check by program: the user's at once, the evaluator's once an answer is claimed."""
        targets = (
            target for target in brief.targets if target.kind == "verify" and target.text not in self._objections
        )
        return [target for target in targets if target.pinned or (is_claimed and self._is_computable)]

    @property
    def _may_dispute(self) -> bool:
        has_round = self._ctx.round - self._ctx.turn.inherited_rounds < self._ctx.settings.max_rounds
        return has_round and self._dispute_count < self._ctx.settings.loop.extra_rounds

    def _record_dispute(self, progress: Progress, objection: str, *, reopens: bool) -> Progress:
        """Make `objection` a target and raise the risks. If `reopens`, the run takes another round."""
        self._dispute_count += reopens
        self._objections.add(objection)
        return progress.model_copy(
            update={
                "solved": not reopens,
                "uncertainty": max(progress.uncertainty, 0.5),
                "contradiction_risk": max(progress.contradiction_risk, DISPUTED_RISK),
                "verify": (*progress.verify, objection),
                "critique": objection,
            }
        )
