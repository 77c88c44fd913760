"""What a session loses when `cds ask` is killed with signal 9, and whether `cds resume` then finishes it.

    python -m benchmarks.crashes [--kills 50] [--seed 0] [--jobs 1]

A fake server streams a run of two rounds at 50 words a second. Each kill comes at a seeded moment after the first
request. The loss is the age, at the kill, of the oldest word that the server had sent and the file lacks.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from cds_engine import load_session
from tests.call_names import classify_http_call
from tests.fake_servers import Call, FakeServer, Reply
from tests.scripted import DEFAULTS, WORK, build_unsolved_review

CDS = str(Path(sys.executable).with_name("cds"))
ANSWER = WORK.partition("FINAL ANSWER: ")[2]
SECONDS_PER_WORD = 0.02
ROUNDS = [" ".join(f"{word}{n}" for n in range(80)) + f"\n{WORK}" for word in ("step", "check")]
REPLIES = [DEFAULTS["open"], ROUNDS[0], build_unsolved_review(), ROUNDS[1], DEFAULTS["review"]]
RUN_SECONDS = SECONDS_PER_WORD * len(" ".join(REPLIES).split())


class CrashResult(NamedTuple):
    seconds_lost: float
    finished_count: int
    """The number of calls that the session file records as finished."""
    repeated_count: int
    """The number of finished calls that were requested again."""
    unsaved_count: int
    """The number of calls that the server sent completely but the file does not record as finished."""
    is_answered: bool


def get_call_index(call: Call) -> int:
    """Return the index of `call` in the run. The worker's conversation grows by one chunk in each round."""
    chunk_count = sum(role == "assistant" for role, _ in call.messages)
    return {"open": 0, "work": 2 * chunk_count + 1, "review": 2 * chunk_count}[classify_http_call(call)]


def measure_crash(kill_delay: float) -> CrashResult:
    word_interval = SECONDS_PER_WORD

    def build_reply(call: Call) -> Reply:
        return Reply(REPLIES[get_call_index(call)], chunk_delay=word_interval)

    with tempfile.TemporaryDirectory() as home, FakeServer("openai", build_reply) as server:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CDS_")}
        # Without concurrent attempts, the saved calls and the requests have the same order.
        environment |= {"CDS_HOME": home, "CDS_VERIFY": "off"}
        ask = [CDS, "ask", "What is 6 * 7?", "--quiet", "--model", "openai/test", "--api-base", server.url]
        with subprocess.Popen(ask, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
            try:
                while not server.calls and process.poll() is None:
                    time.sleep(SECONDS_PER_WORD)
                time.sleep(kill_delay)
            finally:
                process.kill()
            kill_time = time.monotonic()
        [path] = Path(home).rglob("*.jsonl")
        saved = list(load_session(path).state.turns[-1].calls.values())
        finished_count = sum(call.ending == "stop" for call in saved)

        word_interval = 0
        with FakeServer(
            "openai", build_reply
        ) as resume_server:  # A second server, so that a request in flight is not counted twice.
            resume = [CDS, "resume", "last", "--json", "--model", "openai/test", "--api-base", resume_server.url]
            resumed = subprocess.run(resume, env=environment, stdin=subprocess.DEVNULL, capture_output=True)

    sent = list(zip(server.calls, saved, REPLIES, strict=False))
    return CrashResult(
        seconds_lost=max(
            [0.0, *(kill_time - at for call, saved_part, _ in sent for at in list_unsaved_times(call, saved_part.text))]
        ),
        finished_count=finished_count,
        repeated_count=sum(get_call_index(call) < finished_count for call in resume_server.calls),
        unsaved_count=sum(
            get_text_sent_by(call, kill_time) == full_text for call, _, full_text in sent[finished_count:]
        ),
        is_answered=resumed.returncode == 0 and json.loads(resumed.stdout)["answer"] == ANSWER,
    )


def get_text_sent_by(call: Call, timestamp: float) -> str:
    return "".join(text for at, text in call.sent if at <= timestamp)


def list_unsaved_times(call: Call, saved_part: str) -> list[float]:
    """Return the send time of each word that the session file lacks."""
    return [at for at, _ in call.sent if not saved_part.startswith(get_text_sent_by(call, at))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    generator = random.Random(options.seed)
    with ThreadPoolExecutor(options.jobs) as pool:
        crashes = list(pool.map(measure_crash, [generator.uniform(0, RUN_SECONDS) for _ in range(options.kills)]))
    lost = [result.seconds_lost for result in crashes]
    print(f"text lost: at most {max(lost):.2f} s, median {statistics.median(lost):.2f} s")
    print(f"resumed to the answer: {sum(result.is_answered for result in crashes)} of {len(crashes)}")
    print(
        f"finished calls repeated: {sum(c.repeated_count for c in crashes)} of {sum(c.finished_count for c in crashes)}"
    )
    print(f"calls killed between their last word and its saving: {sum(c.unsaved_count for c in crashes)}")


if __name__ == "__main__":
    main()
