"""Grading a reply that contains a program, in the sandbox."""

import ast
import json
import re
import textwrap
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation

from cds_engine import CdsError, Interpreter, Limits, ProgramResult, check_sandbox, find_code_blocks, run_program
from cds_tui.bench.cases import Case, unpack_cases
from cds_tui.bench.question import AssertTests, CaseTests

# The limit is on processor time, so that a busy machine does not change a grade. The timeout ends blocked programs.
LIMITS = Limits(memory_bytes=2**30, output_bytes=32 * 2**20, cpu_seconds=3)
TIMEOUT = 15.0

# LiveCodeBench's harness lets solutions use these without importing them. builtins comes late, to restore pow.
_MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys json"
)
PRELUDE = "".join(f"from {name} import *\n" for name in f"{_MODULES} builtins typing".split()) + "".join(
    f"import {name}\n" for name in _MODULES.split()
)


async def check_code_grader() -> None:
    """Raise CdsError if the CPython sandbox is unavailable. Its fallback would fail correct programs."""
    try:
        await check_sandbox()
    except CdsError as error:
        raise CdsError(f"Cannot grade code. {error}") from error


async def grade_program(response: str, tests: AssertTests | CaseTests) -> bool:
    await check_code_grader()
    code = _extract_program(response, tests.function)
    if isinstance(tests, AssertTests):
        return await _check_asserts(code, tests)
    for case in unpack_cases(tests):
        if not await _check_case(textwrap.dedent(code), tests.function, case):
            return False
    return True


def _extract_program(response: str, function: str | None) -> str:
    """Return the last code block that is not a usage example or output. A reply with no block is all code."""
    reply = re.sub(r"(?im)^final answer: *(?=```)|\A\s*final answer: *", "", response.replace("\r\n", "\n"))
    blocks = find_code_blocks(reply)
    python_blocks = [block for block in blocks if block.language.startswith("py")]
    candidates = [block.code for block in python_blocks or blocks] or [reply]
    definitions = [code for code in candidates if function and f"def {function}" in code]
    return (definitions or candidates)[-1]


async def _run_module(sources: Iterable[str], expression: str) -> str | None:
    """Run `sources` as one module, and return the repr of `expression`, or None after an error or an early exit."""
    with Interpreter(timeout=TIMEOUT, limits=LIMITS, module_name="solution") as interpreter:
        for source in (*(f"{source}\npass" for source in sources), expression):
            result = _reject_fallback(await interpreter.run(source))
            if not result.completed:
                return None
    return result.value


def _reject_fallback(result: ProgramResult) -> ProgramResult:
    if result.fallback_notice:
        raise CdsError(f"Cannot grade code. {result.fallback_notice}")
    return result


async def _check_asserts(code: str, tests: AssertTests) -> bool:
    has_definition = re.search(rf"(?m)^def {re.escape(tests.function)}\b", textwrap.dedent(code))
    # The stub's imports and helpers come first either way. Its function is replaced, or else continued.
    solution = [tests.stub, textwrap.dedent(code)] if has_definition else [f"{tests.stub}\n{code}"]
    return await _run_module([*solution, tests.test], f"check({tests.function})") is not None


async def _check_case(code: str, function: str | None, case: Case) -> bool:
    """The expected output never enters the sandbox."""
    if not function:
        result = _reject_fallback(await run_program(f"{PRELUDE}exec({code!r})", case.input, TIMEOUT, limits=LIMITS))
        return not result.error and _is_same_output(result.output, case.output)
    lines = [line for line in case.input.split("\n") if line.strip()]
    callee = f"(Solution().{function} if 'Solution' in globals() else {function})"
    call = f"{callee}(*[__import__('json').loads(line) for line in {lines!r}])"
    value = await _run_module([PRELUDE, code], f"__import__('json').dumps({call})")
    try:
        return bool(json.loads(ast.literal_eval(value or "''")) == json.loads(case.output))
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        return False


def _is_same_output(output: str, expected: str) -> bool:
    lines, expected_lines = output.strip().split("\n"), expected.strip().split("\n")
    return len(lines) == len(expected_lines) and all(map(_is_same_line, lines, expected_lines, strict=False))


def _is_same_line(line: str, expected: str) -> bool:
    try:
        return line.strip() == expected.strip() or [*map(Decimal, line.split())] == [*map(Decimal, expected.split())]
    except InvalidOperation:
        return False
