"""Running code against a task's examples, on CPython in the sandbox."""

import ast
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple
lazy import doctest

from cds_engine.tools.examples.finder import has_expectation
from cds_engine.tools.examples.syntax import is_literal, parse_statements
from cds_engine.tools.examples.types import (
    AssertExample,
    DoctestExample,
    Example,
    RaisesExample,
    StdinExample,
    UnparsedExample,
    ValueExample,
    abbreviate_text,
)
from cds_engine.tools.interpreter import PROGRAM_TIMEOUT, Interpreter, run_program
from cds_engine.tools.results import ProgramResult
lazy from cds_engine.tools.sandbox.process import SandboxError
lazy from cds_engine.tools.sandbox.self_test import check_sandbox

# These show what the sandbox lacks, and not that the code is wrong.
_SANDBOX_EXCEPTIONS = ("ModuleNotFoundError", "PermissionError", "FileNotFoundError")
_DECIMAL = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class ExampleReport:
    passed: bool | None
    """True if every selected example ran and passed; False if one failed; otherwise None."""
    summary: str
    output: str = ""
    """One line for each selected example."""


class _Verdict(NamedTuple):
    passed: bool | None
    detail: str = ""


async def run_examples(
    source: str,
    examples: Sequence[Example],
    *,
    selected: Collection[int] | None = None,
    timeout: float = PROGRAM_TIMEOUT,
) -> ExampleReport:
    """Check `source` against `examples`, or against those whose indices are in `selected`.

    Earlier examples that are not selected still run, unchecked, since later ones may need their state.
    `timeout` is in seconds, for each example.
    """
    indices = [index for index in range(len(examples)) if selected is None or index in selected]
    if not any(has_expectation(examples[index]) for index in indices):
        return ExampleReport(None, "There are no examples to run.")
    try:
        await check_sandbox()
    except SandboxError as error:
        return ExampleReport(None, f"The examples were not run. {error}")
    verdicts: dict[int, _Verdict] = {}
    # Under this name, a demonstration guarded by `__name__ == "__main__"` does not run.
    with Interpreter(timeout=timeout, module_name="solution") as interpreter:
        checker = _Checker(source, interpreter, timeout)
        for index, example in enumerate(examples[: indices[-1] + 1]):
            if selected is None or index in selected:
                verdicts[index] = await checker.check_example(example)
            elif not isinstance(example, StdinExample):
                await checker.check_example(example)
    return _build_report([(examples[index], verdict) for index, verdict in verdicts.items()])


def _build_report(results: list[tuple[Example, _Verdict]]) -> ExampleReport:
    labels = {True: "passed", False: "FAILED", None: "not run"}
    lines = [
        f"{labels[passed]}: {example.description}{detail and f'; {detail}'}" for example, (passed, detail) in results
    ]
    summary = f"It passed {sum(verdict.passed is True for _, verdict in results)} of {len(results)} examples."
    for outcome, label in ((False, "First failure"), (None, "Not run")):
        for example, verdict in results:
            if verdict.passed is outcome:
                summary += f" {label}: {example.description}; {verdict.detail}"
                return ExampleReport(outcome, summary, "\n".join(lines))
    return ExampleReport(True, summary, "\n".join(lines))


class _Checker:
    """Verdicts rest on the interpreter's replies, so nothing that the code prints and no early exit can forge one."""

    def __init__(self, source: str, interpreter: Interpreter, timeout: float) -> None:
        self._source, self._interpreter, self._timeout = source, interpreter, timeout
        self._load_result: ProgramResult | None = None
        self._skip_reason = ""

    async def check_example(self, example: Example) -> _Verdict:
        if isinstance(example, UnparsedExample):
            return _Verdict(None, "it is not valid Python")
        if self._skip_reason:
            return _Verdict(None, self._skip_reason)
        if isinstance(example, StdinExample):
            return await self._check_stdin(example)
        self._load_result = self._load_result or await self._interpreter.run(f"{self._source}\npass")
        if not self._load_result.completed:
            return _judge_error(self._load_result, "loading the code gave")
        if isinstance(example, ValueExample | AssertExample):
            for statement in parse_statements(example.setup):
                if not (result := await self._run_statement(ast.unparse(statement))).completed:
                    return _judge_error(result, "its setup gave")
        match example:
            case ValueExample():
                return await self._check_value(example)
            case DoctestExample():
                return _judge_doctest(example, await self._run_statement(example.source))
            case RaisesExample():
                return await self._check_raises(example)
            case AssertExample():
                result = await self._run_statement(example.source)
                return _Verdict(True) if result.completed else _judge_error(result)

    async def _run_statement(self, source: str) -> ProgramResult:
        result = await self._interpreter.run(source)
        if result.restarted:
            self._skip_reason = "an earlier example ended the process"
        # A task's examples may import the code under test from a file name of its own.
        if result.exception_type == "ModuleNotFoundError" and re.match(r"from \S+ import ", source):
            return ProgramResult()
        return result

    async def _check_value(self, example: ValueExample) -> _Verdict:
        # The code may shadow any builtin, so none is used. An object that equals everything equals the lambda too.
        comparison = f"True if _actual_ == ({example.expected}) and not _actual_ == (lambda: 0) else False"
        result = await self._run_statement(f"_actual_ = ({example.call})\n{comparison}")
        if not result.completed:
            return _judge_error(result)
        if result.value == "True":
            return _Verdict(True)
        actual = await self._run_statement("_actual_")
        return _Verdict(False, f"got {abbreviate_text(actual.value or actual.error or 'None')}")

    async def _check_raises(self, example: RaisesExample) -> _Verdict:
        source = (
            f"try:\n    {example.call}\n    _raised_ = False\nexcept {example.exception_type}:\n    _raised_ = True"
        )
        result = await self._run_statement(f"{source}\n_raised_")
        if not result.completed:
            return _judge_error(result)
        return _Verdict(True) if result.value == "True" else _Verdict(False, "got no exception")

    async def _check_stdin(self, example: StdinExample) -> _Verdict:
        result = await run_program(self._source, example.stdin, self._timeout)
        if result.exceeded_limit == "time":
            self._skip_reason = "an earlier example timed out"
        if result.error or result.fallback_notice:
            return _judge_error(result)
        if _is_same_output(result.output, example.expected_output):
            return _Verdict(True)
        return _Verdict(False, f"got {abbreviate_text(result.output) or 'no output'}")


def _judge_error(result: ProgramResult, prefix: str = "got") -> _Verdict:
    is_undecided = result.exception_type in _SANDBOX_EXCEPTIONS or result.fallback_notice
    return _Verdict(None if is_undecided else False, f"{prefix} {abbreviate_text(result.exception or result.error)}")


def _judge_doctest(example: DoctestExample, result: ProgramResult) -> _Verdict:
    """The expected output never enters the sandbox."""
    flags = 0
    for directive in re.findall(r"#\s*doctest:(.*)", example.source):
        for name in re.findall(r"\+(\w+)", directive):
            flags |= doctest.OPTIONFLAGS_BY_NAME.get(name, 0)
    if flags & doctest.SKIP:
        return _Verdict(None, "it is marked +SKIP")
    expected, actual = example.expected_output, result.output
    exception = re.search(r"^(?:\w+\.)*(\w+)(:.*)?\Z", expected.partition("\n")[2], re.MULTILINE | re.DOTALL)
    if expected.startswith("Traceback (") and exception and result.exception_type == exception[1]:
        if flags & doctest.IGNORE_EXCEPTION_DETAIL or not exception[2]:
            return _Verdict(True)
        expected, actual = exception[1] + exception[2], result.exception
    elif not result.completed:
        return _judge_error(result)
    elif result.output == f"{result.value}\n" and _is_same_literal(result.value, expected):
        return _Verdict(True)
    if doctest.OutputChecker().check_output(_strip_lines(expected), _strip_lines(actual), flags):
        return _Verdict(True)
    return _Verdict(False, f"got {abbreviate_text(actual) or 'no output'}")


def _strip_lines(text: str) -> str:
    """Trailing spaces are invisible in a task."""
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines())


def _is_same_literal(actual: str, expected: str) -> bool:
    """Accept another spelling of the value, such as "a" for 'a', and prose on the line directly after it."""
    first_line, _, remainder = expected.partition("\n")
    if " " in remainder.partition("\n")[0] and not is_literal(remainder.partition("\n")[0]):
        expected = expected if is_literal(expected) else first_line
    try:
        return is_literal(expected) and is_literal(actual) and ast.literal_eval(actual) == ast.literal_eval(expected)
    except ValueError, TypeError, SyntaxError:
        return False


def _is_same_output(actual: str, expected: str) -> bool:
    """Compare line by line and token by token. An expected decimal fraction has a contest's tolerance of 1e-6."""
    actual_lines, expected_lines = ([line.split() for line in text.strip().splitlines()] for text in (actual, expected))
    return list(map(len, actual_lines)) == list(map(len, expected_lines)) and all(
        map(_is_same_token, actual.split(), expected.split(), strict=True)
    )


def _is_same_token(actual: str, expected: str) -> bool:
    # Few decimal places indicate a required format, such as a price, and not an approximation.
    if len(expected.partition(".")[2]) > 4 and _DECIMAL.fullmatch(actual) and _DECIMAL.fullmatch(expected):
        return math.isclose(float(actual), float(expected), rel_tol=1e-6, abs_tol=1e-6)
    return actual == expected
