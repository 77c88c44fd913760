"""The kinds of example that a task can contain."""

from dataclasses import dataclass

from cds_engine.tools.results import truncate_middle


def abbreviate_text(text: str) -> str:
    """Return `text` on one short line."""
    return truncate_middle(r"\n".join(text.strip().splitlines()), 200)


@dataclass(frozen=True)
class DoctestExample:
    """A `>>>` statement. It sees the state that earlier examples left."""

    source: str
    expected_output: str

    @property
    def description(self) -> str:
        expectation = f"should give {abbreviate_text(self.expected_output)}"
        return f"{abbreviate_text(self.source)} {expectation if self.expected_output else 'should run silently'}"


@dataclass(frozen=True)
class ValueExample:
    """The expression `call` must equal the expression `expected`, after the statements in `setup`."""

    call: str
    expected: str
    setup: str = ""

    @property
    def description(self) -> str:
        return f"{abbreviate_text(self.call)} should give {abbreviate_text(self.expected)}"


@dataclass(frozen=True)
class RaisesExample:
    call: str
    exception_type: str

    @property
    def description(self) -> str:
        return f"{abbreviate_text(self.call)} should raise {self.exception_type}"


@dataclass(frozen=True)
class AssertExample:
    """`source` contains assertions, and must run to its end after the statements in `setup`."""

    source: str
    setup: str = ""

    @property
    def description(self) -> str:
        return abbreviate_text(self.source)


@dataclass(frozen=True)
class StdinExample:
    stdin: str
    expected_output: str

    @property
    def description(self) -> str:
        return f"the input {abbreviate_text(self.stdin)} should give {abbreviate_text(self.expected_output)}"


@dataclass(frozen=True)
class UnparsedExample:
    """Text that has the form of an example but is not Python. It cannot run, so the code cannot pass them all."""

    text: str

    @property
    def description(self) -> str:
        return abbreviate_text(self.text)


type Example = DoctestExample | ValueExample | RaisesExample | AssertExample | StdinExample | UnparsedExample
