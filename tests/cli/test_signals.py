"""Every command bills and saves the call in flight when it is terminated."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from cds_engine import load_session
from tests.cli.conftest import COMMAND
from tests.fake_servers import FakeServer, Reply

TIMEOUT = 60
BRACKETED_PASTE_ON = b"\x1b[?2004h"
EXEC_IN_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
COMMANDS = {
    "ask": ["ask", "What is 6 * 7?"],
    "bench": ["bench", "run", "questions.jsonl", "--out", "out"],
    "repl": ["repl"],
    "screen": [],
}


@pytest.fixture
def stalled_server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "questions.jsonl").write_text(json.dumps({"question": "What is 6 * 7?", "answer": 42}))
    with FakeServer("openai", Reply("Partial reply\n", fault="stall")) as server:
        variables = {"CDS_MODEL": "openai/test", "CDS_API_BASE": server.url, "CDS_METHOD": "direct", "TERM": "xterm"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield server


class PseudoTerminal:
    """The master side of a terminal. A thread reads its output, and closes it on request."""

    def __init__(self, descriptor):
        self.descriptor, self.has_prompt, self._is_closing = descriptor, threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._read_output)
        self._thread.start()

    def close(self):
        self._is_closing.set()
        self._thread.join()

    def _read_output(self):
        output = b""
        with os.fdopen(self.descriptor, "rb", buffering=0) as file:
            while not self._is_closing.is_set():
                if select.select([file], [], [], 0.01)[0]:
                    output += file.read(2**16)
                if b"Ask a hard question" in output and BRACKETED_PASTE_ON in output:
                    self.has_prompt.set()


@contextmanager
def start_in_terminal(arguments):
    master, slave = pty.openpty()
    terminal = PseudoTerminal(master)
    with subprocess.Popen([sys.executable, "-c", EXEC_IN_TERMINAL, *COMMAND, *arguments], stdin=slave) as process:
        try:
            yield process, terminal
        finally:
            process.kill()
            terminal.close()
            os.close(slave)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, None], ids=["SIGTERM", "SIGHUP", "closed"])
@pytest.mark.parametrize("command", COMMANDS)
def test_the_call_in_flight_is_billed(stalled_server, tmp_path, command, signal_number):
    with start_in_terminal(COMMANDS[command]) as (process, terminal):
        if command in ("repl", "screen"):
            assert terminal.has_prompt.wait(TIMEOUT)
            os.write(terminal.descriptor, b"What is 6 * 7?\r")
        stalled_server.get_arrival_signal().wait()
        if signal_number:
            process.send_signal(signal_number)
        else:
            terminal.close()
        exit_status = process.wait(TIMEOUT)
    turn = load_session(next(tmp_path.glob("out/**/*.jsonl"), "last")).state.turn
    assert (turn.outcome.status, turn.usage.calls) == ("stopped", 1)
    # The REPL may read the end of its input before the signal arrives.
    assert exit_status == 130 or (command, signal_number, exit_status) == ("repl", None, 0)


def test_an_ignored_sighup_stays_ignored(stalled_server):
    with subprocess.Popen(["nohup", *COMMAND, "ask", "--timeout", "1", "6 * 7?"], stdin=subprocess.DEVNULL) as process:
        stalled_server.get_arrival_signal().wait()
        stalled_server.script = "42"
        process.send_signal(signal.SIGHUP)
        assert process.wait(TIMEOUT) == 0
