"""The real server on a loopback port, in the test's own event loop or as a `cds serve` process."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import httpx

from cds_engine import ModelPool, Settings
from cds_tui.server.access import AccessPolicy
from cds_tui.server.app import Limits
from cds_tui.server.lifecycle import Server, create_listener

CDS = [sys.executable, "-m", "cds_tui"]


class SignalFreeServer(Server):
    @contextmanager
    def capture_signals(self):
        yield


@dataclass
class RunningServer:
    http: httpx.AsyncClient
    server: Server
    log: asyncio.Queue
    """A line for each run, once its session is closed."""

    async def post_completion(self, headers=None, **fields):
        return await self.http.post("chat/completions", json=build_request_body(**fields), headers=headers)

    def stream(self, **fields):
        return self.http.stream("POST", "chat/completions", json=build_request_body(stream=True, **fields))


def build_request_body(**fields):
    return {"model": "cds", "messages": [build_user_message("What is 6 * 7?")], **fields}


def build_user_message(content):
    return {"role": "user", "content": content}


def parse_events(response):
    """The data of each server-sent event: JSON, or the text `[DONE]`."""
    data = [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data: ")]
    return [text if text == "[DONE]" else json.loads(text) for text in data]


def join_deltas(events, field):
    choices = [choice for event in events if event != "[DONE]" for choice in event.get("choices", [])]
    return "".join(choice["delta"].get(field, "") for choice in choices)


@asynccontextmanager
async def start_server(model, *, access=None, limits=None, **settings):
    server_settings, log = Settings(**{"model": model.name, "retry_delay": 0, **settings}), asyncio.Queue()
    server = SignalFreeServer(
        server_settings, ModelPool(model), access or AccessPolicy(), limits or Limits(max_runs=8), log.put_nowait
    )
    with create_listener("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/"
        task = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60) as http:
                yield RunningServer(http, server, log)
        finally:
            server.should_exit = True
            await task


@contextmanager
def start_server_process(*options, **popen):
    """A `cds serve` process and its URL."""
    command = [*CDS, "serve", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen) as process, ThreadPoolExecutor() as pool:
        try:
            stderr = ""
            while not (url_match := re.search(r"^Serving .* on (\S+)$", stderr, re.MULTILINE)):
                line = process.stderr.readline()
                assert line, stderr
                stderr += line
            # An unread pipe would fill and block the server.
            process.log = pool.submit(process.stderr.read)
            yield process, url_match[1]
        finally:
            process.send_signal(signal.SIGTERM)
