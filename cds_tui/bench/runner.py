"""Run methods on questions concurrently, writing to an output directory that a later run can extend."""

import asyncio
import gc
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from cds_engine import Event, ModelPool, Session, Settings, Stop, events
from cds_tui.bench.attempt import answer_question, find_saved_session, grade_turn, open_session
from cds_tui.bench.question import Question
from cds_tui.bench.storage import GRADE_FILENAME, Grade, get_attempt_directory, read_grade, write_record

MAX_CONSECUTIVE_ERRORS = 5
"""This many consecutive errors of one method, with no attempt in progress, indicate a permanent failure."""
# Attempts that start together also end together, and the model then idles while all their replies are handled.
_START_INTERVAL = 0.005
# Reference cycles keep closed sessions alive, and about 1,000 would accumulate before an automatic collection.
_ATTEMPTS_BETWEEN_COLLECTIONS = 128


@dataclass(frozen=True)
class Benchmark:
    output_directory: Path
    questions: Sequence[Question]
    methods: Sequence[str]
    settings: Settings
    seed: int = 0
    repeats: int = 1
    concurrency: int = 1
    max_cost: float | None = None
    """The limit on the total cost of all attempts, including earlier runs."""


@dataclass
class Score:
    correct: int = 0
    total: int = 0
    """The number of graded attempts, excluding errors."""
    errors: int = 0


@dataclass(frozen=True)
class _Job:
    method: str
    question: Question
    repeat: int
    directory: Path


def sample_questions(questions: Sequence[Question], seed: int, limit: int | None) -> list[Question]:
    """Return `limit` questions, ordered only by `seed` and id, so a smaller sample is a prefix of a larger one."""
    return sorted(questions, key=lambda q: hashlib.sha256(f"{seed} {q.id!a}".encode()).digest())[:limit]


class BenchRun:
    def __init__(self, benchmark: Benchmark, models: ModelPool) -> None:
        """Load the grades and costs that the output directory already contains."""
        self.benchmark = benchmark
        self.scores = {method: Score() for method in benchmark.methods}
        self.planned_count = len(benchmark.questions) * len(benchmark.methods) * benchmark.repeats
        self.total_cost = 0.0
        self.loading_status = ""
        """The model's loading status before its first reply, such as download progress."""
        self._halt_reason = ""
        self._last_error = ""
        self._models = models
        self._active_sessions: set[Session] = set()
        self._consecutive_errors: Counter[str] = Counter()
        self._previously_failed_jobs: list[_Job] = []
        for job in self._iterate_jobs():
            self._load_job_state(job)

    @property
    def finished_count(self) -> int:
        return sum(score.total + score.errors for score in self.scores.values())

    @property
    def error_count(self) -> int:
        return sum(score.errors for score in self.scores.values())

    @property
    def error_message(self) -> str:
        """The reason that some attempts have no grade, or an empty string if all have one."""
        if self._halt_reason and self.finished_count < self.planned_count:
            return self._halt_reason
        if self.error_count:
            return f"{self.error_count} of {self.planned_count} failed; rerun to retry: {self._last_error}"
        return ""

    async def run(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        running: set[asyncio.Task[None]] = set()
        try:
            for job in self._iterate_pending_jobs():
                while running and (len(running) >= self.benchmark.concurrency or self._has_too_many_errors):
                    await _wait_for_any_task(running)
                if self._has_too_many_errors:
                    self._halt_run(f"Stopped after {MAX_CONSECUTIVE_ERRORS} consecutive errors: {self._last_error}")
                self._check_cost()
                if self._halt_reason:
                    break
                running.add(asyncio.create_task(self._run_attempt(job)))
                await asyncio.sleep(_START_INTERVAL)
            while running:
                await _wait_for_any_task(running)
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    def _iterate_jobs(self) -> Iterator[_Job]:
        # Methods vary fastest, so that an interrupted run still has pairs to compare.
        benchmark = self.benchmark
        for repeat, question, method in product(
            range(1, benchmark.repeats + 1), benchmark.questions, benchmark.methods
        ):
            yield _Job(
                method, question, repeat, get_attempt_directory(benchmark.output_directory, method, question, repeat)
            )

    def _iterate_pending_jobs(self) -> Iterator[_Job]:
        yield from (job for job in self._iterate_jobs() if read_grade(job.directory) is None)
        # Retries come last, so that questions that always fail cannot block the others.
        yield from self._previously_failed_jobs

    def _load_job_state(self, job: _Job) -> None:
        grade = read_grade(job.directory)
        if grade and grade.correct is not None:
            self._record_grade(job, grade)
            self.total_cost += grade.usage.cost or 0
            return
        if grade:
            self._previously_failed_jobs.append(job)
        if saved := find_saved_session(job.directory):
            self.total_cost += saved.state.turns[0].usage.cost or 0

    @property
    def _has_too_many_errors(self) -> bool:
        return any(error_count >= MAX_CONSECUTIVE_ERRORS for error_count in self._consecutive_errors.values())

    async def _run_attempt(self, job: _Job) -> None:
        if self._halt_reason:
            return
        benchmark = self.benchmark
        overrides = {"method": job.method, "seed": hash((benchmark.seed, job.repeat)) % 2**31, "mode": "free"}
        async with open_session(
            job.directory, benchmark.settings.model_copy(update=overrides), self._models
        ) as session:
            self._active_sessions.add(session)
            try:
                with session.listening(self._handle_event):
                    turn = await answer_question(session, job.question)
            finally:
                self._active_sessions.remove(session)
        grade = await grade_turn(turn, job.question, job.repeat)
        if grade.status == "stopped":
            return
        write_record(job.directory / GRADE_FILENAME, grade)
        self._record_grade(job, grade)
        if self.finished_count % _ATTEMPTS_BETWEEN_COLLECTIONS == 0:
            gc.collect()
        self._on_change()

    def _record_grade(self, job: _Job, grade: Grade) -> None:
        score = self.scores[job.method]
        if grade.correct is None:
            score.errors += 1
            self._consecutive_errors[job.method] += 1
            self._last_error = grade.note
        else:
            score.total += 1
            score.correct += grade.correct
            self._consecutive_errors[job.method] = 0

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, events.Billed):
            self.total_cost += event.usage.cost or 0
            if event.usage.cost is None and self.benchmark.max_cost:
                self._halt_run("Stopped, as --max-cost cannot be enforced: a model's price is unknown. Set its prices.")
            self._check_cost()
        elif isinstance(event, events.ModelLoading) or (self.loading_status and isinstance(event, events.CallStarted)):
            self.loading_status = event.text if isinstance(event, events.ModelLoading) else ""
            self._on_change()

    def _check_cost(self) -> None:
        max_cost = self.benchmark.max_cost
        if max_cost and self.total_cost >= max_cost:
            self._halt_run(f"Stopped at the limit of ${max_cost:g}. Run it again with a higher --max-cost to continue.")

    def _halt_run(self, reason: str) -> None:
        if not self._halt_reason:
            self._halt_reason = reason
            for session in self._active_sessions:
                session.send(Stop())


async def _wait_for_any_task(running: set[asyncio.Task[None]]) -> None:
    done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        running.remove(task)
        task.result()
