"""The name under which a test scripts the reply to a call."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, nodes

from cds_engine.runtime.templates import render_prompt

_NAME_BY_ROLE_AND_LABEL = {
    ("profiler", ""): "open",
    ("controller", ""): "steering",
    ("worker", ""): "work",
    ("worker", "branch"): "work",
    ("worker", "sample"): "work",
    ("assessor", ""): "residuals",
    ("evaluator", ""): "review",
    ("evaluator", "branch"): "rate",
    ("evaluator", "same"): "compare",
    ("checker", "attempt"): "attempt",
    ("checker", "program"): "program",
    ("checker", "critic"): "critic",
    ("checker", "targets"): "target_programs",
    ("checker", "required"): "required_examples",
    ("meta", "plan"): "plan",
    ("meta", "check"): "check",
    ("writer", ""): "write_up",
    ("writer", "forced"): "write_up",
    ("writer", "capped"): "write_up",
}
# Methods that share a role and a label differ in the JSON that they request.
_NAME_BY_SCHEMA_FIELD = {
    "scores": "scores",
    "answer_candidate": "paper_review",
    "followed": "report",
    "strategy": "propose",
}

_TEMPLATES_BY_NAME = {
    "open": ["cds/profiler"],
    "scores": ["cds-paper/profiler"],
    "steering": ["cds-paper/controller"],
    "propose": ["meta-reasoner/controller"],
    "work": ["cds/work", "cds-paper/worker", "cot", "tot/worker", "meta-reasoner/worker", "meta-r1/next"],
    "residuals": ["cds-paper/assessor"],
    "review": ["cds/assess"],
    "paper_review": ["cds-paper/evaluator"],
    "rate": ["tot/evaluator"],
    "report": ["meta-reasoner/evaluator"],
    "compare": ["cds/compare"],
    "attempt": ["cds/attempt"],
    "program": ["cds/program"],
    "critic": ["cds/critic"],
    "target_programs": ["cds/target_programs"],
    "required_examples": ["cds/required_examples"],
    "plan": ["meta-r1/planner"],
    "check": ["meta-r1/checker"],
    "write_up": ["write_up"],
    "again": ["json_again"],
    "continue": ["continue"],
}
MIN_LITERAL_LENGTH = 20
"""A shorter literal, such as "Action:", can occur in a question."""


def classify_request(request):
    """The name of an in-process `Request`, from its role and label."""
    label = request.label.partition("-")[0]
    if request.label.endswith("again"):
        return "again"
    # A continuation keeps the role and the label of the call that it extends.
    if request.messages[-1].content == render_prompt("continue"):
        return "continue"
    fields = request.schema.get("properties", ()) if request.schema else ()
    by_schema = (name for field, name in _NAME_BY_SCHEMA_FIELD.items() if field in fields)
    return next(by_schema, None) or _NAME_BY_ROLE_AND_LABEL.get((request.role, label), f"{request.role}/{label}")


def classify_http_call(call):
    """The name of a fake server's `Call`, from the template that its last message or system message contains.

    A call that matches no template, such as that of the method `direct`, is "untemplated" and has no default reply.
    """
    for text in (call.last, call.system):
        length, name = max(
            (sum(len(literal) for literal in _read_literals(template) if literal in text), name)
            for name, templates in _TEMPLATES_BY_NAME.items()
            for template in templates
        )
        if length:
            return name
    return "untemplated"


@cache
def _read_literals(template):
    source = Path(str(files("cds_engine.prompts")), f"{template}.md").read_text(encoding="utf-8")
    literals = (node.data for node in Environment().parse(source).find_all(nodes.TemplateData))
    lines = {line.strip() for literal in literals for line in literal.splitlines()}
    return [line for line in lines if len(line) >= MIN_LITERAL_LENGTH]
