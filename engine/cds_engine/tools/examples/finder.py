"""Finding the examples in a task, with no model."""

import ast
import re
import textwrap

from cds_engine.tools.examples.calls import find_call_examples
from cds_engine.tools.examples.samples import find_sample_examples
from cds_engine.tools.examples.syntax import STRING_PATTERN, has_free_variables, parse_statements
from cds_engine.tools.examples.types import AssertExample, DoctestExample, Example, UnparsedExample, ValueExample

_PROMPT = re.compile(r"[ \t]*+(?:\"\"\"|''')?[ \t]*>>> ?")
_OUTPUT_END = re.compile(r"\s*+(?:$|>>>|```|~~~|\"\"\"|''')")
_DOCSTRING_END = re.compile(r"""(?:\"\"\"|''')\s*$""")
_INLINE_ASSERT = re.compile(r"`(assert [^`]+)`|^\s*(?:[-*]|\d+[.)]) (assert .+)|: (assert .+)")
_DEFINITION = re.compile(r"\s*+(?:async )?(?:def|class) (\w+)")
_STATEMENT_START = re.compile(r"\s*+(?:(?:assert|for|with|try|import|from)\b|def test|[\w.]+\(|[^=]{1,200}=)")
_MAX_STATEMENT_LINES = 200


def find_examples(task: str) -> list[Example]:
    """Return the doctests, asserts and `f(2) -> 4` lines of `task` in order, followed by its sample inputs."""
    task = task.replace("\r\n", "\n")
    samples = list(find_sample_examples(task))
    # In a problem with samples, a call of a function that it does not declare is notation, as in "mex(0, 1) = 2".
    declared_names = set(re.findall(r"\bdef (\w+)", task)) if samples else None
    examples = [*_Scanner(task, declared_names).scan_lines(), *samples]
    return examples if any(map(has_expectation, examples)) else []


def has_expectation(example: Example) -> bool:
    """False for a doctest statement that only prepares state."""
    return not isinstance(example, DoctestExample) or bool(example.expected_output)


def _get_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


class _Scanner:
    def __init__(self, task: str, declared_names: set[str] | None) -> None:
        self._declared_names = declared_names
        self._lines = task.split("\n")
        self._has_asserts = "assert" in task
        self._index = 0
        self._setup: list[str] = []
        """The statements since the last prose, which the next assert may depend on."""
        self._definition: tuple[str, int] | None = None
        """The name and indent of the outermost definition that contains the current line."""

    def scan_lines(self) -> list[Example]:
        examples: list[Example] = []
        while self._index < len(self._lines):
            line = self._lines[self._index]
            if line.strip() and self._definition and _get_indent(line) <= self._definition[1]:
                self._definition = None
            if _PROMPT.match(line):
                examples += self._read_doctest()
            elif self._has_asserts and (statement_examples := self._read_statement()) is not None:
                examples += statement_examples
            else:
                examples += self._read_other_line()
        return examples

    def _read_doctest(self) -> list[Example]:
        line = self._lines[self._index]
        prompt = _PROMPT.match(line)
        assert prompt
        indent, source_lines, output_lines = line.index(">>>"), [line[prompt.end() :]], []
        self._index += 1
        while self._index < len(self._lines) and re.match(r"\s*\.\.\.(?: |$)", self._lines[self._index]):
            source_lines.append(self._lines[self._index].lstrip()[4:])
            self._index += 1
        while self._index < len(self._lines) and not _OUTPUT_END.match(line := self._lines[self._index]):
            output_lines.append(line[min(indent, _get_indent(line)) :])
            self._index += 1
        source, expected = "\n".join(source_lines).strip(), _DOCSTRING_END.sub("", "\n".join(output_lines))
        statements = parse_statements(source)
        if not expected and (call_examples := list(find_call_examples(source))) and "==" not in source:
            return call_examples if not statements or "#" in source else [DoctestExample(source, "")]
        match statements:
            case []:
                return [UnparsedExample(f">>> {source}")] if source and not source.startswith("#") else []
            case [ast.Assert(test) | ast.Expr(ast.Compare() as test)] if not expected:
                return [_convert_assertion(test, "")]
        return [DoctestExample(source, expected)]

    def _read_statement(self) -> list[Example] | None:
        """Consume the assertion or setup statement at the current line. Return None if there is neither."""
        if not _STATEMENT_START.match(self._lines[self._index]):
            return None
        source, line_count = self._peek_statement()
        statements, setup = parse_statements(source), "\n".join(self._setup)
        asserts = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Assert)]
        examples: list[Example] = []
        match statements:
            case [ast.Assert(test)] if self._definition:
                # An assert in a definition is a precondition, unless it calls that definition with concrete values.
                if f"{self._definition[0]}(" in source and not has_free_variables(test):
                    examples.append(_convert_assertion(test, ""))
            case _ if self._definition:
                return None
            case [ast.Assert(test)] if not isinstance(test, ast.Name):
                examples.append(_convert_assertion(test, setup))
            case [ast.FunctionDef(name, ast.arguments(args=[]))] if asserts and name.startswith("test"):
                examples.append(AssertExample(f"{source}\n{name}()", setup))
            case [ast.For() | ast.With() | ast.Try() | ast.Assert() | ast.Assign(), *_] if asserts:
                examples.append(AssertExample(source, setup))
            case [ast.Assign(value=ast.Lambda())]:
                pass  # a definition, which must not replace the code under test
            case [ast.Assign() | ast.AugAssign() | ast.Import() | ast.ImportFrom() | ast.For()]:
                self._setup.append(source)
            case [ast.Expr(ast.Call(ast.Attribute()))] if "#" not in source:
                self._setup.append(source)
            case _:
                return None
        if examples:
            self._setup.clear()
        self._index += line_count
        return examples

    def _peek_statement(self) -> tuple[str, int]:
        """Return the current line with its continuation lines, dedented, and their count."""
        first_line = self._lines[self._index]
        lines = [first_line]
        # Prose with an unbalanced bracket must not cost a scan of the following lines.
        can_continue = re.match(r"\s*+(?:assert\b|def test|for |with |try:|[\w., ]+=)", first_line)
        depth = _count_open_brackets(first_line)
        for line in self._lines[self._index + 1 : self._index + _MAX_STATEMENT_LINES] if can_continue else []:
            is_clause = line.lstrip().startswith(("except", "else:", "finally:"))
            if depth <= 0 and line.strip() and _get_indent(line) <= _get_indent(first_line) and not is_clause:
                break
            lines.append(line)
            depth += _count_open_brackets(line)
        source = textwrap.dedent("\n".join(lines)).strip()
        return (source, len(lines)) if parse_statements(source) else (first_line.strip(), 1)

    def _read_other_line(self) -> list[Example]:
        line = self._lines[self._index]
        self._index += 1
        if definition := _DEFINITION.match(line):
            self._definition = self._definition or (definition[1], _get_indent(line))
            return []
        if line.strip() and not self._definition and not line.lstrip().startswith("#"):
            self._setup.clear()
        if re.match(r"\s*+(?:if|elif|while|return)\b.*(?::$|\) ==)", line):
            return []  # a comparison in code
        inline_sources = ["".join(groups) for groups in _INLINE_ASSERT.findall(line)]
        statements = [statement for source in inline_sources for statement in parse_statements(source)]
        asserts = [_convert_assertion(node.test, "") for node in statements if isinstance(node, ast.Assert)]
        if asserts and len(asserts) >= len(inline_sources):
            return asserts + list(find_call_examples(_INLINE_ASSERT.sub("", line)))
        # In `assert f(2) == 4, "message"`, the message is not part of the value.
        line = re.sub(r"""(?<=\S), f?("[^"]*"|'[^']*')(?=[\s.`]|$)""", "", line) if "assert " in line else line
        is_unparsed_assert = re.match(r"\s*assert \w+\(", line)
        return list(find_call_examples(line, self._declared_names)) or (
            [UnparsedExample(line)] if is_unparsed_assert else []
        )


def _count_open_brackets(line: str) -> int:
    code = re.sub(rf"{STRING_PATTERN}|#.*", "", line)
    return sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))


def _convert_assertion(test: ast.expr, setup: str) -> Example:
    """An equality becomes a ValueExample, whose failure shows the actual value."""
    match test:
        case ast.Compare(left=ast.Call() as call, ops=[ast.Eq()], comparators=[expected]):
            return ValueExample(ast.unparse(call), ast.unparse(expected), setup)
    return AssertExample(f"assert {ast.unparse(test)}", setup)
