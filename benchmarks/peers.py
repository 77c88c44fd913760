"""cds beside llm and elia, in tmux against one fake server, as a Markdown table. Needs Linux, tmux and iproute2.

    python -m benchmarks.peers [--only ROW]...

The peers are installed once, in the user's cache directory. All then run in a network namespace that has only loopback.
Times are CPU seconds unless a row says "wall"; those count tmux's own delay too, and need an idle machine.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import clients
from benchmarks.clients import Client
from benchmarks.streaming import (
    BARE_APP,
    SIZE,
    RateLimiter,
    generate_chunks,
    get_cpu_seconds,
    get_peak_megabytes,
    measure_echo_seconds,
)
from tests.fake_servers import Call, FakeServer, Reply
from tests.screen.terminal import Terminal
from tests.scripted import Script

QUESTION = "What is 6 * 7?"
RUNS, SLOW_RUNS = 5, 3
TYPING_SECONDS = IDLE_SECONDS = 5
TOKENS, RATE, MARKER_INTERVAL = 20_000, 500, 100
CATCH_UP_TIMEOUT = 15
"""The seconds to wait for a lagging client after the stream ends."""
ONE_CALL = {"CDS_METHOD": "direct"}
"""The peers make one call for a question, and so does cds with this."""
COLUMNS = ("cds", "llm", "elia", "bare Textual")
INHERITED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TMPDIR", "PYTHONPATH")

Metrics = dict[str, float]
"""One client's metrics, by row title."""


class LowerBound(float):
    """A metric that was still increasing at the timeout."""


@dataclass(frozen=True)
class Harness:
    server: FakeServer
    cds: Client
    llm: Client
    elia: Client


def measure_command(command: Sequence[str], expected_text: str, *, piped: bool = False, **variables: str) -> float:
    """Return the CPU seconds of `command`, which must succeed and print `expected_text`."""
    script = f'set -o pipefail; TIMEFORMAT="spent %U %S"; time "$@" {"| cat" * piped}; echo "status $?"; read'
    with Terminal("bash", "-c", script, "-", *command, size=(SIZE[0], 200), **variables) as terminal:
        terminal.wait_for_text("\nstatus ")
        screen_text = terminal.get_text()
    time_match = re.search(r"spent (\S+) (\S+)\nstatus 0", screen_text)
    assert time_match and expected_text in screen_text, screen_text
    return float(time_match[1]) + float(time_match[2])


@contextmanager
def open_chat(client: Client, *flags: str, **variables: str) -> Iterator[Terminal]:
    # tmux would start a single-argument command through a shell.
    with Terminal("env", *client.chat_command, *flags, size=SIZE, **variables) as terminal:
        terminal.wait_for_text(client.ready_text)
        # elia drops keys that come just after its first paint, so these are pressed until they show.
        terminal.wait_until(lambda: "%%" in terminal.get_text() or terminal.press_keys("%%"))
        yield terminal


def send_input(harness: Harness, client: Client, terminal: Terminal) -> tuple[Call, float]:
    """Submit the typed input. Return the request and the wall seconds until it arrived."""
    count, start_time = len(harness.server.calls), time.monotonic()
    terminal.press_keys(client.send_key)
    harness.server.get_arrival_signal(count + 1).wait()
    return harness.server.calls[count], time.monotonic() - start_time


def measure_help(harness: Harness, client: Client) -> Metrics:
    return {"`--help`": measure_command([client.chat_command[0], "--help"], "Usage:")}


def measure_launch(harness: Harness, client: Client) -> Metrics:
    start_time = time.monotonic()
    with open_chat(client) as terminal:
        wall = time.monotonic() - start_time
        return {"Launch until a typed key echoes": get_cpu_seconds(terminal), "The same, wall": wall}


def measure_question(harness: Harness, client: Client) -> Metrics:
    ask = partial(measure_command, [*client.ask_command, QUESTION], "42")
    return {
        "One question in one call, start to exit, into a pipe": ask(piped=True, **ONE_CALL),
        "The same, on a terminal, where only cds renders it": ask(**ONE_CALL),
        "One question into a pipe, cds by its default method": ask(piped=True),
    }


def measure_first_enter(harness: Harness, client: Client) -> Metrics:
    with open_chat(client, *client.hosted_flags) as terminal:
        echoes, deadline = [], time.monotonic() + TYPING_SECONDS
        while time.monotonic() < deadline:
            echoes.append(measure_echo_seconds(terminal, f"#{len(echoes)}"))
            time.sleep(0.2)
        return {
            f"First Enter to the request, hosted, after {TYPING_SECONDS} s of typing, wall": (
                send_input(harness, client, terminal)[1]
            ),
            "Slowest key of that typing, wall": max(echoes),
        }


def measure_stream(harness: Harness, client: Client, kind: str) -> Metrics:
    text = [*generate_chunks(kind, 0, TOKENS), "\n```" * (kind == "code") + "\n\nFINIS"]
    harness.server.script = Reply(text, gates=dict.fromkeys(range(len(text)), RateLimiter(RATE)))
    marker_indexes = {chunk.strip(): index for index, chunk in enumerate(text) if re.fullmatch(r"m\d+\. ", chunk)}
    with open_chat(client, **ONE_CALL) as terminal:
        measure_echo_seconds(terminal, "Go on at length.")
        call, _ = send_input(harness, client, terminal)
        before, deadline = get_cpu_seconds(terminal), time.monotonic() + TOKENS / RATE + CATCH_UP_TIMEOUT
        reached, lags, echoes, pressed = 0, [0.0], [], None
        while "FINIS" not in (screen_text := terminal.get_text()) and (now := time.monotonic()) < deadline:
            reached = max([reached, *(marker_indexes.get(mark, 0) for mark in re.findall(r"m\d+\.", screen_text))])
            # The oldest marker that was sent and is not yet displayed.
            lags += [now - sent for sent, _ in call.sent[reached + MARKER_INTERVAL :][:1]]
            if pressed and f"#{len(echoes)}" in screen_text:
                echoes, pressed = [*echoes, now - pressed], None
            elif not pressed and client is not harness.llm and len(call.sent) > 2 * RATE * (len(echoes) + 1):
                pressed = time.monotonic()
                terminal.press_keys(f"#{len(echoes)}")
                continue
            time.sleep(0.01 if pressed else 0.1)
        metric = float if "FINIS" in screen_text else LowerBound
        metrics = {
            f"{TOKENS:,} tokens of {kind} at {RATE} a second": metric(get_cpu_seconds(terminal) - before),
            f"Furthest behind in the {kind}, wall": metric(max(*lags, time.monotonic() - call.sent[-1][0])),
            f"Peak memory in the {kind}, MB": metric(get_peak_megabytes(terminal)),
        }
        if echoes:
            metrics[f"Median key echo in the {kind}, wall"] = statistics.median(echoes)
            metrics[f"Slowest key echo in the {kind}, wall"] = max(echoes)
        return metrics


def measure_idle(harness: Harness, client: Client) -> Metrics:
    with open_chat(client, **ONE_CALL) as terminal:
        measure_echo_seconds(terminal, QUESTION)
        send_input(harness, client, terminal)
        terminal.wait_for_text("sevens")
        time.sleep(2)
        before = get_cpu_seconds(terminal)
        time.sleep(IDLE_SECONDS)
        return {"Idle after an answer, % of a core": 100 * (get_cpu_seconds(terminal) - before) / IDLE_SECONDS}


@dataclass(frozen=True)
class Row:
    measure: Callable[[Harness, Client], Metrics]
    names: Sequence[str]
    runs: int = 1


ROWS = {
    "help": Row(measure_help, COLUMNS[:3], RUNS),
    "launch": Row(measure_launch, COLUMNS, RUNS),
    "question": Row(measure_question, COLUMNS[:2], RUNS),
    "enter": Row(measure_first_enter, COLUMNS[:3], SLOW_RUNS),
    "prose": Row(partial(measure_stream, kind="prose"), COLUMNS[:3]),
    "code": Row(partial(measure_stream, kind="code"), COLUMNS[:2]),  # elia would only fall behind again, for a minute.
    "idle": Row(measure_idle, COLUMNS[:3]),
}


def measure_row(harness: Harness, row: Row) -> dict[str, dict[str, float]]:
    """Return medians by title and client. Runs are interleaved, so that system load affects each client equally."""
    bare = replace(harness.cds, name=COLUMNS[3], chat_command=[sys.executable, "-c", BARE_APP])
    samples: dict[str, dict[str, list[float]]] = {}
    for _ in range(row.runs):
        for client in (
            candidate for candidate in (harness.cds, harness.llm, harness.elia, bare) if candidate.name in row.names
        ):
            harness.server.script = Script()
            for title, metric in row.measure(harness, client).items():
                samples.setdefault(title, {}).setdefault(client.name, []).append(metric)
    return {title: {name: statistics.median(runs) for name, runs in samples[title].items()} for title in samples}


def format_cell(metric: float | None, cds_metric: float | None = None) -> str:
    if metric is None:
        return ""
    is_lower_bound = isinstance(metric, LowerBound)
    ratio = f" ({'under ' * is_lower_bound}{cds_metric / metric:.2f})" if cds_metric is not None and metric else ""
    return f"{'over ' * is_lower_bound}{metric:.{0 if metric >= 100 else 2}f}{ratio}"


def compare_clients(names: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as home, FakeServer(script=Script()) as server:
        harness = Harness(server, *clients.configure_clients(server.url, Path(home)))
        inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        os.environ.clear()
        os.environ.update(inherited | clients.build_environment(Path(home)))
        # Whatever a client makes on its first start, such as a database, is not counted.
        measure_launch(harness, harness.elia)
        for client in (harness.cds, harness.llm):
            measure_command([*client.ask_command, QUESTION], "42")
        print(f"| Work | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
        for name in names:
            for title, metrics in measure_row(harness, ROWS[name]).items():
                others = (format_cell(metrics.get(column), metrics.get("cds")) for column in COLUMNS[1:])
                print(f"| {title} | {format_cell(metrics.get('cds'))} | {' | '.join(others)} |", flush=True)
        print("\nSeconds of CPU unless a row says otherwise. In brackets: the ratio of cds's value to that value.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=ROWS, metavar="ROW", help=f"one of {', '.join(ROWS)}")
    parser.add_argument("--left", metavar="NAMESPACE", help=argparse.SUPPRESS)
    options = parser.parse_args()
    namespace = str(Path("/proc/self/ns/net").readlink())
    if options.left:
        assert namespace != options.left, "this is still the machine's own network"
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        compare_clients(options.only or list(ROWS))
    else:
        clients.install_peers()
        clients.compile_cds()
        command = [sys.executable, "-m", "benchmarks.peers", *sys.argv[1:], "--left", namespace]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *command])


if __name__ == "__main__":
    main()
