"""Imports point one way and have no cycles, and importing the engine has no effects."""

import ast
import os
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import cds_engine

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORIES = (ROOT / "engine" / "cds_engine", ROOT / "cds_tui")
TERMINAL_LIBRARIES = ("textual", "rich", "prompt_toolkit", "click", "curses", "pygments", "cds_tui")
# From the bottom up. A package may import those of earlier layers, and none of its own layer.
LAYERS = {
    "cds_engine": [
        "errors",
        "core answers",
        "storage models tools",
        "runtime",
        "methods",
        "events answering context values",
        "api",
    ],
    "cds_tui": ["signals", "text", "config", "views", "export", "chat", "screen repl server bench", "cli", "__main__"],
}


def is_within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def list_imports(directory):
    """Return pairs of a module and a dotted name that it imports, lazily or not."""
    pairs = []
    for path in sorted(directory.rglob("*.py")):
        *package, stem = path.relative_to(directory.parent).with_suffix("").parts
        module = ".".join([*package, stem]).removesuffix(".__init__")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                pairs += [(module, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), ".".join(package))
                pairs += [(module, f"{source}.{alias.name}") for alias in node.names]
    assert pairs
    return pairs


ENGINE_IMPORTS, FRONT_END_IMPORTS = map(list_imports, PACKAGE_DIRECTORIES)


@pytest.mark.parametrize(("root", "imports"), [("cds_engine", ENGINE_IMPORTS), ("cds_tui", FRONT_END_IMPORTS)])
def test_packages_import_only_lower_layers(root, imports):
    levels = {package: level for level, layer in enumerate(LAYERS[root]) for package in layer.split()}
    edges = {
        (module.split(".")[1], name.split(".")[1])
        for module, name in imports
        if "." in module and is_within(name, root)
    }
    assert {
        (source, target) for source, target in edges if source != target and levels[target] >= levels[source]
    } == set()


@pytest.mark.parametrize("imports", [ENGINE_IMPORTS, FRONT_END_IMPORTS], ids=["engine", "front ends"])
def test_modules_have_no_import_cycle(imports):
    graph = {module: set() for module, _ in imports}
    for module, name in imports:
        graph[module].add(name if name in graph else name.rpartition(".")[0])
    # The root package loads `api` on first use, so `from cds_engine import events` in `api` is no cycle.
    graph.pop("cds_engine", None)
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)


@pytest.mark.parametrize("directory", PACKAGE_DIRECTORIES, ids=lambda directory: directory.name)
def test_a_package_has_at_most_eight_top_level_modules(directory):
    assert len(list(directory.glob("*.py"))) <= 8


def test_the_documented_import_paths_give_the_public_objects():
    from cds_engine.answering import outcome_of
    from cds_engine.context import Context
    from cds_engine.models.base import Message
    from cds_engine.values import Outcome, Plan

    for value in (outcome_of, Context, Message, Outcome, Plan):
        assert value is getattr(cds_engine, value.__name__)


def test_the_engine_imports_no_terminal_library():
    assert [(module, name) for module, name in ENGINE_IMPORTS if is_within(name, *TERMINAL_LIBRARIES)] == []


def test_front_ends_use_only_the_engines_public_names():
    pairs = [(module, name) for module, name in FRONT_END_IMPORTS if name.startswith("cds_engine.")]
    assert [(module, name) for module, name in pairs if name.split(".")[1] not in cds_engine.__all__] == []


def test_importing_the_engine_and_its_names_has_no_side_effects(tmp_path):
    program = """
import os, sys

def refuse_effects(event, args):
    writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
    assert not writes and event not in ("os.mkdir", "socket.connect", "subprocess.Popen"), (event, args)

sys.addaudithook(refuse_effects)
import cds_engine
assert "pydantic" not in sys.modules
from cds_engine import *
Settings(), Session(), [load_method(name) for name in method_names()]
heavy = {"textual", "litellm", "rich", "numpy", "huggingface_hub", "xllamacpp"} & set(sys.modules)
assert not heavy, heavy
"""
    environment = {**os.environ, "HOME": str(tmp_path)}
    result = subprocess.run([sys.executable, "-Bc", program], capture_output=True, cwd=tmp_path, env=environment)
    assert (result.stderr, result.stdout, result.returncode) == (b"", b"", 0)
    assert list(tmp_path.iterdir()) == []
