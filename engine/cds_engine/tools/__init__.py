"""Running model-written Python: the sandbox, the interpreter and the example verifier."""

lazy from cds_engine.tools.examples.finder import find_examples
lazy from cds_engine.tools.examples.runner import ExampleReport, run_examples
lazy from cds_engine.tools.examples.types import Example
lazy from cds_engine.tools.interpreter import Interpreter, run_program
lazy from cds_engine.tools.results import Limits, ProgramResult
lazy from cds_engine.tools.sandbox.libraries import list_libraries
lazy from cds_engine.tools.sandbox.self_test import check_sandbox

__all__ = [
    "Example",
    "ExampleReport",
    "Interpreter",
    "Limits",
    "ProgramResult",
    "check_sandbox",
    "find_examples",
    "list_libraries",
    "run_examples",
    "run_program",
]
