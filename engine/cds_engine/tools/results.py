"""The limits of a sandboxed program, and its result."""

from dataclasses import dataclass
from typing import Literal

type LimitName = Literal["time", "memory", "output"]


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 2 * 2**30
    output_bytes: int = 2**20
    """For stdout and stderr together, in one run."""
    cpu_seconds: int | None = None
    """For the lifetime of the process. Unlike a timeout, it does not depend on the machine's load."""

    def describe_memory_error(self) -> str:
        return f"Memory limit exceeded: {self.memory_bytes // 2**20:,} MB."

    def describe_output_error(self) -> str:
        return f"Output limit exceeded: {self.output_bytes:,} bytes."


DEFAULT_LIMITS = Limits()


def describe_timeout_error(timeout: float) -> str:
    return f"Time limit exceeded: timeout={timeout:g} s."


@dataclass(frozen=True)
class ProgramResult:
    """Every text field comes from untrusted code."""

    output: str = ""
    """stdout, followed by `value` on a line of its own."""
    error: str = ""
    """A short traceback, an exceeded limit or a crash. Empty on success, which includes `exit(0)`."""
    stderr: str = ""
    value: str = ""
    """The repr of a block's last expression. Empty if there is none, or if it is None."""
    exception: str = ""
    """`Type: message` of the exception that ended the code, including SystemExit."""
    exceeded_limit: LimitName | None = None
    restarted: bool = False
    """The interpreter lost its variables, in this run or through the cancellation of the previous one."""
    fallback_notice: str = ""
    """Set if Monty ran the code because the CPython sandbox is unavailable. Show it to the user."""

    @property
    def completed(self) -> bool:
        """True if the code ran to its last statement."""
        return not (self.error or self.exception)

    @property
    def exception_type(self) -> str:
        return self.exception.partition(":")[0]

    def format_transcript(self, max_characters: int = 4000) -> str:
        """Return the text for a model or a user. Output over `max_characters` loses its middle."""
        streams = "\n".join(filter(None, (self.output.rstrip(), self.stderr.rstrip())))
        restart_notice = "The interpreter restarted: earlier variables and imports are lost." if self.restarted else ""
        return "\n".join(filter(None, (truncate_middle(streams, max_characters), self.error, restart_notice)))


def append_value(stdout: str, value: str) -> str:
    if not value:
        return stdout
    return f"{stdout}\n{value}\n" if stdout and not stdout.endswith("\n") else f"{stdout}{value}\n"


def truncate_middle(text: str, max_characters: int) -> str:
    if len(text) <= max_characters:
        return text
    half = max_characters // 2
    return f"{text[:half]} [... {len(text) - 2 * half:,} characters omitted ...] {text[len(text) - half :]}"
