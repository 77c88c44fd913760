"""Run a program in a private tmux server, which is killed when the `with` block exits."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TIMEOUT_SECONDS = 60
CDS = (sys.executable, "-m", "cds_tui")


class Terminal:
    def __init__(self, *command, size=(100, 30), **variables):
        self._command, self._size, self._variables = command, size, variables

    def __enter__(self):
        self._socket_directory = tempfile.TemporaryDirectory()
        width, height = map(str, self._size)
        start = ("new-session", "-d", "-x", width, "-y", height, *self._command)
        self.run_tmux("-f", os.devnull, "-u", "start-server", ";", "set", "-g", "remain-on-exit", "on", ";", *start)
        return self

    def __exit__(self, *exception):
        self.run_tmux("kill-server")
        self._socket_directory.cleanup()

    def run_tmux(self, *arguments):
        command = ["tmux", "-S", str(Path(self._socket_directory.name, "socket")), *arguments]
        environment = {**os.environ, **self._variables}
        return subprocess.run(command, check=True, capture_output=True, encoding="utf-8", env=environment).stdout

    def get_variable(self, name):
        return self.run_tmux("display-message", "-p", f"#{{{name}}}").strip()

    def get_text(self):
        return self.run_tmux("capture-pane", "-p")

    def press_keys(self, *keys):
        self.run_tmux("send-keys", *keys)

    def paste_text(self, text):
        self.run_tmux("set-buffer", text, ";", "paste-buffer", "-p")

    def wait_until(self, predicate):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not predicate():
            assert time.monotonic() < deadline, (
                f"Timed out after {TIMEOUT_SECONDS} s. Terminal content:\n{self.get_text()}"
            )
            time.sleep(0.01)  # tmux has no change notification, so this polls.

    def wait_for_text(self, *texts):
        self.wait_until(lambda: all(text in self.get_text() for text in texts))
