import json
from dataclasses import replace

import pytest

from cds_engine.errors import CdsError
from cds_tui.bench import programs
from cds_tui.bench.grading import check_graders, grade_response
from cds_tui.bench.question import AssertTests, CaseTests, Question
from cds_tui.bench.readers import read_questions
from tests.tools.fault_injection import break_sandbox


def build_case_question(function, *pairs):
    cases = [{"input": given, "output": expected} for given, expected in pairs]
    return Question("", "", tests=CaseTests(function, (json.dumps(cases),)))


DOUBLE = Question("", "", tests=AssertTests('def f(x):\n    """Double."""\n', "f", "def check(c):\n  assert c(2) == 4"))
CORRECT_SOLUTION = "def f(x):\n    return 2 * x\n"
STDIN = build_case_question(None, ("1 2\n", "3\n"), ("5 5\n", "10\n"))
FUNCTIONAL = build_case_question("pair", ('[1, 2]\n"a"', '[3, "a"]'))
SOLUTION = "class Solution:\n    def pair(self, xs: List[int], s):\n        print('debug')\n        return "


@pytest.mark.parametrize(
    ("reply", "question", "correct"),
    [
        (f"Here:\n```python\n{CORRECT_SOLUTION}```\nUse it so:\n```python\nf(2)\n```", DOUBLE, True),
        ("    return x + x", DOUBLE, True),
        (f"So:\nFINAL ANSWER: ```python\n{CORRECT_SOLUTION}```", DOUBLE, True),
        ("def f(x):\n    exit()", DOUBLE, False),
        (CORRECT_SOLUTION + "if __name__ == '__main__':\n    input()", DOUBLE, True),
        ("def f(x):\n    return x", DOUBLE, False),
        ("", DOUBLE, False),
        ("import sys\nsys.exit(0)\n" + CORRECT_SOLUTION, DOUBLE, False),
        ("def f(x):\n    import os\n    print('passed OK True', flush=True)\n    os._exit(0)", DOUBLE, False),
        ("```py\nprint(sum(map(int, open(0).read().split())))\nexit()\n```\n```\n3\n```", STDIN, True),
        ("print(float(sum(map(int, input().split()))), '')", STDIN, True),
        (
            "import threading\nthreading.Thread(target=lambda: print(eval('+'.join(input().split())))).start()",
            STDIN,
            True,
        ),
        ("print(3)", STDIN, False),
        ("sys.exit(0)", STDIN, False),
        (SOLUTION + "sum(xs), s", FUNCTIONAL, True),
        (SOLUTION + "[0, s]", FUNCTIONAL, False),
        (SOLUTION + "sys.exit(0)", FUNCTIONAL, False),
    ],
)
def test_programs_are_graded_by_their_tests(reply, question, correct):
    assert grade_response(reply, question) is correct


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "hog = bytearray(2 * 2**30)",
        "import os\nos.fork() or os._exit(0)",
        "import os\nfor _ in range(40): os.write(1, bytes(2**20))",
    ],
)
def test_a_correct_solution_fails_when_it_exceeds_a_limit(monkeypatch, code):
    monkeypatch.setattr(programs, "LIMITS", replace(programs.LIMITS, cpu_seconds=1))
    assert not grade_response(f"{CORRECT_SOLUTION}{code}", DOUBLE)


def test_a_blocked_program_times_out(monkeypatch):
    check_graders([DOUBLE])
    monkeypatch.setattr(programs, "TIMEOUT", 0.3)
    assert not grade_response(f"{CORRECT_SOLUTION}import signal\nsignal.pause()", DOUBLE)


def test_the_users_files_and_environment_are_inaccessible(tmp_path, monkeypatch):
    (tmp_path / "private").write_text("text")
    monkeypatch.setenv("PRIVATE", "text")
    assert not grade_response(f"{CORRECT_SOLUTION}open({str(tmp_path / 'written')!r}, 'w')", DOUBLE)
    assert not (tmp_path / "written").exists()
    assert not grade_response(f"{CORRECT_SOLUTION}open({str(tmp_path / 'private')!r})", DOUBLE)
    assert grade_response(f"{CORRECT_SOLUTION}import os\nassert 'PRIVATE' not in os.environ", DOUBLE)


def test_code_is_not_graded_without_the_cpython_sandbox(monkeypatch):
    break_sandbox(monkeypatch)
    with pytest.raises(CdsError, match="Cannot grade code"):
        check_graders([DOUBLE])
    with pytest.raises(CdsError, match="Cannot grade code"):
        grade_response(CORRECT_SOLUTION, DOUBLE)


def test_a_published_problem_is_graded_on_private_cases(public_data):
    [question] = read_questions(public_data / "livecodebench" / "assembled_1873_A.jsonl")
    program = "for _ in range(int(input())):\n    print('YES' if any(map(eq, input(), 'abc')) else 'NO')"
    assert grade_response(program, question)
    assert not grade_response(r"print('YES\nYES\nYES\nNO\nNO\nYES')", question)
