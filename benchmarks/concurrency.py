"""How close `cds bench run` comes to the ideal time when the model is slow, and whether its memory stays flat.

    python -m benchmarks.concurrency [--questions 1000] [--concurrency 64] [--seconds 2] [--method direct]

A fake server answers every call after a fixed delay, and the real command runs in a process of its own, start-up
included. It runs on a quarter of the questions first, so that the two peaks of memory can be compared.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.fake_servers import FakeServer, Reply
from tests.scripted import build_direct_script

MAX_TIME_RATIO = 1.3
MAX_MEMORY_RATIO = 1.1


class Measurement(NamedTuple):
    seconds: float
    ideal: float
    cpu_seconds: float
    megabytes: float


def measure_run(question_count: int, concurrency: int, seconds: float, method: str) -> Measurement:
    with (
        tempfile.TemporaryDirectory() as directory,
        FakeServer("openai", lambda call: Reply(build_direct_script()(call), initial_delay=seconds)) as server,
    ):
        file = Path(directory, "questions.jsonl")
        rows = ({"id": number, "question": "What is 6 times 7?", "answer": 42} for number in range(question_count))
        file.write_text("\n".join(map(json.dumps, rows)))
        command = [sys.executable, "-c", "from cds_tui.cli import main; main()", "bench", "run", str(file), "--json"]
        command += ["--model", "openai/test", "--api-base", server.url, "--method", method]
        command += ["--out", f"{directory}/out", "--concurrency", str(concurrency)]
        started = time.perf_counter()
        with subprocess.Popen(command, env=os.environ | {"CDS_HOME": directory}, stdout=subprocess.PIPE) as child:
            _, _, resource_usage = os.wait4(child.pid, 0)
            elapsed = time.perf_counter() - started
            scores = json.loads(child.communicate()[0])
    if scores[method]["correct"] != question_count:
        sys.exit(f"Not every question was answered: {scores}")
    ideal = math.ceil(question_count / concurrency) * seconds * len(server.calls) / question_count
    megabytes = resource_usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measurement(elapsed, ideal, resource_usage.ru_utime + resource_usage.ru_stime, megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--questions", type=int, default=1000)
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--method", default="direct", choices=["direct", "cds"])
    options = parser.parse_args()
    small_run, full_run = (
        measure_run(question_count, options.concurrency, options.seconds, options.method)
        for question_count in (options.questions // 4, options.questions)
    )
    time_ratio, memory_ratio = full_run.seconds / full_run.ideal, full_run.megabytes / small_run.megabytes
    print(
        f"time    {full_run.seconds:.1f} s against an ideal {full_run.ideal:.0f} s: "
        f"{time_ratio:.2f}x (at most {MAX_TIME_RATIO}x)"
    )
    print(
        f"memory  {full_run.megabytes:.0f} MB against {small_run.megabytes:.0f} MB: "
        f"{memory_ratio:.2f}x (at most {MAX_MEMORY_RATIO}x)"
    )
    print(f"CPU     {full_run.cpu_seconds:.1f} s, at a load of {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    sys.exit(time_ratio > MAX_TIME_RATIO or memory_ratio > MAX_MEMORY_RATIO)


if __name__ == "__main__":
    main()
