"""Running untrusted Python: in the CPython sandbox, or in Monty where that is unavailable."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Self

from cds_engine.errors import CdsError
from cds_engine.tools.results import DEFAULT_LIMITS, Limits, ProgramResult
lazy from cds_engine.tools.monty import MontyInterpreter
lazy from cds_engine.tools.sandbox.process import SandboxError, SandboxProcess
lazy from cds_engine.tools.sandbox.self_test import check_sandbox

BLOCK_TIMEOUT = 30.0
PROGRAM_TIMEOUT = 10.0

type _Backend = SandboxProcess | MontyInterpreter


class Interpreter:
    """Runs blocks of code in one namespace, like a notebook. Use it from one event loop.

    `files` maps the relative path by which code opens an attachment to the regular file that it reads.
    `timeout` is in seconds, for each run. `module_name` is the code's `__name__`.
    """

    def __init__(
        self,
        files: Mapping[str, Path] = frozendict(),
        *,
        timeout: float = BLOCK_TIMEOUT,
        limits: Limits = DEFAULT_LIMITS,
        module_name: str = "__main__",
    ) -> None:
        self._files = _validate_files(files)
        self._timeout, self._limits, self._module_name = timeout, limits, module_name
        self._startup: asyncio.Task[_Backend] | None = None
        self._lock = asyncio.Lock()
        self._was_cancelled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the process in the background, so that the first `run` need not wait for it."""
        if not self._startup:
            self._startup = asyncio.create_task(_start_backend(self._limits, self._files, None, self._module_name))

    async def run(self, source: str) -> ProgramResult:
        """Run `source`. Cancellation kills the process; the next run then starts with no variables."""
        async with self._lock:
            self.start()
            assert self._startup
            try:
                backend = await self._startup
                result = await backend.run(source, self._timeout)
            except BaseException:
                self.close()
                self._was_cancelled = True
                raise
            restarted, self._was_cancelled = backend.is_closed or self._was_cancelled, False
            if backend.is_closed:
                self.close()
            return replace(result, restarted=restarted)

    def close(self) -> None:
        """Kill the process. A later `run` starts a new one."""
        startup, self._startup = self._startup, None
        if startup and not startup.cancel() and not startup.cancelled() and not startup.exception():
            startup.result().close()


async def run_program(
    source: str, stdin: str = "", timeout: float = PROGRAM_TIMEOUT, *, limits: Limits = DEFAULT_LIMITS
) -> ProgramResult:
    """Run `source` as a script in a new process, until it exits. Cancellation kills the process."""
    backend = await _start_backend(limits, {}, stdin, "__main__")
    try:
        return await backend.run(source, timeout)
    finally:
        backend.close()


async def _start_backend(limits: Limits, files: Mapping[str, Path], stdin: str | None, module_name: str) -> _Backend:
    try:
        await check_sandbox()
        return await SandboxProcess.start(limits, files, stdin=stdin, module_name=module_name)
    except SandboxError as error:
        return MontyInterpreter(str(error), limits, files, stdin)


def _validate_files(files: Mapping[str, Path]) -> dict[str, Path]:
    """A name becomes a symlink in a temporary directory, and a directory would expose everything under it."""
    names = [PurePosixPath(name) for name in files]
    for name, (text, path) in zip(names, files.items(), strict=True):
        if name.is_absolute() or not name.parts or ".." in name.parts or "\0" in text:
            raise CdsError(f"An attachment's name must be a relative path without '..'; got {text!r}.")
        if names.count(name) > 1 or any(parent in names for parent in name.parents):
            raise CdsError(f"The attachment name {text!r} conflicts with another attachment's name.")
        if not path.is_file():
            raise CdsError(f"The attachment {text!r} is not a regular file: {path}")
    return dict(zip(map(str, names), files.values(), strict=True))
