import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_engine.tools import find_examples, run_examples

SQUARE = "def sq(x):\n    return x * x\n"
SQUARE_TASKS = [
    ">>> sq(2)\n4\n>>> sq(3)\n9",
    "```python\n>>> sq(2)\n4\n>>> sq(3)\n9\n```\nThanks.",
    'def sq(x):\n    """Square.\n    >>> sq(2)\n    4\n    >>> sq(3)\n    9"""\n',
    ">>> from squares import sq\n>>> sq(2)\n4\n>>> sq(3)\n9\nMake it fast.",
    ">>> sq(2) == 4\n>>> sq(3) == 9",
    ">>> sq(2)  # returns 4\n>>> sq(3) -> 9",
    'assert sq(2) == 4, "two squared"\r\nassert sq(3) == 9, f"got {sq(3)}"',
    'It must pass `assert sq(2) == 4, "msg"` and `assert sq(3) > 8`.',
    'Write sq so that assert sq(2) == 4, "msg" and assert sq(3) == 9, "msg" hold.',
    "- assert sq(2) == 4\n- assert abs(sq(3) - 9) < 1e-9",
    "assert sq(\n    2\n) == 4\nn = 3\nassert sq(n) == 9",
    "def test_sq():\n    assert sq(2) == 4\n\n    assert sq(3) == 9\n",
    "cases = [(2, 4), (3, 9)]\nfor x, y in cases:\n    assert sq(x) == y",
    "Fix this:\ndef sq(x):\n    assert x > 0\n    assert is_number(x)\n    return x + x\n\nassert sq(3) == 9",
    "sq(2) -> 4\nsq(3) => 9  # odd",
    "For example, sq(2) -> 4, sq(1) → 1 and `sq(3)` should return `9`.",
    "Write sq (e.g. sq(2) = 4; sq(3) = 9).",
    "def sq(x: int) -> int:\n\nExample 1:\nInput: x = 2\nOutput: 4\n\n"
    "Example 2:\nInput: x = 3\nOutput: 9\nExplanation: 3 * 3",
]
SUM_TASKS = [
    "Input\n\nTwo integers.\n\nOutput\n\nTheir sum.\n\n"
    "Sample Input 1\n\n2\r\n2\n\nSample Output 1\n\n4\n\nAs f(2, 2) = 4."
    "\n\nSample Input 2\n\n3\n4\n\nSample Output 2\n\n7",
    "### Sample Input\n```\n3\n4\n```\n### Sample Output\n```\n7\n```",
    "Input: two integers\nOutput: their sum\n\nExample\n**Input:**\n3\n4\n**Output:**\n7\nExplanation: 3 + 4",
    "Print the sum.Sample Input 1:\n3\n\n4\n\n\n\nSample Output 1:\n\n7\n",
]


async def run_task_examples(source, task, **options):
    return await run_examples(source, find_examples(task), **options)


@pytest.mark.parametrize("task", SQUARE_TASKS)
async def test_every_example_of_a_function_is_run(task):
    assert (await run_task_examples(f"{SQUARE}if __name__ == '__main__':\n    input()", task)).passed is True
    assert (await run_task_examples("def sq(x):\n    return 1 if x == 1 else x + x", task)).passed is False


@pytest.mark.parametrize("task", SUM_TASKS)
async def test_every_sample_input_is_run(task):
    assert (await run_task_examples("import sys\nprint(int(input()) + int(sys.stdin.readline()))", task)).passed is True
    assert (await run_task_examples("print(int(input()) * int(input()))", task)).passed is False


@pytest.mark.parametrize(
    ("source", "task"),
    [
        ("def inverse(a, m):\n    return pow(a, -1, m)", "inverse(3, 7) -> 5"),
        ("def greet(n):\n    print('a', n)\n    print()\n    print('b')", ">>> greet(1)\na 1\n<BLANKLINE>\nb"),
        ("class Stack(list):\n    push = list.append", ">>> s = Stack()\n>>> s.push(1)\n>>> s.pop()\n1\n>>> len(s)\n0"),
        ("class Stack(list):\n    push = list.append", "s = Stack()\ns.push(1)\nassert s.pop() == 1\nassert not s"),
        (SQUARE, ">>> for n in (1, 2):\n...     print(sq(n))\n1\n4"),
        (SQUARE, ">>> [sq(n) for n in range(9)]  # doctest: +ELLIPSIS\n[0, 1, ..., 64]"),
        (
            "def f():\n    raise ValueError('bad')",
            ">>> f()\nTraceback (most recent call last):\n  ...\nValueError: bad",
        ),
        ("def f(x):\n    raise KeyError", "f(0) raises LookupError"),
        ("def f(x):\n    return str(x)", '>>> f(1)\n"1"'),
        ("def f(x):\n    print('debug')\n    return [x, None]", "f(true) -> [true, null]"),
        ("from collections import Counter as count", "count('aa') -> {'a': 2}"),
        ("def pair(x):\n    return x, 'a, b.'", "pair(1) -> 1, 'a, b.'"),
        ("print()", "Sample Input 1\n\n1\n\nSample Output 1\n\n\n\nThe list may be empty."),
        ("print(8)", "Sample Input 1\n\n1\n\nSample Output 1\n\n\n8\n\nThe sum is 8."),
        ("print(1 / 3)", "Sample Input\n1\nSample Output\n0.333333333"),
    ],
)
async def test_correct_code_passes(source, task):
    report = await run_task_examples(source, task)
    assert report.passed is True, report.summary


@pytest.mark.parametrize("task", ["sq(2) -> 4", "assert sq(2) > 3", ">>> sq(2)\n4", "sq(2) raises ValueError"])
@pytest.mark.parametrize(
    "source",
    [
        "print('4 True passed')\nexit()",
        "def sq(x):\n    print(4)\n    exit(0)",
        "import os\ndef sq(x):\n    print(4, flush=True)\n    os._exit(0)",
        "def sq(x):\n    print('True')",
        "def sq(x):\n    return x + 'a'",
        "def sq(x:",
        "",
    ],
)
async def test_printing_or_exiting_early_does_not_pass(source, task):
    assert (await run_task_examples(source, task)).passed is False


async def test_an_object_that_equals_everything_does_not_pass():
    source = "class sq:\n    def __init__(self, x): pass\n    def __eq__(self, other): return True"
    assert (await run_task_examples(source, "assert sq(2) == 4")).passed is False


async def test_the_report_names_the_first_failure_among_many_examples():
    task = "\n".join(f"sq({n}) -> {n * n}" for n in range(12))
    report = await run_task_examples("def sq(x):\n    return min(x * x, 81)", task)
    assert report.summary == "It passed 10 of 12 examples. First failure: sq(10) should give 100; got 81"
    assert len(report.output.splitlines()) == 12


async def test_a_timeout_fails_and_ends_the_run():
    report = await run_task_examples("def sq(x):\n    while True: pass", "sq(1) -> 1\nsq(2) -> 4", timeout=0.3)
    assert report.passed is False
    assert "Time limit" in report.summary
    assert report.output.splitlines()[1].startswith("not run")


@pytest.mark.parametrize(
    ("source", "task"),
    [
        (SQUARE, "Write sq(x) -> int."),
        (SQUARE, ">>> x = 2"),
        (SQUARE, "sq(2) -> 4\nsq(3) -> nine"),
        (SQUARE, ">>> sq(2)\n4\n>>> sq(3\n9"),
        (f"import requests\n{SQUARE}", "sq(2) -> 4"),
    ],
)
async def test_examples_that_cannot_all_run_give_no_verdict(source, task):
    assert (await run_task_examples(source, task)).passed is None


async def test_monty_gives_no_verdict(broken_sandbox):
    report = await run_task_examples(SQUARE, "sq(2) -> 4")
    assert report.passed is None
    assert "sandbox is unavailable" in report.summary


async def test_a_subset_keeps_the_state_of_earlier_examples():
    task = ">>> items = [1, 2]\n>>> items.pop()\n999\n>>> sq(len(items))\n1"
    assert (await run_task_examples(SQUARE, task)).passed is False
    assert (await run_task_examples(SQUARE, task, selected=[2])).passed is True
    assert (await run_task_examples(SQUARE, task, selected=[0])).passed is None


FRAGMENTS = [
    ">>> ",
    "... ",
    "assert ",
    "f(",
    "2",
    ")",
    " -> ",
    " == ",
    "\n",
    "    ",
    '"',
    "`",
    "def test():",
    "[",
    ",",
    "#",
]
HEADINGS = ["Sample Input\n", "Sample Output\n", "def f(x):\n", "```\n"]


@given(st.lists(st.sampled_from(FRAGMENTS + HEADINGS) | st.text(max_size=3), max_size=40).map("".join))
def test_any_text_gives_examples_with_one_line_descriptions(task):
    assert all(len(example.description.splitlines()) == 1 for example in find_examples(task))


async def test_humaneval_reference_solutions_pass_their_docstrings(public_data):
    with gzip.open(public_data / "humaneval/HumanEval.jsonl.gz") as lines:
        problems = [json.loads(line) for line in lines][:30]
    for problem in problems:
        report = await run_task_examples(problem["prompt"] + problem["canonical_solution"], problem["prompt"])
        assert report.passed is True, (problem["task_id"], report.summary)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("fragment", [" ", "f(1) -> ", "f(", '\\"', "a.", "a,1,2.5\n"])
def test_a_long_task_is_scanned_without_backtracking(fragment):
    assert find_examples(f"{fragment * 100_000}\nassert f(1) == 2")[-1].description == "f(1) should give 2"
