"""The capacity and overhead of `cds serve` with default settings, against a fake model server on loopback.

    python -m benchmarks.serving [--runs 200] [--calls 300]

Run it from a checkout, as the fake server is in tests/. CPU time is the server process's own, less that of a server
that starts, warms up and stops. It is more reliable than wall time on a busy machine.
"""

import argparse
import asyncio
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import httpx

from cds_engine import load_session
from tests.call_names import classify_http_call
from tests.fake_servers import Call, FakeServer, Reply, Signal
from tests.scripted import DEFAULTS, build_direct_script
from tests.server.harness import build_request_body, build_user_message, join_deltas, parse_events, start_server_process

LOW_OPEN_FILE_LIMIT = 256
"""The soft limit that macOS gives a shell. The server starts under it and must raise it."""
WARM_UP_CALLS = 5
TIMEOUT = 120
ANSWER_TEMPLATE = "42, since ticket {} asks for 6 * 7."
"""Unique to each run. Its short answer equals the scripted program's output, so no comparison call is made."""


def limit_open_files(soft: int) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft if hard < 0 else min(soft, hard), hard))


def measure_server_cpu(upstream: FakeServer, load: Callable[[str], None]) -> float:
    """Return the CPU seconds of a server process that starts, handles `load` and exits."""
    before = os.times()
    options = ("--model", "openai/test", "--api-base", upstream.url)
    with start_server_process(*options, preexec_fn=partial(limit_open_files, LOW_OPEN_FILE_LIMIT)) as (_, url):
        with httpx.Client(trust_env=False, timeout=TIMEOUT) as http:
            for _ in range(WARM_UP_CALLS):
                time_call(http, url)
        load(url)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def time_call(http: httpx.Client, url: str) -> float:
    start = time.perf_counter()
    response = http.post(f"{url}/chat/completions", json=build_request_body(model="direct", stream=True))
    seconds = time.perf_counter() - start
    assert "42" in join_deltas(parse_events(response), "content"), response.text
    return seconds


def measure_overhead(calls: int) -> float:
    """Send sequential calls, alternately direct and through the server. Return the idle server's CPU seconds."""
    direct_times, proxied_times = [], []

    def send_calls(url: str) -> None:
        with httpx.Client(trust_env=False, timeout=TIMEOUT) as http:
            for _ in range(calls):
                direct_times.append(time_call(http, upstream.url))
                proxied_times.append(time_call(http, url))

    with FakeServer(script=DEFAULTS["work"]) as upstream:
        idle = measure_server_cpu(upstream, lambda url: None)
        cpu = measure_server_cpu(upstream, send_calls) - idle
    added = [1000 * (proxied - direct) for proxied, direct in zip(proxied_times, direct_times, strict=True)]
    direct, proxied = (1000 * statistics.median(times) for times in (direct_times, proxied_times))
    print(
        f"{calls} calls: median {direct:.1f} ms direct, {proxied:.1f} ms via the server ({proxied / direct:.1f} times)"
    )
    print(f"  added: median {statistics.median(added):.1f} ms, p95 {statistics.quantiles(added, n=20)[-1]:.1f} ms")
    print(f"  server CPU: {1000 * cpu / calls:.1f} ms a call")
    return idle


def measure_concurrent_runs(runs: int, idle: float) -> int:
    """Block every run mid-chunk until all are streaming, then release them. Return the number that failed."""
    all_streaming, streaming, results, seconds = Signal(), set(), [], []

    def build_reply(call: Call) -> Reply:
        ticket = next((text.split()[1] for _, text in call.messages if text.startswith("Ticket ")), None)
        part = classify_http_call(call)
        if ticket is None or part != "work":
            return Reply(build_direct_script().take_reply(part))
        text = f"Working {'step by step ' * 30}\nFINAL ANSWER: {ANSWER_TEMPLATE.format(ticket)}"
        return Reply(text, gates={1: all_streaming})

    async def run_request(http: httpx.AsyncClient, url: str, ticket: int) -> bool:
        request, lines = (
            build_request_body(messages=[build_user_message(f"Ticket {ticket} asks for 6 * 7.")], stream=True),
            [],
        )
        async with http.stream("POST", f"{url}/chat/completions", json=request) as response:
            async for line in response.aiter_lines():
                lines.append(line)
                if "Working" in line:
                    streaming.add(ticket)
                    if len(streaming) == runs:
                        all_streaming.set()
        *events, done = parse_events(httpx.Response(200, text="\n".join(lines)))
        saved = load_session(events[-1]["cds"]["session"]).state.turns[-1].outcome
        return done == "[DONE]" and join_deltas(events, "content") == saved.answer == ANSWER_TEMPLATE.format(ticket)

    async def send_requests(url: str) -> None:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        async with httpx.AsyncClient(trust_env=False, timeout=TIMEOUT, limits=limits) as http:
            start = time.perf_counter()
            asyncio.get_running_loop().call_later(TIMEOUT / 2, all_streaming.set)
            results.extend(
                await asyncio.gather(*(run_request(http, url, n) for n in range(runs)), return_exceptions=True)
            )
            seconds.append(time.perf_counter() - start)

    with FakeServer(script=build_reply) as upstream:
        cpu = measure_server_cpu(upstream, lambda url: asyncio.run(send_requests(url))) - idle
    failure_count, calls = runs - results.count(True), len(upstream.calls) - WARM_UP_CALLS
    print(f"{runs} streamed runs at once: {failure_count} lost, {calls} model calls, {seconds[0]:.1f} s")
    print(f"  server CPU: {1000 * cpu / runs:.1f} ms a run, {1000 * cpu / calls:.1f} ms a model call")
    if seconds[0] > TIMEOUT / 2:
        print("  they were never all streaming at once")
        return failure_count or runs
    return failure_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--calls", type=int, default=300)
    options = parser.parse_args()
    limit_open_files(4096)
    with tempfile.TemporaryDirectory() as home:
        for name in [name for name in os.environ if name.startswith("CDS_")]:
            del os.environ[name]
        os.environ["CDS_HOME"] = home
        failure_count = measure_concurrent_runs(options.runs, idle=measure_overhead(options.calls))
    raise SystemExit(bool(failure_count))


if __name__ == "__main__":
    main()
