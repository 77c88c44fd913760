"""Parsing fragments of untrusted text as Python, without running them."""

import ast
import builtins
import warnings

# The closing quote is optional, so that an unclosed string is scanned only once.
STRING_PATTERN = r""""(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?"""


def parse_statements(source: str) -> list[ast.stmt]:
    """Return [] if `source` is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return []


def parse_expression(source: str) -> ast.expr | None:
    match parse_statements(source.strip()):
        case [ast.Expr(value)]:
            return value
    return None


def has_free_variables(node: ast.AST) -> bool:
    """True for `f(n)`; False for `f(2)`, `Stack().pop()` and `f(len)`."""
    nodes = list(ast.walk(node))
    callees = {part for call in nodes if isinstance(call, ast.Call) for part in ast.walk(call.func)}
    names = [name for name in nodes if isinstance(name, ast.Name) and name not in callees]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {argument.arg for argument in nodes if isinstance(argument, ast.arg)}
    return any(name.id not in bound and not hasattr(builtins, name.id) for name in names)


def is_literal(source: str) -> bool:
    expression = parse_expression(source)
    return expression is not None and not any(isinstance(node, ast.Name | ast.Call) for node in ast.walk(expression))
