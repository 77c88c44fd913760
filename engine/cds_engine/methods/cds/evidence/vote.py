"""Count votes over the answers of the worker and of independent attempts."""

import asyncio
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial

from cds_engine.core.messages import Message
from cds_engine.core.values import Check, Evidence, Outcome
from cds_engine.methods._equivalence import are_equivalent
from cds_engine.methods.cds.evidence.attempts import attempt_program, attempt_solution
from cds_engine.runtime.context import Context

REQUIRED_LEAD = 2


@dataclass(eq=False)
class Candidate:
    short_answer: str
    text: str = ""
    """The full answer text. Empty if only a program produced the answer."""
    solution_count: int = 0
    program_count: int = 0
    has_worker_vote: bool = False
    is_computed_by_worker: bool = False
    is_disclosed: bool = False
    """True once the worker's prompt included it, after which the worker's vote is not independent."""

    @property
    def vote_count(self) -> int:
        return self.solution_count + self.program_count + self.has_worker_vote

    @property
    def has_program_and_solution(self) -> bool:
        """Whether both kinds of attempt agree. Two attempts of one kind have correlated errors."""
        return 0 < self.program_count + (self.has_worker_vote and self.is_computed_by_worker) < self.vote_count


class Vote:
    """The vote state. It persists across rounds and is reset by user input."""

    def __init__(self, ctx: Context, steering: Sequence[Message], *, is_computable: bool) -> None:
        self.is_strict = False
        """Whether the lead must be one greater."""
        self.pending_attempt: asyncio.Task[Check | None] | None = None
        """An attempt that runs concurrently with the worker and is not counted yet."""
        self.attempt_count = 0
        self.current: Candidate | None = None
        """The worker's latest answer."""
        self._candidates: list[Candidate] = []
        self._ctx = ctx
        self._steering = tuple(steering)
        self._is_computable = is_computable

    def start_concurrent_attempt(self) -> None:
        if not self.pending_attempt and self._needs_attempt and self._ctx.get_model("checker").concurrent:
            # The copy stays in this round, which is part of the call's key, however long the attempt takes.
            self.pending_attempt = asyncio.create_task(self._make_attempt(copy(self._ctx)))

    async def count_votes(self, answer: str, text: str, *, is_computed: bool, may_dispute: bool) -> Candidate | None:
        """Make attempts until an answer has evidence or they run out. Returns an alternative to show the worker."""
        current = await self._find_candidate(answer, "trace")
        for candidate in self._candidates:
            candidate.has_worker_vote = candidate is current and not candidate.is_disclosed
        current.short_answer, current.text, self.current = answer, text, current
        current.is_computed_by_worker = is_computed
        self._propose_leader()
        while self._needs_attempt or (self.pending_attempt and not self.evidence):
            pending, self.pending_attempt = self.pending_attempt, None
            check = await (pending or self._make_attempt(self._ctx))
            if check and check.answer:
                candidate = await self._count_attempt(check.answer, check)
                if candidate is not current and not candidate.is_disclosed and may_dispute:
                    candidate.is_disclosed = True
                    return candidate
        return None

    @property
    def ranking(self) -> list[Candidate]:
        """The candidates by descending `vote_count`. `current` is first among ties."""
        return sorted(self._candidates, key=lambda entry: (entry.vote_count, entry is self.current), reverse=True)

    @property
    def alternatives(self) -> list[Candidate]:
        return [candidate for candidate in self.ranking[1:] if candidate.vote_count or candidate is self.current]

    @property
    def dissent(self) -> float:
        """The fraction of votes for candidates other than the leader."""
        return round(1 - self.ranking[0].vote_count / max(1, sum(entry.vote_count for entry in self._candidates)), 2)

    @property
    def evidence(self) -> Evidence | None:
        if not self._candidates:
            return None
        leader, *others = self.ranking
        lead = leader.vote_count - (others[0].vote_count if others else 0) - self.is_strict
        if leader.has_program_and_solution and lead >= REQUIRED_LEAD - 1 and self.dissent < 0.5:
            return "checked"
        return "agreed" if lead >= REQUIRED_LEAD else None

    @property
    def note(self) -> str:
        if self.alternatives:
            counts = (f"{entry.short_answer} ({entry.vote_count})" for entry in [self.ranking[0], *self.alternatives])
            return f"The votes were {', '.join(counts)}."
        return "Too few independent attempts gave an answer." if self.attempt_count and not self.evidence else ""

    @property
    def best_outcome(self) -> Outcome:
        leader = self.ranking[0]
        return Outcome(
            answer=leader.text or leader.short_answer,
            short_answer=leader.short_answer,
            rivals=tuple(candidate.short_answer for candidate in self.alternatives),
        )

    @property
    def _needs_attempt(self) -> bool:
        return not self.evidence and self.attempt_count < self._ctx.settings.loop.extra_attempts

    async def _make_attempt(self, ctx: Context) -> Check | None:
        self.attempt_count += 1
        # The kind of attempt is in the log if it started before the worker's answer was known.
        needs_program = not (self.current and self.current.is_computed_by_worker) or ctx.get_call_text(
            "checker", "program-1"
        )
        by_program = ctx.has_data_files or bool(self._is_computable and self.attempt_count == 1 and needs_program)
        label = f"{'program' if by_program else 'attempt'}-{self.attempt_count}"
        attempt = attempt_program if by_program else attempt_solution
        return await ctx.run_check(label, partial(attempt, ctx, label, self._steering))

    async def _count_attempt(self, answer: str, check: Check) -> Candidate:
        candidate = await self._find_candidate(answer, f"attempt-{self.attempt_count}")
        candidate.program_count += bool(check.program)
        candidate.solution_count += not check.program
        if not candidate.text:
            candidate.short_answer, candidate.text = answer, check.text
        self._propose_leader()
        return candidate

    async def _find_candidate(self, answer: str, label: str) -> Candidate:
        """The candidate that is equivalent to `answer`, added if there is none."""
        for number, candidate in enumerate(self._candidates, 1):
            if await are_equivalent(self._ctx, candidate.short_answer, answer, f"same-{label}-{number}"):
                return candidate
        self._candidates.append(Candidate(answer))
        return self._candidates[-1]

    def _propose_leader(self) -> None:
        """Record `best_outcome`, because a limit can end the run at any call."""
        self._ctx.propose(self.best_outcome)
