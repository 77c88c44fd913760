"""Self-consistency: independent solutions vote, until the leader is clear (Adaptive-Consistency's rule)."""

from math import comb

from pydantic import Field, NonNegativeFloat, PositiveInt

from cds_engine.answers import same_answer, short_answer, split_words
from cds_engine.core.record import Options
from cds_engine.core.state import Call
from cds_engine.core.values import Outcome, Plan, Status
from cds_engine.methods._equivalence import are_equivalent
from cds_engine.methods._helpers import build_steering_messages, build_worker_prefix, gather_calls, has_new_user_input
from cds_engine.runtime.budget import BudgetExceededError
from cds_engine.runtime.context import Context
from cds_engine.runtime.final_answer import outcome_of, write_up

MAX_VOTE_WORDS = 12
"""A longer answer is treated as prose and gets no vote, because samples never match on it."""
MAX_DISPLAYED_ANSWERS = 4


class SamplingOptions(Options):
    max_samples: PositiveInt = 40
    confidence: float = Field(0.95, gt=0.5, le=1)
    temperature: NonNegativeFloat = 0.7


OPTIONS = SamplingOptions


async def run(ctx: Context) -> Outcome:
    options = ctx.get_options(SamplingOptions)
    messages = [*build_worker_prefix(ctx), *ctx.task()]
    tally = VoteTally(options, ctx.turn.question)
    try:
        while await ctx.next_round(done=tally.is_finished):
            brief = await ctx.brief(Plan(action="Sample independent solutions and count their answers"))
            messages += build_steering_messages(ctx, brief)
            if has_new_user_input(brief) and tally.samples:
                ctx.add_note("The earlier votes were cast without your input, so the count starts again.")
                tally = VoteTally(options, ctx.turn.question)
            labels = (f"sample-{len(tally.samples) + n + 1}" for n in range(tally.next_batch_size))
            samples = await gather_calls(ctx.work(messages, label=n, temperature=options.temperature) for n in labels)
            await tally.count_votes(ctx, samples)
            ctx.record_signals(tally.signals, next(iter(tally.votes), None))
    except BudgetExceededError as error:
        if not tally.votes:
            raise
        return tally.build_outcome("budget", str(error))

    if not tally.samples:
        return await write_up(ctx, "max_rounds")
    if tally.lacks_short_answers:
        ctx.add_note("The replies have no short answers to compare, so one of them stands without a vote.")
    if tally.is_decided or tally.lacks_short_answers:
        return tally.build_outcome("solved")
    return tally.build_outcome("max_rounds", f"No answer had a clear lead after {len(tally.samples)} samples.")


def compute_lead_probability(leader: int, second: int) -> float:
    """Return the probability that the leader is the mode: P(p > 1/2) under Beta(leader + 1, second + 1)."""
    trials = leader + second + 1
    return sum(comb(trials, wins) for wins in range(leader + 1)) / (1 << trials)


class VoteTally:
    def __init__(self, options: SamplingOptions, question: str) -> None:
        self._options = options
        self._question = question
        self.samples: list[Call] = []
        self.votes: dict[str, list[Call]] = {}
        """Maps each answer to its samples, by descending vote count."""

    async def count_votes(self, ctx: Context, samples: list[Call]) -> None:
        for sample in samples:
            if sample.ending == "cut":
                continue
            self.samples.append(sample)
            answer = short_answer(sample.text) if sample.ending == "stop" else None
            if answer and len(split_words(answer)) <= MAX_VOTE_WORDS:
                await self._add_vote(ctx, answer, sample)
        self.votes = dict(sorted(self.votes.items(), key=lambda vote: -len(vote[1])))

    @property
    def is_decided(self) -> bool:
        return compute_lead_probability(*self._top_two_counts) >= self._options.confidence

    @property
    def lacks_short_answers(self) -> bool:
        """Whether most complete replies have no short answer, or no reply is complete."""
        voters = sum(map(len, self.votes.values()))
        return bool(self.samples) and 2 * voters < max(1, len(self._complete_samples))

    @property
    def is_finished(self) -> bool:
        return self.is_decided or self.lacks_short_answers or len(self.samples) >= self._options.max_samples

    @property
    def next_batch_size(self) -> int:
        """The minimum number of further samples that could decide the vote, so that a batch has no surplus."""
        leader, second = self._top_two_counts
        remaining_count = self._options.max_samples - len(self.samples)
        sufficient_counts = (
            n
            for n in range(1, remaining_count)
            if compute_lead_probability(leader + n, second) >= self._options.confidence
        )
        return next(sufficient_counts, remaining_count)

    @property
    def signals(self) -> dict[str, float | str]:
        leading = list(self.votes.items())[:MAX_DISPLAYED_ANSWERS]
        return {
            "samples": str(len(self.samples)),
            "votes": ", ".join(f"{answer} ({len(voters)})" for answer, voters in leading) or "none",
            "agreement": self._top_two_counts[0] / max(1, len(self.samples)),
            "confidence": compute_lead_probability(*self._top_two_counts),
        }

    def build_outcome(self, status: Status, note: str = "") -> Outcome:
        """Build the outcome from the first sample of the leading answer."""
        outcome = outcome_of(next(iter(self.votes.values()), self._complete_samples or self.samples)[0], status)
        return outcome.model_copy(update={"note": note or outcome.note})

    async def _add_vote(self, ctx: Context, answer: str, sample: Call) -> None:
        # Equality is not transitive: a bare 5 equals both x = 5 and y = 5.
        for voters in self.votes.values():
            if all(same_answer(answer, short_answer(voter.text) or "", self._question) for voter in voters):
                voters.append(sample)
                return
        # Only the two leaders decide the outcome, so only they are worth a call.
        for number, (leader, voters) in enumerate(sorted(self.votes.items(), key=lambda vote: -len(vote[1]))[:2], 1):
            if await are_equivalent(ctx, leader, answer, f"same-{sample.label}-{number}"):
                voters.append(sample)
                return
        self.votes[answer] = [sample]

    @property
    def _complete_samples(self) -> list[Call]:
        return [sample for sample in self.samples if sample.ending == "stop"]

    @property
    def _top_two_counts(self) -> tuple[int, int]:
        leader, second, *_ = *map(len, self.votes.values()), 0, 0
        return leader, second
