"""The parent's handle to the child process that downloads and serves a model."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import IO, Any

from cds_engine.models.base import Loading, ModelError, ProgressCallback

MAX_LOG_LINES = 40
MAX_LOG_LINE_LENGTH = 300
EXIT_TIMEOUT_SECONDS = 1

_FORCED_ENVIRONMENT = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
# OpenMP's threads spin for milliseconds by default, which starves the others when a core is busy.
_DEFAULT_ENVIRONMENT = {"GOMP_SPINCOUNT": "1000"}
_LOG_PREFIX = re.compile(r"^[\d.]+ ([A-Z]) ")


class ServerProcess:
    """Spawns the child immediately. Threads read its pipes, so it needs no event loop and never fills a pipe."""

    def __init__(self, config: dict[str, Any]) -> None:
        try:
            self._child = subprocess.Popen(
                # -P keeps the working directory off sys.path.
                [sys.executable, "-P", "-m", "cds_engine.models.embedded.child"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                env=_DEFAULT_ENVIRONMENT | dict(os.environ) | _FORCED_ENVIRONMENT,
                # The child must not receive the terminal's SIGINT.
                start_new_session=True,
            )
        except OSError as error:
            raise ModelError(f"The embedded model's process could not be started: {error}") from error
        assert self._child.stdin and self._child.stdout and self._child.stderr
        self._stdin = self._child.stdin
        with suppress(BrokenPipeError):
            print(json.dumps(config), file=self._stdin, flush=True)
        self._stdout = self._child.stdout
        self._log: deque[str] = deque(maxlen=MAX_LOG_LINES)
        self._log_thread = threading.Thread(target=self._capture_log, args=[self._child.stderr], daemon=True)
        self._log_thread.start()

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    async def wait_until_ready(self, report: ProgressCallback) -> dict[str, Any]:
        """Forward progress messages to `report`, and return the server info from the `ready` message."""
        loop = asyncio.get_running_loop()
        lines: asyncio.Queue[str] = asyncio.Queue()

        def forward_lines() -> None:
            with self._stdout, suppress(RuntimeError):  # The loop may close first.
                for line in self._stdout:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
                self._child.wait()
                self._log_thread.join()
                loop.call_soon_threadsafe(lines.put_nowait, "")

        threading.Thread(target=forward_lines, daemon=True).start()
        error = None
        while line := await lines.get():
            # Other lines come from a start-up hook of the Python installation.
            message = json.loads(line) if line.startswith('{"') and line.endswith("\n") else {}
            if "ready" in message:
                return dict(message["ready"])
            if "loading" in message:
                report(Loading(**message["loading"]))
            error = message.get("error", error)
        raise ModelError(error or f"The embedded model could not start: {self.describe_exit_reason()}")

    async def has_exited(self) -> bool:
        """Wait up to `EXIT_TIMEOUT_SECONDS`, because the child's sockets close before its exit is observable."""
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._child.wait, EXIT_TIMEOUT_SECONDS)
        return not self.is_alive

    def describe_exit_reason(self) -> str:
        status = self._child.returncode or 0
        if status == -signal.SIGILL:
            return "this processor lacks instructions that llama.cpp needs"
        if status < 0 and status != -signal.SIGABRT:
            hint = ", possibly out of memory" if status == -signal.SIGKILL else ""
            return f"its process was terminated by signal {-status}{hint}"
        lines = list(self._log)
        # The first error is the root cause; later ones only report that loading failed.
        errors = [line for line in lines if (level := _LOG_PREFIX.match(line)) and level[1] == "E"]
        summary = "; ".join(_LOG_PREFIX.sub("", line) for line in errors[:2] or lines[-1:])
        return summary or f"its process exited with status {status}"

    async def stop(self) -> None:
        self._child.kill()
        with suppress(BrokenPipeError):
            self._stdin.close()
        await asyncio.to_thread(self._child.wait)

    def _capture_log(self, output: IO[str]) -> None:
        with output:
            for line in output:
                if words := line.split():
                    self._log.append(" ".join(words)[:MAX_LOG_LINE_LENGTH])
