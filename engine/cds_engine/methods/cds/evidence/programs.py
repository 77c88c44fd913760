"""Extract and analyse the programs in a model's reply."""

import ast
import re
import warnings

from cds_engine.answers import compare_answers, find_code_blocks, same_answer
from cds_engine.core.state import ProgramRun

MAX_PROGRAM_CHARACTERS = 100_000

_PYTHON_LANGUAGES = ("", "py", "python", "python3")
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_COMPUTATION_NODES = (ast.BinOp, ast.Compare, ast.For, ast.While, ast.comprehension, ast.AugAssign)
_OUTPUT_FUNCTIONS = {"print", "str", "int", "float", "repr", "bool", "format"}


def find_python_blocks(text: str) -> list[str]:
    return [block.code for block in find_code_blocks(text) if block.is_closed and block.language in _PYTHON_LANGUAGES]


def assemble_program(answer: str) -> tuple[str, bool]:
    """The program that `answer` shows, and whether that is unambiguous.

    Blocks that define something are joined in order, and the others are taken for usage or output. It is ambiguous
    if two blocks define one name, or if several blocks are scripts.
    """
    trees = [(code, tree) for code in find_python_blocks(answer) if (tree := _parse_source(code, "exec"))]
    if not (definitions := [(code, names) for code, tree in trees if (names := _list_definitions(tree))]):
        scripts = [code for code, _ in trees if is_computation(code)]
        return "".join(scripts[-1:] or find_python_blocks(answer)[:1]), len(scripts) == 1
    all_names = [name for _, block_names in definitions for name in block_names]
    has_syntax_error = any(
        re.search(r"^(?:def|class) ", code, re.MULTILINE) and not _parse_source(code, "exec")
        for code in find_python_blocks(answer)
    )
    return "\n".join(code for code, _ in definitions), len(all_names) == len(set(all_names)) and not has_syntax_error


def is_output_of(program: ProgramRun, answer: str, task: str) -> bool:
    """Whether `program` computed `answer`, as the last line or the last number of its output."""
    last_line = get_last_line(program.output)
    printed, stated = _NUMBER.findall(last_line)[-1:], _NUMBER.findall(answer.replace(",", ""))
    # Two plain numbers are "unknown" only if one is a rounding of the other.
    has_number = len(stated) == 1 and any(compare_answers(number, stated[0]) != "different" for number in printed)
    return (
        program.status == "succeeded"
        and (is_computation(program.source) or not _NUMBER.search(program.source))
        and (has_number or same_answer(last_line, answer))
        and not embeds_result(program.source, answer, task)
    )


def get_last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()


def embeds_result(program: str, result: str, task: str) -> bool:
    """Whether `result` is a literal of `program` that `task` does not give, as in `print(42 * 1)`."""
    nodes = ast.walk(_parse_source(program, "exec") or ast.Pass())
    # 0, 1 and 2 occur in most computations, and a string may label the branch that a computation chose.
    values = [node.value for node in nodes if isinstance(node, ast.Constant)]
    numbers = [str(number) for number in values if isinstance(number, int | float) and 2 < number < 1e100]
    return any(
        same_answer(number, result.lstrip("-")) and not re.search(rf"(?<!\d){number}(?!\d)", task) for number in numbers
    )


def _list_definitions(tree: ast.AST) -> set[str]:
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return {node.name for node in ast.iter_child_nodes(tree) if isinstance(node, kinds)}


def is_computation(program: str) -> bool:
    """False if `program` only prints literal values."""
    tree = _parse_source(program, "exec")
    nodes = list(ast.walk(tree)) if tree else []
    defined_names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    called = {getattr(node.func, "id", "a method") for node in nodes if isinstance(node, ast.Call)}
    return any(isinstance(node, _COMPUTATION_NODES) for node in nodes) or bool(
        called - _OUTPUT_FUNCTIONS - defined_names
    )


def _parse_source(source: str, mode: str = "eval") -> ast.AST | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, mode=mode) if len(source) <= MAX_PROGRAM_CHARACTERS else None
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None
