"""Examples written as a call and its result, such as `f(2) -> 4`, several to a line or inside a sentence."""

import ast
import re
from collections.abc import Container, Iterator

from cds_engine.tools.examples.syntax import STRING_PATTERN, has_free_variables, parse_expression
from cds_engine.tools.examples.types import Example, RaisesExample, UnparsedExample, ValueExample

_SEPARATOR = re.compile(
    r"(?<=\))`?[ \t]*+(?:#[ \t]*+)?(?P<operator>={1,2}>|-{1,2}>|[➞→⇒]|==?"
    r"|(?:should |must )?(?:returns?|gives?|raises?|be|equals?)\b:?)[ \t]*`?"
)
_CALL_START = re.compile(r"(?<![\w.])[^\W\d][\w.]*\(")
_VALUE_END = re.compile(r"[.,;:`]|\)(?=[\s.]|$)|\s|$")
_EXCEPTION_NAME = re.compile(r"(?:an? )?`?(\w*(?:Error|Exception|Iteration))\b")
_JSON_CONSTANTS = {"true": "True", "false": "False", "null": "None"}
# Each candidate is parsed, so these bound the time for a line.
_MAX_LINE_LENGTH = 10_000
_MAX_CANDIDATE_COUNT = 40


def find_call_examples(line: str, function_names: Container[str] | None = None) -> Iterator[Example]:
    """If `function_names` is given, calls of other functions are ignored."""
    if len(line) > _MAX_LINE_LENGTH:
        if _SEPARATOR.search(line):
            yield UnparsedExample(line)
        return
    offset = 0
    while separator := _SEPARATOR.search(line, offset):
        call = _find_call(line[offset : separator.start()])
        offset = separator.end()
        # "f(0) = 1" and "O(n) = ..." are mathematics.
        if not call or (separator["operator"] == "=" and call[1] == "("):
            continue
        if function_names is not None and call.partition("(")[0] not in function_names:
            continue
        remainder = line[offset:]
        if "raise" in separator["operator"] and (exception := _EXCEPTION_NAME.match(remainder)):
            yield RaisesExample(call, exception[1])
        elif expected := _find_value(remainder):
            offset += len(expected)
            yield ValueExample(call, convert_json_constants(expected))
        else:
            yield UnparsedExample(f"{call} {separator['operator']} {remainder[:200]}")


def convert_json_constants(source: str) -> str:
    """Replace true, false and null outside string literals."""
    token = rf"{STRING_PATTERN}|\w+"
    return re.sub(token, lambda match: _JSON_CONSTANTS.get(match[0], match[0]), source)


def _find_call(text: str) -> str | None:
    """Return the call that `text` ends with, if its arguments are concrete values."""
    starts = [match.start() for match in _CALL_START.finditer(text)]
    for start in dict.fromkeys(starts[:_MAX_CANDIDATE_COUNT] + starts[-_MAX_CANDIDATE_COUNT:]):
        call = convert_json_constants(text[start:])
        if isinstance(node := parse_expression(call), ast.Call):
            is_signature = text[:start].endswith("def ")
            return None if is_signature or has_free_variables(node) else call
    return None


def _find_value(text: str) -> str | None:
    """Return the longest prefix of `text` that is a value, if only prose or another example follows it."""
    ends = _find_top_level_ends(text)
    for end in reversed(ends):
        value = text[:end].rstrip(" ,.;")
        node = parse_expression(convert_json_constants(value))
        if node and _is_value(node) and not re.match(r"[,.:]?\s*\d", text[len(value) :]):
            return value
    return None


def _find_top_level_ends(text: str) -> list[int]:
    """Return the offsets, outside brackets and strings, at which a value could end."""
    ends, depth = [], 0
    for token in re.finditer(rf"{STRING_PATTERN}|.|$", text):
        if depth == 0 and _VALUE_END.match(text, token.start()):
            ends.append(token.start())
            if len(ends) == _MAX_CANDIDATE_COUNT or token[0] in ("`", ")"):
                break
        if token[0] == "#":
            break
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
    return ends


def _is_value(node: ast.expr) -> bool:
    """False for text that only happens to parse, such as `4, f(3)`, `4 and f(3)`, `4 (even)` or `int`."""
    match node:
        case ast.BoolOp() | ast.Compare() | ast.IfExp() | ast.Name() | ast.Attribute():
            return False
        case ast.Call(func=callee) if not isinstance(callee, ast.Name | ast.Attribute):
            return False
        case ast.Tuple(elts=elements) if node.col_offset == (elements[0].col_offset if elements else -1):
            return all(_is_value(element) and not isinstance(element, ast.Call) for element in elements)
    return not has_free_variables(node)
