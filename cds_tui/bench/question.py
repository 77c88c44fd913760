"""A benchmark question and what is needed to grade it."""

from dataclasses import dataclass, field

from cds_engine import Attachment


@dataclass(frozen=True)
class AssertTests:
    """HumanEval's form: `test` defines check(candidate), and `stub` is the code that the model was shown."""

    stub: str
    function: str
    test: str


@dataclass(frozen=True)
class CaseTests:
    """LiveCodeBench's form. With no `function`, cases use standard input and output."""

    function: str | None
    # Kept as published and unpacked for each grading, since a release's cases fill gigabytes.
    packed: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True)
class Question:
    id: str
    """Unique in its file and stable across reads. It may contain any character, so it is not a file name."""
    prompt: str
    answer: str = ""
    """The correct answer: a letter if there are choices, and empty if there are tests."""
    choices: dict[str, str] = field(default_factory=dict)
    tests: AssertTests | CaseTests | None = None
    fields: dict[str, str] = field(default_factory=dict)
    """The row's other short values, such as its difficulty, by which a report can be split."""
    attachments: tuple[Attachment, ...] = ()
