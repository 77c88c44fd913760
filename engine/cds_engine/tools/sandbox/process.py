"""The parent's side of a sandboxed process. Everything that it reads from the child is untrusted bytes."""

import asyncio
import marshal
import os
import platform
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self
lazy import tempfile

from cds_engine.errors import CdsError
from cds_engine.tools.results import LimitName, Limits, ProgramResult, append_value, describe_timeout_error
from cds_engine.tools.sandbox import libraries, seatbelt, seccomp

START_TIMEOUT = 30
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    # Each malloc arena and BLAS thread reserves address space, which the memory limit counts.
    "MALLOC_ARENA_MAX": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "COLUMNS": "200",  # pandas hides the columns that do not fit
}
# CPython reads the stack limit at start-up. Recursion through C, as with functools.cache, needs a large one.
_LAUNCH_SCRIPT = '{ ulimit -S -s 262144 || ulimit -S -s "$(ulimit -H -s)"; } 2>/dev/null; exec "$@"'


class SandboxError(CdsError):
    """The CPython sandbox is unavailable."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The CPython sandbox is unavailable: {reason}.")


class _Reply(NamedTuple):
    value: str = ""
    exception: str = ""
    error: str = ""
    compiled_sources: str = ""


class SandboxProcess:
    """Use it from one event loop: on Linux the child is killed when the thread that started it ends."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._resources = ExitStack()
        self._finalizer = weakref.finalize(self, self._resources.close)
        self._stdout, self._stderr, self._reply = bytearray(), bytearray(), bytearray()
        self._is_running = False

    @classmethod
    async def start(
        cls, limits: Limits, files: Mapping[str, Path], *, stdin: str | None = None, module_name: str = "__main__"
    ) -> Self:
        """Return a restricted process that waits for code. Given `stdin`, it runs one script and exits."""
        process = cls(limits)
        try:
            policy = process._spawn_child(files, stdin) | {"module_name": module_name, "is_interactive": stdin is None}
            result = await process._exchange_messages(policy, START_TIMEOUT, wait_for_exit=False)
            if result.error:
                raise SandboxError(result.stderr.strip().rpartition("\n")[2] or result.error.rstrip("."))
        except BaseException as error:
            process.close()
            if isinstance(error, OSError):
                raise SandboxError(str(error)) from error
            raise
        return process

    @property
    def is_closed(self) -> bool:
        return not self._finalizer.alive

    async def run(self, source: str, timeout: float) -> ProgramResult:
        """Run `source`. A cancellation, a crash, a timeout or too much output closes the process."""
        self._child.send_signal(signal.SIGCONT)
        request = {"source": source, "is_script": self._is_script}
        result = await self._exchange_messages(request, timeout, wait_for_exit=self._is_script)
        # Threads that the code left behind get no processor time between runs.
        self._child.send_signal(signal.SIGSTOP)
        return result

    def close(self) -> None:
        if self._is_running:
            self._child.kill()  # `_exchange` sees the end of the control socket, and releases the rest
        else:
            self._finalizer()

    def _spawn_child(self, files: Mapping[str, Path], stdin: str | None) -> dict[str, object]:
        """Start the child, and return the policy that it must apply."""
        machine = platform.machine()
        is_supported_linux = sys.platform == "linux" and machine in seccomp.ARCHITECTURES and sys.maxsize > 2**32
        if not is_supported_linux and sys.platform != "darwin":
            raise SandboxError(f"it needs 64-bit Linux on x86-64 or ARM64, or macOS; got {sys.platform} on {machine}")
        self._is_script = stdin is not None
        readable_paths = [*libraries.list_readable_paths(), *(str(path.absolute()) for path in files.values())]
        working_directory = "/"
        if files:
            working_directory = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="cds-sandbox-"))
            readable_paths.append(working_directory)
            for name, path in files.items():
                link = Path(working_directory, name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path.absolute())
        self._control, child_control = socket.socketpair()
        self._resources.enter_context(self._control).setblocking(False)
        with child_control, ExitStack() as stack:
            stdin_path = os.devnull
            if stdin:
                # A regular file, since programs call fstat(0) for its size.
                stdin_file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="cds-stdin-"))
                stdin_file.write(stdin.encode(errors="replace"))
                stdin_file.flush()
                stdin_path = stdin_file.name
                readable_paths.append("/dev/stdin")
            script = f"{seatbelt.build_watchdog(self._limits.memory_bytes)} {_LAUNCH_SCRIPT}"
            python = [sys.executable, "-SsPB" if self._is_script else "-SsPBu", Path(__file__).with_name("child.py")]
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", script, "sh", *map(str, python), str(child_control.fileno())],
                stdin=stack.enter_context(Path(stdin_path).open("rb")),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[child_control.fileno()],
                env=_ENVIRONMENT,
                cwd=working_directory,
                start_new_session=True,  # no controlling terminal, and no SIGINT from it
            )
        self._resources.enter_context(self._child)
        self._resources.callback(self._child.kill)
        assert self._child.stdout and self._child.stderr
        self._buffers = {
            self._child.stdout.fileno(): self._stdout,
            self._child.stderr.fileno(): self._stderr,
            self._control.fileno(): self._reply,
        }
        for descriptor in self._buffers:
            os.set_blocking(descriptor, False)
        return self._build_policy(readable_paths, machine if is_supported_linux else None)

    def _build_policy(self, readable_paths: list[str], linux_machine: str | None) -> dict[str, object]:
        resource_limits = {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": 0, "RLIMIT_NOFILE": 64}
        if self._limits.cpu_seconds:
            resource_limits["RLIMIT_CPU"] = self._limits.cpu_seconds
        policy: dict[str, object] = {"modules": libraries.find_modules(), "resource_limits": resource_limits}
        stdlib_directory = str(libraries.STDLIB_DIRECTORY)
        if not linux_machine:
            return policy | {"seatbelt_profile": seatbelt.build_profile([*readable_paths, stdlib_directory])}
        resource_limits["RLIMIT_AS"] = self._limits.memory_bytes
        return policy | {
            "readable_paths": readable_paths,
            "listable_paths": [stdlib_directory],
            "seccomp_filter": seccomp.build_filter(linux_machine, self._child.pid),
        }

    async def _exchange_messages(
        self, message: Mapping[str, object], timeout: float, *, wait_for_exit: bool
    ) -> ProgramResult:
        loop, request_id = asyncio.get_running_loop(), os.urandom(8).hex()
        finished = asyncio.Event()
        has_exited = False

        def handle_readable(descriptor: int) -> None:
            nonlocal has_exited
            if not self._read_available(descriptor):
                loop.remove_reader(descriptor)
                has_exited |= descriptor == self._control.fileno()
            if has_exited or self._is_over_output_limit() or (self._reply.endswith(b"\n") and not wait_for_exit):
                finished.set()

        for descriptor, buffer in self._buffers.items():
            buffer.clear()
            loop.add_reader(descriptor, handle_readable, descriptor)
        self._is_running = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    payload = marshal.dumps({**message, "id": request_id})
                    with suppress(ConnectionError):
                        await loop.sock_sendall(self._control, len(payload).to_bytes(8) + payload)
                    await finished.wait()
        except BaseException:
            self._stop_reading(loop)
            self.close()
            raise
        self._stop_reading(loop)
        for descriptor in self._buffers:
            self._read_available(descriptor)
        return self._build_result(_parse_reply(self._reply, request_id), has_exited, finished.is_set(), timeout)

    def _stop_reading(self, loop: asyncio.AbstractEventLoop) -> None:
        self._is_running = False
        for descriptor in self._buffers:
            loop.remove_reader(descriptor)

    def _read_available(self, descriptor: int) -> bool:
        """Append what can be read without blocking to the descriptor's buffer. Return False at end of file."""
        try:
            while not self._is_over_output_limit():
                if not (data := os.read(descriptor, 2**16)):
                    return False
                self._buffers[descriptor] += data
        except BlockingIOError:
            pass
        except ConnectionError:
            return False
        return True

    def _is_over_output_limit(self) -> bool:
        # The reply is hex-encoded, and has room for the paths of the compiled sources.
        limit = self._limits.output_bytes
        return len(self._stdout) + len(self._stderr) > limit or len(self._reply) > 2 * limit + 2**19

    def _build_result(self, reply: _Reply | None, has_exited: bool, is_finished: bool, timeout: float) -> ProgramResult:
        is_over_output_limit = self._is_over_output_limit()
        if has_exited or is_over_output_limit or not is_finished or not reply:
            self.close()
        value, exception, error, compiled_sources = reply or _Reply()
        libraries.cache_bytecode(compiled_sources.splitlines())
        status = self._child.returncode
        limit: LimitName | None = None
        if is_over_output_limit or len(value) > self._limits.output_bytes:
            limit, value, error = "output", "", self._limits.describe_output_error()
        elif not is_finished:
            limit, error = "time", describe_timeout_error(timeout)
        elif exception.startswith("MemoryError"):
            limit, error = "memory", f"{error}\n{self._limits.describe_memory_error()}"
        elif has_exited and self._limits.cpu_seconds and status in (-signal.SIGKILL, -signal.SIGXCPU):
            limit, error = "time", f"Time limit exceeded: cpu_seconds={self._limits.cpu_seconds}."
        elif has_exited and (status or not self._is_script):
            cause = f"was killed: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
            error = error or f"The Python process {cause}."
        elif not has_exited and not reply:
            error = "The Python process wrote an invalid reply to its control socket."
        elif not reply:
            exception = "SystemExit"  # os._exit(0) in a script
        streams = (self._stdout, self._stderr)
        stdout, stderr = (stream[: self._limits.output_bytes].decode(errors="replace") for stream in streams)
        return ProgramResult(append_value(stdout, value), error, stderr, value, exception, limit)


def _parse_reply(line: bytearray, request_id: str) -> _Reply | None:
    try:
        reply_id, *fields = line.decode("ascii").removesuffix("\n").split(" ")
        texts = [bytes.fromhex(field).decode(errors="replace") for field in fields]
    except ValueError:
        return None
    return _Reply(*texts) if reply_id == request_id and len(texts) == len(_Reply._fields) else None
