"""How fast the screen starts, follows a stream and opens a long session, in tmux with a fake server. Needs Linux.

python -m benchmarks.streaming [--tokens 20000] [--rate 500] [--repl] [start prose code rounds open paste]
"""

import argparse
import asyncio
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.clients import compile_cds
from tests import scripted
from tests.call_names import classify_http_call
from tests.fake_servers import FakeServer, Reply, Signal
from tests.screen.driver import create_saved_session
from tests.screen.terminal import CDS, Terminal

SIZE = (140, 40)
STARTS = 7
ROUNDS = 12
TURNS = (200, 2000)
KINDS = ("prose", "code", "rounds")
PASTE_BYTES = 100_000_000
IDLE_SECONDS = 5
PROSE = "Since **each** term $x^2$ of the sum is at most `limit`, the bound holds for every case that we try here. "
CODE = "def step(values, limit):\n    total = sum(v * 2 for v in values if v < limit)  # small ones\n    return total\n"
BARE_APP = """
from textual.app import App
from textual.widgets import TextArea
class Bare(App):
    def compose(self):
        yield TextArea(placeholder="a question")
Bare().run()
"""


class RateLimiter(Signal):
    """A gate that releases chunks at `rate` per second, without accumulating delay."""

    def __init__(self, rate):
        self._interval, self._next_time = 1 / rate, None

    async def wait_without_timeout(self):
        self._next_time = (self._next_time or time.monotonic()) + self._interval
        await asyncio.sleep(self._next_time - time.monotonic())


def get_cpu_seconds(terminal):
    return get_process_cpu_seconds(terminal.get_variable("pane_pid"))


def get_process_cpu_seconds(pid):
    fields = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def get_peak_megabytes(terminal):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path("/proc", terminal.get_variable("pane_pid"), "status").read_text())[1])
        / 1024
    )


def measure_echo_seconds(terminal, text):
    start_time = time.monotonic()
    terminal.press_keys(text)
    terminal.wait_for_text(text)
    return time.monotonic() - start_time


def measure_startup():
    def measure_launch(*command, **variables):
        start_time = time.monotonic()
        with Terminal(*command, size=SIZE, **variables) as terminal:
            pid = terminal.get_variable("pane_pid")
            terminal.wait_for_text("question")
            measure_echo_seconds(terminal, "#")
            return get_process_cpu_seconds(pid), time.monotonic() - start_time

    with FakeServer() as server:
        model = {"CDS_MODEL": "openai/test", "CDS_API_BASE": server.url}
        runs = [
            (*measure_launch(*CDS, **model), *measure_launch(sys.executable, "-c", BARE_APP)) for _ in range(STARTS)
        ]
    cds_cpu, cds_wall, bare, bare_wall = map(statistics.median, zip(*runs, strict=True))
    print(
        f"start   a key echoes after {cds_cpu:.2f} s of CPU, "
        f"{cds_cpu / bare:.2f} times a bare Textual app's {bare:.2f} s; "
        f"wall {cds_wall:.2f} s against {bare_wall:.2f} s"
    )


def generate_chunks(kind, first, count):
    """Words, with a marker such as `m1200.` after every hundredth that shows how far the screen has come."""
    words = re.findall(r"\S+\s*", CODE if kind == "code" else PROSE * 3 + "\n\n")
    body = [
        words[index % len(words)] if index % 100 else f"m{index}. " for index in range(first + 1, first + count + 1)
    ]
    return ["```python\n", *body] if kind == "code" else body


def measure_stream(kind, tokens, rate, in_repl=False):
    rounds = ROUNDS if kind == "rounds" else 1
    done = 0

    def build_reply(call):
        nonlocal done
        part = classify_http_call(call)
        if part not in ("work", "untemplated"):
            more = scripted.build_unsolved_review(action=f"Try approach {done}.")
            return more if part == "review" and done < rounds else scripted.Script().take_reply(part)
        text = generate_chunks(kind, done * (tokens // rounds), tokens // rounds)
        done += 1
        # The last answer must equal the scripted program's output, or the run takes an extra round.
        ending = [f"\nFINAL ANSWER: {42 if done == rounds else done}"] if kind == "rounds" else []
        return Reply(text + ending, gates=dict.fromkeys(range(len(text)), RateLimiter(rate)))

    def get_marker_times():
        return {text.strip(): at for call in server.calls for at, text in list(call.sent) if text[0] == "m"}

    with FakeServer(script=build_reply) as server:
        flags = ("--model", "openai/test", "--api-base", server.url, "--method", "cds" if rounds > 1 else "direct")
        with Terminal(*CDS, *["repl"] * in_repl, *flags, size=SIZE) as terminal:
            terminal.wait_for_text("or / for commands")
            measure_echo_seconds(terminal, "Go on at length.")
            time.sleep(2)
            terminal.press_keys("Enter")
            server.get_arrival_signal().wait()
            before, lags, echoes = get_cpu_seconds(terminal), [], []
            while not re.search(
                "solved in|answered|at the limit|looping|capped|failed", screen_text := terminal.get_text()
            ):
                now, seen = time.monotonic(), max(map(int, re.findall(r"m(\d+)\.", screen_text)), default=0)
                if seen and (due := get_marker_times().get(f"m{seen + 100}.", now)):
                    lags.append(max(0, now - due))
                if len(lags) > 10 * len(echoes):
                    echoes.append(measure_echo_seconds(terminal, f"#{len(echoes)}"))
                time.sleep(0.1)
            assert "failed" not in screen_text, screen_text
            final_lag, cpu_time = time.monotonic() - server.calls[-1].sent[-1][0], get_cpu_seconds(terminal) - before
            time.sleep(1)
            before = get_cpu_seconds(terminal)
            time.sleep(IDLE_SECONDS)
            idle = (get_cpu_seconds(terminal) - before) / IDLE_SECONDS
            print(
                f"{kind:<7} {cpu_time:.1f} s of CPU; at worst {max(lags):.2f} s behind, {final_lag:.2f} s at the end; "
                f"keys echo in {statistics.median(echoes):.2f} s, at worst {max(echoes):.2f} s; "
                f"{get_peak_megabytes(terminal):.0f} MB; then {idle:.1%} of a core"
            )


@contextmanager
def open_terminal(in_repl=False):
    with FakeServer() as server:
        flags = ("--model", "openai/test", "--api-base", server.url)
        with Terminal(*CDS, *["repl"] * in_repl, *flags, size=SIZE) as terminal:
            terminal.wait_for_text("or / for commands")
            time.sleep(2)
            yield terminal


def measure_action(terminal, action, expected_text):
    before, start_time = get_cpu_seconds(terminal), time.monotonic()
    action()
    terminal.wait_for_text(expected_text)
    return f"{get_cpu_seconds(terminal) - before:.2f} s of CPU ({time.monotonic() - start_time:.2f} s wall)"


def measure_long_sessions():
    for turns in TURNS:
        model = scripted.ScriptedModel(work=[PROSE * 10 + "\nFINAL ANSWER: " + PROSE * 2] * turns)
        path = asyncio.run(
            create_saved_session(*(f"Question {number}?" for number in range(1, turns + 1)), model=model)
        )
        for command in ("open", "replay"):
            with open_terminal() as terminal:
                terminal.press_keys(f"/{command} {path.stem}")
                terminal.wait_for_text(path.stem)
                # A replay starts at the first question, and the End key takes it to the last.
                first = f"Question {turns}?" if command == "open" else "Replay playing"
                costs = [measure_action(terminal, partial(terminal.press_keys, "Enter"), first)]
                if command == "replay":
                    costs.append(measure_action(terminal, partial(terminal.press_keys, "End"), f"Question {turns}?"))
                print(f"{command:<7} {turns} turns: {', then to its end '.join(costs)}")


def measure_paste(in_repl):
    with tempfile.NamedTemporaryFile("w") as file, open_terminal(in_repl) as terminal:
        file.write(PROSE * (PASTE_BYTES // len(PROSE)))
        file.flush()
        terminal.run_tmux("load-buffer", file.name)
        cost = measure_action(terminal, partial(terminal.run_tmux, "paste-buffer", "-p"), "a question takes up to")
        print(f"paste   {PASTE_BYTES // 10**6} MB is refused after {cost}; {get_peak_megabytes(terminal):.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--tokens", type=int, default=20_000)
    parser.add_argument("--rate", type=float, default=500, help="tokens a second")
    parser.add_argument("--repl", action="store_true", help="stream and paste to the REPL instead")
    options = parser.parse_args()
    streams = {kind: partial(measure_stream, kind, options.tokens, options.rate, options.repl) for kind in KINDS}
    parts = {
        "start": measure_startup,
        **streams,
        "open": measure_long_sessions,
        "paste": partial(measure_paste, options.repl),
    }
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part called {unknown.pop()}")
    compile_cds()
    with tempfile.TemporaryDirectory() as home:
        os.environ["CDS_HOME"] = home
        for part in options.parts or ((*KINDS, "paste") if options.repl else parts):
            parts[part]()


if __name__ == "__main__":
    main()
