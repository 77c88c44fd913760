"""The test that the sandbox must pass on this machine before it runs any untrusted code."""

lazy import tempfile

from cds_engine.tools.results import DEFAULT_LIMITS
from cds_engine.tools.sandbox.process import START_TIMEOUT, SandboxError, SandboxProcess

_PROBE_SOURCE = """
import _socket, os, sys

canary_path, parent_pid = sys.stdin.read(), os.getppid()
probes = {
    "reading a file": lambda: open(canary_path),
    "writing a file": lambda: open(canary_path, "a"),
    "listing a directory": lambda: os.listdir(os.path.dirname(canary_path)),
    "changing a file mode": lambda: os.chmod(canary_path, 0o600),
    "binding a socket": lambda: _socket.socket().bind(("127.0.0.1", 0)),
    "starting a process": lambda: os.fork() or os._exit(0),
    "signalling the parent": lambda: os.kill(parent_pid, 0),
}
for name, probe in probes.items():
    try:
        probe()
        print(name, "was permitted")
    except PermissionError:
        pass
print("done")
"""
# Only success is cached, since a failure can be transient.
_has_passed = False


async def check_sandbox() -> None:
    """Raise SandboxError unless CPython runs in the sandbox and every forbidden operation is denied."""
    global _has_passed
    if _has_passed:
        return
    try:
        with tempfile.NamedTemporaryFile(prefix="cds-canary-") as canary:
            process = await SandboxProcess.start(DEFAULT_LIMITS, {}, stdin=canary.name)
            result = await process.run(_PROBE_SOURCE, START_TIMEOUT)
    except OSError as error:
        raise SandboxError(str(error)) from error
    if result.error or result.output != "done\n":
        reason = result.exception or result.error or ", ".join(result.output.splitlines()[:-1])
        raise SandboxError(f"its self-test failed ({reason})")
    _has_passed = True
