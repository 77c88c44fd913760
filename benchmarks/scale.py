"""What cds costs on small and large inputs, against a fake server, as Markdown tables. Needs Linux.

    python -m benchmarks.scale [--only PART]...

Times are CPU seconds. A command's are the median of three runs, from its start to its exit.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from benchmarks.clients import compile_cds
from benchmarks.streaming import PROSE
from cds_engine import ModelSpec, Session, Settings, sessions_folder
from tests.cli.oversized_inputs import OVERSIZED_INPUTS
from tests.fake_servers import FakeServer, Reply
from tests.scripted import Script, ScriptedModel, build_unsolved_review, create_scripted_session

RUNS, CALL_RUNS = 3, 15
QUESTION = "What is 6 * 7?"
ENDING = "FINAL ANSWER: 42. " + PROSE * 2
WORK = f"{PROSE * 10}\n{ENDING}"
ROUNDS, QUESTIONS = 12, 200
LARGE_INPUT, LARGE_REPLY = 3_900_000, 1_900_000
CDS = "from cds_tui.cli import main; main()"
SOLVE = """import os, sys, cds_engine
cds_engine.solve(sys.stdin.read(), model=os.environ["CDS_MODEL"], api_base=os.environ["CDS_API_BASE"])"""
# A child's ru_maxrss starts at its parent's size, so VmHWM is read instead.
REPORT_MEMORY = """import atexit, os
atexit.register(lambda: os.write(2, b"\\n" + open("/proc/self/status", "rb").read()))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure_command(
    *arguments: str, program: str = CDS, stdin: str | Path = os.devnull, expected_error: str = ""
) -> Cost:
    """Return the median cost of a command that must succeed, or fail with `expected_error` if that is set."""
    runs = []
    for _ in range(RUNS):
        before = os.times()
        with Path(stdin).open("rb") as piped:
            command = [sys.executable, "-c", REPORT_MEMORY + program, *arguments]
            process = subprocess.run(command, stdin=piped, capture_output=True, text=True)
        after = os.times()
        stderr, _, status = process.stderr.rpartition("VmHWM:")
        assert (process.returncode, expected_error in stderr + process.stdout) == (1 if expected_error else 0, True), (
            stderr[-3000:]
        )
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        runs.append(Cost(seconds, int(status.split()[0]) / 1024))
    return Cost(*map(statistics.median, zip(*runs, strict=True)))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.2f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def print_heading(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_cost_row(title: str, measured: Cost) -> None:
    print_row(title, measured.seconds, round(measured.megabytes))


def print_growth_row(title: str, small: Cost, large: Cost) -> None:
    print_row(title, small.seconds, large.seconds, f"{large.seconds / small.seconds:.1f}")


def build_round_replies(count: int) -> dict[str, list[str]]:
    """Replies for a run of this many rounds, of which none repeats another."""
    reviews = [
        build_unsolved_review(answer=str(number), action=f"Try approach {number}.") for number in range(1, count)
    ]
    arguments = (" ".join(f"x{number}y{index}" for index in range(200)) for number in range(count))
    return {"work": [f"{text}\n{ENDING}" for text in arguments], "review": reviews}


def measure_calls(server: FakeServer) -> None:
    async def measure_call_milliseconds(session: Session, rounds: int = 1) -> float:
        # The fake server runs in its own thread, so its time is not counted.
        before = time.thread_time()
        result = await session.ask(QUESTION)
        assert (result.status, result.rounds) == ("solved", rounds), result
        return 1000 * (time.thread_time() - before) / result.usage.calls

    async def measure_medians(open_session) -> list[float]:
        medians = []
        for rounds in (1, ROUNDS):
            measured = []
            for _ in range(CALL_RUNS):
                async with open_session(build_round_replies(rounds)) as session:
                    measured.append(await measure_call_milliseconds(session, rounds))
            medians.append(statistics.median(measured))
        async with open_session({"work": [WORK] * QUESTIONS}) as session:
            return [
                *medians,
                statistics.median([await measure_call_milliseconds(session) for _ in range(QUESTIONS)][-CALL_RUNS:]),
            ]

    def open_http_session(replies: dict[str, list[str]]) -> Session:
        server.script = Script(**{part: [Reply([text]) for text in texts] for part, texts in replies.items()})
        return Session(Settings(model=ModelSpec(id="openai/test", api_base=server.url), verify="off"))

    print_heading(
        "Milliseconds a call, saving included", "1 round", f"{ROUNDS} rounds", f"Question {QUESTIONS} of a chat"
    )
    print_row(
        "The engine alone",
        *asyncio.run(measure_medians(lambda replies: create_scripted_session(ScriptedModel(**replies)))),
    )
    print_row("With HTTP to a compatible endpoint", *asyncio.run(measure_medians(open_http_session)))


def build_session_lines() -> list[str]:
    """A saved session of one question in two rounds."""

    async def save_session() -> Path:
        async with create_scripted_session(ScriptedModel(**build_round_replies(2))) as session:
            await session.ask(QUESTION)
        return session.path

    path = asyncio.run(save_session())
    lines = path.read_text().splitlines(keepends=True)
    path.unlink()
    return lines


def measure_turns(server: FakeServer) -> None:
    header, *turn = build_session_lines()
    paths = {count: Path(f"{count}.jsonl") for count in (200, 2000)}
    for count, path in paths.items():
        path.write_text("".join([header, *turn * count]))
    print_heading(
        "A session of", *(f"{n:,} turns ({path.stat().st_size / 1e6:.0f} MB)" for n, path in paths.items()), "Times"
    )
    formats = [f"export --format {name}" for name in ("markdown", "html", "json", "jsonl")]
    for command in ("resume", "replay", "fork", *formats):
        print_growth_row(f"`cds {command}`", *(measure_command(*command.split(), str(path)) for path in paths.values()))


def measure_sessions(server: FakeServer) -> None:
    content, counts = "".join(build_session_lines()), (2000, 20_000)
    commands = ("sessions", "sessions bound holds", "sessions nowhere", "export last")
    costs = []
    for count in counts:
        for number in range(count):
            (sessions_folder() / f"{number:012x}.jsonl").write_text(content)
        costs.append([measure_command(*command.split()) for command in commands])
    print_heading(f"Sessions of {len(content) / 1000:.0f} kB", *(f"{count:,}" for count in counts), "Times")
    for command, *pair in zip(commands, *costs, strict=True):
        print_growth_row(f"`cds {command}`", *pair)


def measure_inputs(server: FakeServer) -> None:
    long_work = [f"Step {number}. {PROSE}\n" for number in range(LARGE_REPLY // (len(PROSE) + 12))]
    cases = {
        "a short question": (QUESTION, [WORK]),
        f"{LARGE_INPUT / 1e6} MB piped in": (PROSE * (LARGE_INPUT // len(PROSE)), [WORK]),
        f"a reply of {LARGE_REPLY / 1e6} MB": (QUESTION, [*long_work, WORK]),
    }
    print_heading("One question by the default method", "Seconds", "Peak MB")
    for title, (question, work) in cases.items():
        Path("question").write_text(question)
        for name, arguments, program in (("cds ask", ["ask"], CDS), ("cds repl", ["repl"], CDS), ("solve", [], SOLVE)):
            server.script = Script(work=[Reply(work)] * RUNS)
            print_cost_row(f"`{name}`, {title}", measure_command(*arguments, program=program, stdin="question"))
            server.requests.clear()
            server.calls.clear()


def measure_rejections(server: FakeServer) -> None:
    print_heading("Refusing", "Seconds", "Peak MB")
    for title, prepare in OVERSIZED_INPUTS.items():
        case = prepare(server)
        print_cost_row(
            title[0].upper() + title[1:],
            measure_command(*case.arguments, stdin=case.stdin, expected_error=case.expected_error),
        )


PARTS = {
    part.__name__: part for part in (measure_calls, measure_turns, measure_sessions, measure_inputs, measure_rejections)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=PARTS, metavar="PART", help=f"one of {', '.join(PARTS)}")
    names = parser.parse_args().only or PARTS
    compile_cds()
    for name in names:
        with tempfile.TemporaryDirectory() as home, chdir(home), FakeServer(script=Script()) as server:
            os.environ.update(CDS_HOME=home, CDS_MODEL="openai/test", CDS_API_BASE=server.url, CDS_RETRY_DELAY="0")
            PARTS[name](server)


if __name__ == "__main__":
    main()
