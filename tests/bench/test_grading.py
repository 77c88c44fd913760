import asyncio
import json
import sys

import pytest

from cds_engine.errors import CdsError
from cds_tui.bench import latex
from cds_tui.bench.grading import check_graders, grade_file, grade_response, grade_response_async
from cds_tui.bench.question import Question

CHOICE_QUESTION = Question("sky", "", "B", {"A": "red", "B": "deep blue", "C": "12"})


@pytest.mark.parametrize(
    ("response", "expected", "correct"),
    [
        ("She makes $1,200.00 in 3 days.", "3 * 400\n#### 1,200", True),
        ("She makes $1,200.00 in 3 days.", "3", False),
        ("FINAL ANSWER: 25", "025", True),
        ("FINAL ANSWER: 50%", "0.5", True),
        ("FINAL ANSWER: 0.3333333", "1/3", True),
        ("FINAL ANSWER: 0.33", "1/3", False),
        ("FINAL ANSWER: 1000000001", "1000000000", False),
        ("FINAL ANSWER: 5 miles", "5 km", False),
        ("FINAL ANSWER: 3 or 4", "4", False),
        ("FINAL ANSWER: 3:45", "3", False),
        ("", "0", False),
        ("The capital of France is Paris.", "paris", True),
        ("The capital is not Paris.", "Paris", False),
        ("FINAL ANSWER: Lyon\nA common guess is Paris.", "Paris", False),
        ("FINAL ANSWER: god", "dog", False),
        ("FINAL ANSWER: ant, bee, cat", "ant bee cat", True),
        ("FINAL ANSWER: bee ant cat", "ant bee cat", False),
        ("Yes, it does.", "yes", True),
        ("FINAL ANSWER: ] ) >", "] ) >", True),
        ("The answer is (B).", CHOICE_QUESTION, True),
        ("It is deep blue.", CHOICE_QUESTION, True),
        ("FINAL ANSWER: A", CHOICE_QUESTION, False),
        ("FINAL ANSWER: (B) or (C)", CHOICE_QUESTION, False),
        (r"\boxed{\frac{1}{\sqrt{3}}}", r"\frac{\sqrt{3}}{3}", True),
        (r"\boxed{(b+2)(a+5)}", "(a+5)(b+2)", True),
        (r"\boxed{(3,4)}", "(3,4]", False),
        ("FINAL ANSWER: 2x", "2", False),
        ("FINAL ANSWER: 3*sqrt(13)", r"3\sqrt{13}", True),
        ("FINAL ANSWER: (3, π/2)", r"\left( 3, \frac{\pi}{2} \right)", True),
        ("FINAL ANSWER: 2√5", r"\sqrt{20}", True),
        ("FINAL ANSWER: $20 profit", "$20 loss", False),
        ("FINAL ANSWER: 12 MB", "12 GB", False),
        ("FINAL ANSWER: 60 mph", "60 km/h", False),
        ("FINAL ANSWER: $5", "5 cents", False),
        ("FINAL ANSWER: 0.5%", "0.5", False),
        ("FINAL ANSWER: 25%", "25", True),
        ("FINAL ANSWER: A) $6, B) $12", "A) $6, B) $10", False),
        ("FINAL ANSWER: A) $6, B) $12", "12", False),
        ("FINAL ANSWER: Co", "CO", False),
        ("FINAL ANSWER: The gas is Co.", "CO", False),
        ("FINAL ANSWER: 18 furlongs", "18", True),
        ("FINAL ANSWER: $18", "18", True),
        ("FINAL ANSWER: 18 个", "18", True),
        ("FINAL ANSWER: 90", "90^\\circ", True),
        ("FINAL ANSWER: 3 million", "3", False),
        ("FINAL ANSWER: 3万", "3", False),
        ("FINAL ANSWER: 3万元", "30000", True),
        ("FINAL ANSWER: 3 Millionen Euro", "3", False),
        ("FINAL ANSWER: 3 Millionen Euro", "3000000", True),
        ("FINAL ANSWER: 3 mil", "3", False),
        ("FINAL ANSWER: 3 тысячи", "3", False),
        ("FINAL ANSWER: 3k", "3", False),
        ("FINAL ANSWER: $3M", "3", False),
        ("FINAL ANSWER: $3 million", "3,000,000", True),
        ("FINAL ANSWER: It costs 3 million dollars.", "3", False),
        ("FINAL ANSWER: 3千米", "3", True),
        ("FINAL ANSWER: 3 and a half", "3", False),
        ("FINAL ANSWER: 2 hours", "120 minutes", True),
        ("FINAL ANSWER: 2 hours and 30 minutes", "2", False),
        ("FINAL ANSWER: It takes 2 hours and 30 minutes.", "2", False),
        ("FINAL ANSWER: No", "False", True),
        ("FINAL ANSWER: 3 and -3", "±3", True),
        ("FINAL ANSWER: 2,5 Liter, denn 10 / 4 = 2,5.", "2.5", True),
        ("FINAL ANSWER: 2,5 Liter, denn 10 / 4 = 2,5.", "2", False),
        ("FINAL ANSWER: The farmer has 9 sheep left.", "9", True),
        ("FINAL ANSWER: Sie hat 9 Schafe.", "9", True),
        ("FINAL ANSWER: 她还有9只羊。", "9", True),
        ("FINAL ANSWER: Apollo 11", "11", False),
        ("FINAL ANSWER: She has not 12 oranges.", "12", False),
        ("FINAL ANSWER: Nobody has 12.", "12", False),
        ("FINAL ANSWER: Sam has 3 bags of 4 apples. So 3 * 4 = 12 apples left.", "12", True),
        ("FINAL ANSWER: 6 * 7 = 42", "42", True),
        ("FINAL ANSWER: The capital is Paris.", "Paris", True),
        ("FINAL ANSWER: Yes, 7 is prime.", "yes", True),
        ("The radius is √5", "5", False),
        ("The radius is √5.", "\\sqrt{5}", True),
        ("It is 6 − 5i", "6", False),
        ("It is 6 − 5i", "6-5i", True),
        ("y = 2x + 3", "2x", False),
        ("y = 2x + 3", "3", False),
        ("The ratio is 3:4.", "3", False),
        ("So x = 2 and x = 3", "3", False),
        ("The roots are 2 and 3.", "2", False),
        ("FINAL ANSWER: The radius is √5", "5", False),
        ("FINAL ANSWER: The radius is √5.", "\\sqrt{5}", True),
        ("FINAL ANSWER: It is 6 − 5i", "6", False),
        ("FINAL ANSWER: It is 6 − 5i", "6-5i", True),
        ("FINAL ANSWER: y = 2x + 3", "2x", False),
        ("FINAL ANSWER: y = 2x + 3", "3", False),
        ("FINAL ANSWER: The ratio is 3:4.", "3", False),
        ("FINAL ANSWER: So x = 2 and x = 3", "3", False),
        ("FINAL ANSWER: The roots are 2 and 3.", "2", False),
        ("So he pays 60*12=$720 a year", "720", True),
        ("FINAL ANSWER：18。", "18", True),
        ("After 3 weeks, Tom has 21 stamps for his 2 albums.", "21", True),
        ("She pays **$51** for each of the 3 packs.\n\nLet me know if you need 1 more example!", "51", True),
        ("The answer is not 5. It is 6.", "6", True),
        ("<think>The answer is 3.</think>It is -4.", "-4", True),
        ("The capital of Australia is **Canberra**.", "Canberra", True),
        ("答案：B", CHOICE_QUESTION, True),
        ("So \\boxed{x^2}.\n**Answer: B**", CHOICE_QUESTION, True),
        ("Days get shorter, so option B fits best.", CHOICE_QUESTION, True),
        ("The answer is B, the sky.", CHOICE_QUESTION, True),
        ("FINAL ANSWER: B. deep blue", CHOICE_QUESTION, True),
        ("FINAL ANSWER: Deep blue", CHOICE_QUESTION, True),
        ("FINAL ANSWER: not (B)", CHOICE_QUESTION, False),
    ],
)
def test_responses_are_graded(response, expected, correct):
    assert grade_response(response, expected) is correct


async def test_a_formula_that_times_out_is_wrong_and_blocks_no_number(monkeypatch):
    monkeypatch.setattr(latex, "COMPARE_TIMEOUT", 0.5)
    slow_grade = asyncio.create_task(grade_response_async(r"\boxed{9^{9^{9^{9}}}}", "x+1"))
    await asyncio.sleep(0)
    assert await grade_response_async("It is 4.", "4")
    assert not slow_grade.done()
    assert not await slow_grade
    monkeypatch.undo()
    assert await grade_response_async(r"\boxed{1+y}", "y+1")


def test_only_formulas_need_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    check_graders([CHOICE_QUESTION, Question("", "", "1/2"), Question("", "", "Paris")])
    with pytest.raises(CdsError, match=r"\.\[bench\]"):
        check_graders([Question("", "", r"\sqrt{2}")])


def test_a_file_is_graded_row_by_row(tmp_path):
    rows = [{"response": "It is 4.", "answer": 4, "Note": [1]}, {"response": None, "answer": 0}, {"answer": 1}]
    (tmp_path / "replies.jsonl").write_text("\n".join(map(json.dumps, rows)))
    graded = grade_file(tmp_path / "replies.jsonl")
    assert [next(graded), next(graded)] == [rows[0] | {"correct": True}, rows[1] | {"correct": False}]
    with pytest.raises(CdsError, match="line 3: the response is missing"):
        next(graded)


@pytest.mark.parametrize("heading", ["", "FINAL ANSWER: "])
@pytest.mark.parametrize("answer", ["12 (5 red and 7 blue)", "12, because 5 are red and 7 are blue."])
def test_a_reason_after_a_number_counts_the_same_with_or_without_a_heading(heading, answer):
    assert grade_response(heading + answer, "12")
    assert not grade_response(heading + answer, "7")
