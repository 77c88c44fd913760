"""Examples written as a sample input and its output, as in programming contests."""

import ast
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise

from cds_engine.tools.examples.calls import convert_json_constants
from cds_engine.tools.examples.syntax import has_free_variables, parse_expression
from cds_engine.tools.examples.types import Example, StdinExample, UnparsedExample, ValueExample

_HEADING = re.compile(
    r"(?:^[ \t#*>-]{0,12}|(?<=[.$])(?=Sample))(?P<prefix>(?:sample|example|expected) )?(?P<stream>input|output)"
    r"(?: ?#?\d+)?[* ]{0,4}(?::[* \t]{0,4}|$)",
    re.IGNORECASE | re.MULTILINE,
)
_EXAMPLE_SECTION = re.compile(r"^\W{0,12}(?:for )?(?:example|sample)s?\b.{0,12}$", re.IGNORECASE | re.MULTILINE)
_FENCED_BLOCK = re.compile(r"\s*```[^\n]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
_SOLUTION_METHOD = re.compile(r"^class Solution\b.*\n\s+def (\w+)\(", re.MULTILINE)
_FUNCTION = re.compile(r"^def (\w+)\(", re.MULTILINE)


def find_sample_examples(task: str) -> Iterator[Example]:
    headings = list(_HEADING.finditer(task))
    section = _EXAMPLE_SECTION.search(task)
    callee = _find_callee(task)
    ends = [*(heading.start() for heading in headings), len(task)]
    for index, (first, second) in enumerate(pairwise(headings)):
        # Outside a section of examples, plain "Input" and "Output" headings describe the format.
        is_sample = first["prefix"] or (section and section.start() < first.start())
        if not is_sample or (first["stream"].lower(), second["stream"].lower()) != ("input", "output"):
            continue
        stdin = _read_input(task[first.end() : second.start()])
        expected = _read_output(task[second.end() : ends[index + 2]])
        if callee:
            yield _build_call_example(callee, stdin, expected)
        else:
            yield StdinExample(f"{stdin}\n", expected)


def _find_callee(task: str) -> str | None:
    """Return the function that the samples are arguments of, if the task's starter code has one with parameters."""
    if method := _SOLUTION_METHOD.search(task):
        return f"Solution().{method[1]}"
    functions = list(_FUNCTION.finditer(task))
    reads_stdin = "input(" in task or "stdin" in task
    return functions[0][1] if len(functions) == 1 and not reads_stdin else None


def _build_call_example(callee: str, arguments: str, expected: str) -> Example:
    node = parse_expression(f"f({convert_json_constants(arguments)}\n)")
    expected_node = parse_expression(convert_json_constants(expected))
    if not isinstance(node, ast.Call) or not expected_node or has_free_variables(expected_node):
        return UnparsedExample(f"{callee}({arguments}) -> {expected}")
    # By position, since a solution may rename its parameters.
    values = [*node.args, *(keyword.value for keyword in node.keywords)]
    return ValueExample(f"{callee}({', '.join(map(ast.unparse, values))})", ast.unparse(expected_node))


def _read_input(text: str) -> str:
    block = _FENCED_BLOCK.match(text)
    lines = textwrap.dedent(block[1] if block else text).strip("\n").rstrip().strip("`").split("\n")
    # Text copied from a web page can have a blank line after every line.
    is_double_spaced = not block and not any(line.strip() for line in lines[1::2])
    return "\n".join(lines[::2] if is_double_spaced else lines)


def _read_output(text: str) -> str:
    if block := _FENCED_BLOCK.match(text):
        return textwrap.dedent(block[1]).strip("\n")
    first_line, _, remainder = text.partition("\n")
    if first_line.strip():
        return first_line.strip().strip("`")
    end = r"\n[ \t]*(?:\n|```|\"\"\"|(?:Explanation|Note|Example|Sample)\b)"
    paragraph = textwrap.dedent(re.split(end, remainder.lstrip("\n"), maxsplit=1)[0]).rstrip()
    # A sentence after extra blank lines explains an output that is empty.
    return "" if remainder.startswith("\n\n") and paragraph.endswith(".") and " " in paragraph else paragraph
