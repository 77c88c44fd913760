"""Inputs that far exceed the limits. Each function prepares one in the working directory or on a fake server."""

import os
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tests.fake_servers import HttpResponse, Reply

HUGE_FILE_BYTES = 100 * 10**6
DEEPLY_NESTED_JSON = "[" * 500_000 + "]" * 500_000
ASK = ("ask", "--quiet", "--method", "direct")
HEADER = b'{"type":"cds_session","version":1,"id":"abc"}\n'
STREAM_HEADERS = {"Content-Type": "text/event-stream"}


class OversizedInput(NamedTuple):
    arguments: Sequence[str]
    expected_error: str
    stdin: str = os.devnull


def generate_aperiodic_chunks():
    """Far more text than one reply may contain, with a period too long to be detected as a loop before that."""
    generator = random.Random(0)
    return ["".join(generator.choices("abcdefgh ", k=1000)) for _ in range(2500)] * 40


def write_huge_file(name, start=b"", filler=b"word "):
    with Path(name).open("wb") as file:
        file.write(start)
        file.writelines([filler * (10**6 // len(filler))] * (HUGE_FILE_BYTES // 10**6))
    return name


def prepare_reply(server, reply, expected_error):
    server.script = Reply(fault=reply) if isinstance(reply, HttpResponse) else reply
    return OversizedInput([*ASK, "Go on."], expected_error)


def prepare_nested_session(server):
    Path("deep.jsonl").write_bytes(
        HEADER + f'{{"type":"asked","question":"Why?","more":{DEEPLY_NESTED_JSON}}}\n'.encode()
    )
    return OversizedInput(["resume", "deep.jsonl"], "no question")


def prepare_nested_config(server):
    home = Path(os.environ["CDS_HOME"])
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(f"model = {DEEPLY_NESTED_JSON}")
    return OversizedInput([*ASK, "Why?"], "nested too deeply")


OVERSIZED_INPUTS = {
    "100 MB piped to ask": lambda _: OversizedInput(ASK, "limit of 4 MB", write_huge_file("input")),
    "100 MB piped to the REPL": lambda _: OversizedInput(["repl"], "limit", write_huge_file("input")),
    "a text file of 100 MB": lambda _: OversizedInput(
        [*ASK, "-a", write_huge_file("big.txt"), "Why?"], "Pass --tools on"
    ),
    "a PDF of 100 MB": lambda _: OversizedInput(
        [*ASK, "-a", write_huge_file("big.pdf", b"%PDF-1.7\n"), "Why?"], "limit of 50 MB"
    ),
    "100 MB that is no session": lambda _: OversizedInput(
        ["export", write_huge_file("big.jsonl")], "not a cds session"
    ),
    "a session with 100 MB of invalid data": lambda _: OversizedInput(
        ["fork", write_huge_file("big.jsonl", HEADER)], "corrupt at line 2"
    ),
    "a session with 100 MB of short lines": lambda _: OversizedInput(
        ["fork", write_huge_file("big.jsonl", HEADER, b"x\n")], "corrupt at line 2"
    ),
    "an endless reply": lambda server: prepare_reply(server, Reply(generate_aperiodic_chunks()), "passed the limit"),
    "endless thinking": lambda server: prepare_reply(
        server, Reply(thinking=generate_aperiodic_chunks()), "passed the limit"
    ),
    "an endless stream chunk": lambda server: prepare_reply(
        server, HttpResponse(200, "data: " + "x" * 10**7, STREAM_HEADERS), "4 MiB"
    ),
    "deeply nested JSON in a stream chunk": lambda server: prepare_reply(
        server, HttpResponse(200, f'data: {{"choices":{DEEPLY_NESTED_JSON}}}\n\n', STREAM_HEADERS), "malformed event"
    ),
    "deeply nested JSON in an error": lambda server: prepare_reply(
        server, HttpResponse(400, DEEPLY_NESTED_JSON), "rejected the request"
    ),
    "deeply nested JSON in a session": prepare_nested_session,
    "deeply nested settings": prepare_nested_config,
}
