"""An evidence label is true of the text that the user sees."""

from itertools import repeat

import pytest

from cds_engine import Capabilities, Force
from tests.methods.evidence_helpers import (
    INCONCLUSIVE,
    build_answer_reply,
    create_code_model,
    format_code_block,
    solve_with_evidence,
)
from tests.scripted import (
    Gate,
    ScriptedModel,
    build_comparison_reply,
    build_profile_reply,
    build_review_reply,
    build_unsolved_review,
    create_scripted_session,
    wait_until,
)

SQUARE = "def sq(x):\n    return x * x"
SQUARE_TASK = "Write sq(x).\n>>> sq(2)\n4\n>>> sq(3)\n9\n>>> sq(-1)\n1\n"
BUG_REPORT = "Fix this:\ndef mean(xs):\n    return sum(xs) // len(xs)\n\n>>> mean([1, 2])\n1\n\nI expected 1.5"


def create_voting_model(worker_answer, attempt_answer, **replies):
    """A model whose worker and whose attempts in prose each keep to one answer."""
    return ScriptedModel(
        open=[build_profile_reply(demand=["logic 3"])],
        work=repeat(f"FINAL ANSWER: {worker_answer}"),
        attempt=[f"FINAL ANSWER: {attempt_answer}", *[INCONCLUSIVE] * 9],
        **replies,
    )


@pytest.mark.parametrize("max_rounds", [1, 12])
async def test_the_text_the_short_answer_and_the_label_agree(max_rounds):
    model = ScriptedModel(
        work=repeat(build_answer_reply(381)),
        review=repeat(build_review_reply(answer="391")),
        program=[format_code_block("print(17 * 23)")],
        attempt=repeat(build_answer_reply(391)),
    )
    result, _ = await solve_with_evidence(model, "What is 17 * 23?", max_rounds=max_rounds)
    assert (result.answer, result.short_answer, result.evidence) == ("391\nI counted them.", "391", "checked")
    assert result.rivals == ("381",)


async def test_a_split_vote_is_solved_and_unsettled():
    result, _ = await solve_with_evidence(create_voting_model(41, 42))
    assert (result.status, result.evidence, result.answer, result.rivals) == ("solved", "unsettled", "41", ("42",))


@pytest.mark.parametrize(
    ("question", "work", "program", "expected"),
    [
        ("What is 3/4 ÷ 1/2?", "FINAL ANSWER: 1.5", "print((3 / 4) / (1 / 2))", "1.5"),
        ("101 + 11", "FINAL ANSWER: 1000", "print(f'{0b101 + 0b11:b}')", "1000"),
        ("It is -5 degrees and warms by 8. What now?", "−5 + 8 = 3\nFINAL ANSWER: 3", "print(-5 + 8)", "3"),
    ],
)
async def test_no_pattern_recalculates_the_question_or_the_work(question, work, program, expected):
    model = ScriptedModel(
        open=[build_profile_reply(kind="chat")], write_up=["Noted."], work=[work], program=[format_code_block(program)]
    )
    model.capabilities = Capabilities(examples=True)
    async with create_scripted_session(model) as session:
        await session.ask("We work in binary." if expected == "1000" else "Hello!")
        result = await session.ask(question)
    assert (result.answer, result.evidence, result.rivals, result.rounds) == (expected, "checked", (), 1)


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        (SQUARE_TASK, format_code_block("def sq(x):\n    return 4 if x == 2 else x + ''")),
        (
            "Write sq(x).\n" + "".join(f">>> sq({n})\n{n * n}\n" for n in range(1, 13)),
            format_code_block("def sq(x):\n    return min(x * x, 100)"),
        ),
        (
            SQUARE_TASK,
            f"{format_code_block(SQUARE + '  # A longer draft.')}\n"
            f"FINAL ANSWER:\n{format_code_block('def sq(x): return 2 * x')}",
        ),
        (
            SQUARE_TASK,
            f"Use this:\n{format_code_block('def sq(x): return 2 * x')}\n"
            f"Not this:\n{format_code_block(SQUARE + '  # Longer.')}",
        ),
    ],
    ids=["raises", "last-two-of-twelve-fail", "wrong-final-block", "wrong-first-block"],
)
async def test_code_is_tested_only_if_the_code_shown_passed_every_example(task, answer):
    result, turn = await solve_with_evidence(create_code_model(answer), task, max_rounds=1)
    assert turn.checks
    assert result.evidence in ("unsettled", "judged")


@pytest.mark.parametrize(("operator", "expected"), [("/", "tested"), ("//", "unsettled")])
async def test_an_example_that_shows_the_bug_is_not_the_specification(operator, expected):
    answer = format_code_block(f"def mean(xs):\n    return sum(xs) {operator} len(xs)")
    task = f"{BUG_REPORT}, and this must hold:\n>>> mean([2, 3])\n2.5\n"
    result, _ = await solve_with_evidence(create_code_model(answer, wrong_examples=[1]), task, max_rounds=1)
    assert result.evidence == expected


@pytest.mark.parametrize("operator", ["/", "//"])
async def test_a_bug_report_alone_neither_fails_the_fix_nor_tests_the_bug(operator):
    answer = format_code_block(f"def mean(xs):\n    return sum(xs) {operator} len(xs)")
    result, _ = await solve_with_evidence(create_code_model(answer, wrong_examples=[1]), BUG_REPORT)
    assert (result.answer, result.evidence, result.rounds) == (answer, "judged", 1)


@pytest.mark.parametrize(
    ("task", "source"),
    [
        ('Write sq.\nassert sq(2) == 4, "msg"', SQUARE),
        ("Write greet.\n>>> greet('Ann')\nHi, Ann\n", "def greet(name):\n    print('Hi,', name)"),
        ("Write push.\n>>> s = []\n>>> push(s, 1)\n>>> s\n[1]\n", "def push(stack, x):\n    stack.append(x)"),
        ("Write inverse.\n>>> inverse(3, 7)\n5\n", "def inverse(a, m):\n    return pow(a, -1, m)"),
        (
            "Add them.\nSample Input 1\n\n2 3\n\nSample Output 1\n\n5\n",
            "import sys\nprint(sum(map(int, sys.stdin.read().split())))",
        ),
    ],
    ids=["assert-message", "prints", "keeps-state", "modular-inverse", "stdin"],
)
async def test_correct_code_is_tested(task, source):
    result, _ = await solve_with_evidence(create_code_model(format_code_block(source)), task)
    assert (result.evidence, result.rounds) == ("tested", 1)


async def test_a_worker_that_copies_the_programs_result_does_not_check_it():
    model = ScriptedModel(work=[build_answer_reply(41), build_answer_reply(42)], attempt=repeat(INCONCLUSIVE))
    result, _ = await solve_with_evidence(model)
    assert "A program gives 42" in model.get_last_messages("work")[1]
    assert (result.short_answer, result.evidence) == ("42", "unsettled")


@pytest.mark.parametrize("source", ["print(42 * 1)", "answer = 42\nprint(answer + 0)"])
async def test_a_program_that_contains_its_result_is_no_check(source):
    result, _ = await solve_with_evidence(ScriptedModel(program=[format_code_block(source)]))
    assert (result.short_answer, result.evidence) == ("42", "agreed")


async def test_a_forced_write_up_receives_the_programs_result():
    gate = Gate()
    model = ScriptedModel(work=["I am stuck.", ["Still stuck", gate]], review=[build_unsolved_review()])
    async with create_scripted_session(model) as session:
        run = session.ask("What is 6 * 7?")
        await gate.reached.wait()
        await wait_until(session, lambda turn: turn.checks)
        run.send(Force())
        assert (await run).status == "forced"
    assert "A program gives 42." in model.get_last_messages("write_up")[0]


@pytest.mark.parametrize(
    ("first", "second"), [("No", "False"), ("2 hours", "120 minutes"), ("x+1", "1+x"), ("3 and -3", "±3"), ("B", "12")]
)
async def test_equivalent_answers_agree_with_no_comparison_call(first, second):
    model = create_voting_model(first, second)
    result, _ = await solve_with_evidence(model, "Which is it?\nA) 6\nB) 12")
    assert (result.evidence, result.rivals, len(model.requests)) == ("agreed", (), 4)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("$20 profit", "$20 loss"),
        ("12 MB", "12 GB"),
        ("60 mph", "60 km/h"),
        ("$5", "5 cents"),
        ("0.5%", "0.5"),
        ("A) $6, B) $12", "A) $6, B) $10"),
        ("Co", "CO"),
    ],
)
async def test_different_answers_never_agree_by_code(first, second):
    model = create_voting_model(first, second, compare=repeat(build_comparison_reply(same=False)))
    result, _ = await solve_with_evidence(model, max_rounds=1)
    assert (result.evidence, result.rivals) == ("unsettled", (second,))


@pytest.mark.parametrize(("same", "expected"), [(True, "agreed"), (False, "unsettled")])
async def test_the_evaluator_compares_answers_that_code_cannot(same, expected):
    model = create_voting_model("the butler", "Jeeves", compare=[build_comparison_reply("butler", "Jeeves", same=same)])
    result, _ = await solve_with_evidence(model, max_rounds=1)
    assert (result.evidence, model.call_names.count("compare")) == (expected, 1)


@pytest.mark.parametrize(("first", "second"), [("12 MB", "12 GB"), ("Ann has the most, 12", "Bo has more with 13")])
async def test_the_evaluators_same_cannot_override_a_difference_that_code_finds(first, second):
    model = create_voting_model(first, second, compare=repeat(build_comparison_reply("12", "13", same=True)))
    result, _ = await solve_with_evidence(model, max_rounds=1)
    assert result.evidence == "unsettled"
