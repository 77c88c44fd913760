"""The fallback for machines without the CPython sandbox: Monty, an interpreter for a subset of Python."""

import ast
import asyncio
import os
import signal
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

lazy import pydantic_monty as monty

from cds_engine.tools.results import LimitName, Limits, ProgramResult, append_value, describe_timeout_error


class MontyInterpreter:
    """Each run has its own worker process; a snapshot carries the variables to the next."""

    def __init__(self, reason: str, limits: Limits, files: Mapping[str, Path], stdin: str | None = None) -> None:
        self._notice = f"{reason} The code ran in Monty, which has a subset of Python and no third-party libraries."
        self._limits, self._files, self._stdin = limits, files, stdin
        self._snapshot: bytes | None = None
        self._worker_pid: int | None = None
        self._lock = threading.Lock()
        self.is_closed = False

    async def run(self, source: str, timeout: float) -> ProgramResult:
        # Monty's async API calls into Python from native threads, which aborts an interpreter that is exiting.
        try:
            result = await asyncio.to_thread(self._run_blocking, source, timeout)
        except asyncio.CancelledError:
            self.close()
            raise
        return replace(result, fallback_notice=self._notice)

    def close(self) -> None:
        with self._lock, suppress(ProcessLookupError):
            self.is_closed = True
            if self._worker_pid:
                os.kill(self._worker_pid, signal.SIGTERM)

    def _run_blocking(self, source: str, timeout: float) -> ProgramResult:
        stdout = monty.CollectString(self._limits.output_bytes)
        limits: monty.ResourceLimits = {"max_feed_duration_secs": timeout, "max_memory": self._limits.memory_bytes}
        try:
            with monty.Monty(request_timeout=timeout + 1) as pool, pool.checkout(limits=limits) as session:
                if self._snapshot:
                    session.load_session(self._snapshot)
                with self._lock:
                    if self.is_closed:
                        return ProgramResult(error="The interpreter was closed.")
                    self._worker_pid = session.worker_pid
                try:
                    value = self._feed_source(session, source, stdout)
                    result = ProgramResult(append_value(stdout.output, value), value=value)
                except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
                    result = self._convert_error(error, stdout.output, timeout)
                finally:
                    with self._lock:
                        self._worker_pid = None
                if result.exceeded_limit:
                    self.is_closed = True
                else:
                    self._snapshot = session.dump()
                return result
        except monty.MontyError as error:
            self.is_closed = True
            return self._convert_error(error, stdout.output, timeout)

    def _feed_source(self, session: monty.MontySession, source: str, stdout: monty.CollectString) -> str:
        lines = iter((self._stdin or "").splitlines())

        def read_line(prompt: str = "") -> str:
            if (line := next(lines, None)) is None:
                raise EOFError("EOF when reading a line")
            return line

        def deny_write(path: PurePosixPath, content: str | bytes) -> None:
            raise PermissionError(f"{path.name} is read-only")

        def read_file(path: PurePosixPath) -> bytes:
            return self._files[str(path.relative_to("/"))].read_bytes()

        files = [monty.CallbackFile(f"/{name}", read_file, deny_write) for name in self._files]
        value = session.feed_run(
            self._bound_last_expression(source),
            print_callback=stdout,
            external_lookup={"input": read_line},
            os=monty.OSAccess(files, max_total_file_bytes=self._limits.memory_bytes),
        )
        return value if isinstance(value, str) and value != "None" else ""

    def _bound_last_expression(self, source: str) -> str:
        """Monty copies the last expression's value to this process, so replace it with a repr of bounded length."""
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            statements = ast.parse(source).body
            if self._stdin is None and statements and isinstance(last := statements[-1], ast.Expr):
                lines = source.encode().splitlines(keepends=True)
                prefix = b"".join(lines[: last.lineno - 1]) + lines[last.lineno - 1][: last.col_offset]
                return f"{prefix.decode()}repr(({ast.unparse(last)}))[:{self._limits.output_bytes}]"
        return f"{source}\npass"

    def _convert_error(self, error: monty.MontyError, stdout: str, timeout: float) -> ProgramResult:
        message = str(error)[:1000]
        limit: LimitName
        if isinstance(error.exception(), TimeoutError) or getattr(error, "timed_out", False):
            limit, message = "time", describe_timeout_error(timeout)
        elif isinstance(error.exception(), MemoryError):
            is_output = f" {self._limits.output_bytes} " in f"{message} "
            limit = "output" if is_output else "memory"
            message = self._limits.describe_output_error() if is_output else self._limits.describe_memory_error()
        else:
            return ProgramResult(stdout, message, exception=message)
        return ProgramResult(stdout, message, exceeded_limit=limit)
