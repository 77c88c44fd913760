import subprocess
import sys
import time
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds_engine.answers import (
    answer_key,
    compare_answers,
    final_section,
    find_code_blocks,
    find_number,
    same_answer,
    short_answer,
    split_unit,
    starts_with_marker,
)

ESSAY = "The republic fell for many reasons, and historians still weigh them against each other. " * 6
QUESTION = "How many legs?\n(A) 4\n(B) 6\n(C) 12\n(D) none of these\n\nGive the letter."
seeded = settings(derandomize=True, deadline=None, max_examples=200)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("2 + 2 = 4\nFINAL ANSWER: 4", "4"),
        ("**Final answer:** $1,200", "$1,200"),
        ("**Final Answer: 12**", "12"),
        ("**FINAL ANSWER:** Canberra", "Canberra"),
        ("**Final Answer**: Canberra\n\nIt has been the capital since 1913.", "Canberra"),
        ("`FINAL ANSWER: 12`", "12"),
        ("### Final Answer\n\n**42**\n\nIt follows from 6 * 7.", "42"),
        ("FINAL ANSWER: 42. This follows from 6 * 7.", "42"),
        ("FINAL ANSWER: 42, since 6 * 7 = 42.", "42"),
        ("FINAL ANSWER: 42\nThis answer is correct.", "42"),
        ("FINAL ANSWER: <42>", "42"),
        (r"FINAL ANSWER: \(\boxed{18}\)", "18"),
        (r"FINAL ANSWER: $\boxed{5}$ million", "5 million"),
        ("FINAL ANSWER:\n\\[\n3\\sqrt{2}\n\\]", r"3\sqrt{2}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"So $\boxed{2}$ and $\boxed{3}$.", "2, 3"),
        ("3 * 6 = 18\r\n#### 18", "18"),
        ("I think the answer is Paris.", "Paris"),
        ("The correct answer is (C).", "(C)"),
        # The last marker wins, whatever its type.
        ("FINAL ANSWER: 7\nWait, that is wrong.\nfinal answer: 8", "8"),
        ("So $\\boxed{E = mc^2}$.\n\n**Answer: D**", "D"),
        ("FINAL ANSWER: 7\nNo: the answer is 8.", "8"),
        ("Answer: 7\nCorrected: \\boxed{8}", "8"),
        # Other languages.
        ("FINAL ANSWER: 2,5 Liter, denn 10 / 4 = 2,5.", "2,5 Liter"),
        ("FINAL ANSWER：18。", "18"),
        ("答案：B", "B"),
        ("所以答案是18。", "18"),
        ("Réponse : 3,5 km.", "3,5 km"),
        ("**Ответ:** 42", "42"),
        # Code is verbatim.
        ("**FINAL ANSWER: `x**2`**", "x**2"),
        ("**FINAL ANSWER: 2**3**", "2**3"),
        ("FINAL ANSWER: `__init__`", "__init__"),
        ("FINAL ANSWER: 4\n```python\nprint('</think>')  # Answer: 5\n```", "4"),
        ("<think>The answer is 3.</think>-4", "-4"),
        # A reply that is only a value.
        ("B", "B"),
        ("**42**", "42"),
        ("18 km/h.", "18 km/h"),
        ("Buenos Aires", "Buenos Aires"),
    ],
)
def test_a_marked_answer_is_extracted(reply, expected):
    assert short_answer(reply) == expected


@pytest.mark.parametrize(
    "answer",
    [
        *("The radius is √5", "It is 6 − 5i", "y = 2x + 3", "3:4", "x = 2 and x = 3", "3 or 4", "Apollo 11"),
        *("The farmer has 9 sheep left", "Yes, if n is odd", "A) $6, B) $12", "a) 6\nb) 12", "x = 2\ny = 3"),
        *(
            "1. Oslo\n2. Bern",
            "5, remainder 2",
            "St. Louis",
            "Gen. Grant",
            "3. Oktober 1990",
            "Bob lies. Ann does not",
            "5. Or 6 in a leap year",
            "J. K. Rowling",
            "The roots are:\n2 and 3",
        ),
    ],
)
def test_an_answer_is_returned_complete(answer):
    assert short_answer(f"Work.\nFINAL ANSWER: {answer}") == answer


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Hello! How can I help you today?",
        "你好！有什么可以帮你的吗？",
        "罗马共和国的灭亡有很多原因。",
        "The radius is √5",
        "18 * 5 = 90\nSo she earns $90 in 5 days.",
        ESSAY + "It was over by 27 BC.",
        "FINAL ANSWER:\n" + ESSAY,
        "FINAL ANSWER: Dear Sir,\n\n" + ESSAY,
        "```python\ndef f():\n    return 1  # the answer is 1\n```\nThis takes 2 steps.",
        "FINAL ANSWER:\n```python\nprint(3)\n```",
        "FINAL ANSWER: ```python\nprint(3)\n```",
        "def f(x):\n    y = 2\n    return 3",
        r"\boxed{1 + ",
    ],
)
def test_unmarked_prose_essays_and_programs_have_no_short_answer(reply):
    assert short_answer(reply) is None


def assert_comparison(first, second, expected, question=""):
    assert (compare_answers(first, second, question), compare_answers(second, first, question)) == (expected, expected)
    assert same_answer(first, second, question) is (expected == "equal")


@pytest.mark.parametrize(
    "group",
    [
        ["1200", "1,200", r"1,\!200", "1.2 thousand", "**1200**", "x = 1200", "1 200", "1.200,0", "１２００", "١٢٠٠"],
        ["$1,200.00", "1200 dollars", r"\$1200", "1200 USD", "120,000 cents"],
        ["1/2", "0.5", "0,5", r"\frac{1}{2}", r"$\dfrac12$", ".50", "½", "50%", "50 percent"],
        ["1 1/2", r"1\frac{1}{2}", "1½", "1.5"],
        ["30000", "3万", "3e4", "3 × 10^4", r"3 \times 10^{4}", "3×10⁴", "30 тысяч"],
        ["2 hours", "120 minutes", "2 h", "2 Stunden", "120分钟", "two hours"],
        ["5 km", "5 kilometres", "5000 m", r"5\text{ km}", "5千米"],
        ["36 km/h", "10 m/s", "36 kilometers per hour"],
        ["2 m²", "20000 cm^2", "2 square meters"],
        ["2,5 Liter", "2.5 L", "2500 mL"],
        ["20 °C", r"20^\circ C", "20 degrees Celsius"],
        ["9 sheep", "9.0 sheep"],
        ["No", "False", "no.", "Nein"],
        ["x+1", "1+x", "$x + 1$", "(x^2-1)/(x-1)"],
        ["y = 2x + 3", "y=3+2x", "2*x+3"],
        ["x**2", "x²", "x^{2}", "`x**2`"],
        ["2√5", r"\sqrt{20}", "2*sqrt(5)", r"\frac{10}{\sqrt5}"],
        ["2π", r"2\pi", "2*pi", "6.2831853"],
        ["6 − 5i", "-5i + 6"],
        ["1024", "2¹⁰", "2^10"],
        ["3 and -3", "±3", r"\pm 3", "x = ±3"],
        ["x = 2 or x = 3", "x = 3 and x = 2", r"\{3, 2\}"],
        ["x = 2, y = 3", "y = 3 and x = 2"],
        ["(1,2)", r"\left( 1, 2 \right)", "(1.0, 4/2)"],
        ["(B)", "B", r"\text{(B)}", "B) the quail", "Option B"],
        ["Paris", "paris.", "PARIS", r"\text{Paris}"],
        ["3 pm", "3 P.M."],
        ["5/6", "0.8333333", "0.8333333333333334"],
        ["0.3", "0.30000000000000004"],
        ["18", "17.999999999999996"],
    ],
    ids=lambda group: group[0],
)
def test_equivalent_answers_are_equal(group):
    for other in group[1:]:
        assert_comparison(group[0], other, "equal")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(("381", "391"), ("3", "-3"), ("2,5", "25"), ("9 sheep", "8 sheep"), ("60 mph", "60 km/h"), ("$5", "5 cents")),
        *(("yes", "False"), ("A", "(B)"), ("x+1", "x+2"), ("(1, 2)", "(2, 1)"), ("√5", "5"), ("6 − 5i", "6")),
        *(("2¹⁰", "210"), ("1000000001", "1000000000"), ("2^300", "2^300+1"), ("1e-9", "2e-9"), ("0.84", "0.82")),
    ],
)
def test_distinct_values_are_different(first, second):
    assert_comparison(first, second, "different")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(("$20 profit", "$20 loss"), ("12 MB", "12 GB"), ("12 MB", "12 Mb"), ("0.5%", "0.5"), ("Co", "CO")),
        *(("A) $6, B) $12", "A) $6, B) $10"), ("A) $6, B) $12", "A"), ("B) $6", "B) $7"), ("(B) or (C)", "B")),
        *(("9 sheep", "9"), ("$18", "18"), ("$5", "€5"), ("3 million", "3"), ("3 pm", "3 am"), ("5 mW", "5 MW")),
        *(("1 month", "30 days"), ("0.83", "5/6"), ("0.83", "0.8333333"), ("1.200", "1200"), ("1 mile", "1.6 km")),
        *(("dog", "god"), ("no", "on"), ("3:4", "3"), ("1/2/2020", "2/4/2020"), ("3-4", "5-6"), ("3x4", "4x3")),
        *(("x = 2", "y = 2"), ("x = 2, y = 3", "3, 2"), ("1, 2", "2, 1"), ("3 or 4", "3 and 4"), ("(1,2)", "(1,2]")),
        *(("sqrt(x^2)", "x"), ("101₂", "1012"), ("C. elegans", "C"), ("It is not 3", "3"), ("1/0", "2/0")),
        *(
            ("Canberra", "Sydney"),
            ("a b c", "c b a"),
            ("A-B-C", "A-C-B"),
            ("3.14 * 2", "2π"),
            ("a rod", "a dor"),
            ("x^2 + C", "x^2 + 1 + C"),
            ("42!", "42"),
            ("2 cm + 1", "2 mc + 1"),
        ),
    ],
)
def test_undecidable_pairs_are_unknown(first, second):
    assert_comparison(first, second, "unknown")


@pytest.mark.parametrize("question", [QUESTION, "How many legs? A. 4 B. 6 C. 12 D. none of these"])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("C", "12", "equal"),
        ("c", "C. 12", "equal"),
        ("None of these", "(D)", "equal"),
        ("B", "12", "different"),
        ("B) 12", "B", "unknown"),
        ("C", "13", "unknown"),
    ],
)
def test_an_option_letter_equals_its_value(question, first, second, expected):
    assert_comparison(first, second, expected, question)


@pytest.mark.parametrize(
    "text",
    ["9^9^9^9", "9**9**9**9", "99999999!", "exp(exp(exp(9)))", "sin(9^99)", "(" * 190 + "1" + ")" * 190, "1e999999"],
)
def test_an_unbounded_expression_is_unknown_immediately(text):
    start = time.process_time()
    assert compare_answers(text, "2+2") == "unknown"
    assert time.process_time() - start < 1


def test_plain_numbers_and_choices_import_no_library():
    program = """
import sys
from cds_engine.answers import compare_answers, short_answer
assert compare_answers(short_answer("FINAL ANSWER: 1,200"), "1/2") == compare_answers("A", "B") == "different"
assert not {"babel", "mpmath", "markdown_it"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(("text", "expected"), [("etwa 0,8.", "4/5"), ("约０.５", "1/2"), ("-2 or so", "-2")])
def test_the_first_number_is_found_in_any_notation(text, expected):
    assert find_number(text) == Fraction(expected)


def test_a_scale_word_is_not_a_unit():
    assert split_unit("$3 million") == ("3 million", "$")
    assert split_unit("3万元") == ("3万", "元")
    assert split_unit("9 sheep") == ("9", "sheep")
    assert split_unit("x + 1") is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No marker.", None),
        (
            "Work.\nFINAL ANSWER:\n# Report\nText.\n## Final Answer\nBuy it.",
            "# Report\nText.\n## Final Answer\nBuy it.",
        ),
        ("FINAL ANSWER:\nText.\n**Final answer:** Buy it.", "Text.\n**Final answer:** Buy it."),
        ("FINAL ANSWER: 7\nWait.\nFINAL ANSWER: 8", "8"),
        ("### Final Answer\nIt is 8.\n\nFINAL ANSWER: 8", "8"),
        ("**FINAL ANSWER: `x**2`**", "`x**2`"),
        ("**FINAL ANSWER: x**2**", "x**2"),
        ("好。FINAL ANSWER：18。", "18。"),
        ("FINAL ANSWER\r\n    a\r\n    b\r\n", "    a\r\n    b"),
        ("FINAL ANSWER:\n```\nFINAL ANSWER: 1\n```", "```\nFINAL ANSWER: 1\n```"),
    ],
)
def test_the_final_section_is_verbatim(text, expected):
    assert final_section(text) == expected


def test_only_a_leading_marker_starts_the_text():
    assert starts_with_marker("\n**Final answer:** 4")
    assert not starts_with_marker("So. FINAL ANSWER: 4")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n```Python run\nx\n```\nb", [("python", "x\n", True)]),
        ("````md\n```\nx\n```\n````", [("md", "```\nx\n```\n", True)]),
        ("1. Step\n   ~~~py\r\n   x\r\n   ~~~", [("py", "x\n", True)]),
        ("```\nx\n```\n```c\ny", [("", "x\n", True), ("c", "y\n", False)]),
        ("Use ```x``` inline.", []),
    ],
)
def test_code_blocks_follow_commonmark(text, expected):
    assert [(block.language, block.code, block.is_closed) for block in find_code_blocks(text)] == expected


@seeded
@given(st.fractions(max_denominator=1000, min_value=-(10**9), max_value=10**9))
def test_a_number_keeps_its_value(number):
    latex = rf"\frac{{{number.numerator}}}{{{number.denominator}}}"
    assert Fraction(answer_key(short_answer(rf"So \boxed{{{latex}}}"))) == number
    assert compare_answers(latex, f"({number}) * 1") == "equal"
    assert compare_answers(latex, f"({number}) + 1") == "different"


PIECES = [
    *(r"\boxed{", r"\frac", "{", "}", "(", ")", "**", "$", "\\[", "final answer:", "answer is ", "####", "```", "`"),
    *("1", "0", ",", ".", "/", " ", "\n", "=", "e", "x", "^", "!", "±", "-", "ln", "km", "万", "A)", "> ", "</think>"),
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join)


@seeded
@given(texts, texts, texts)
def test_any_text_is_parsed_and_compared_symmetrically(first, second, question):
    assert short_answer(first) != "" and final_section(first) != ""
    assert compare_answers(first, second, question) == compare_answers(second, first, question)
    assert same_answer(answer_key(first), answer_key(first))
    assert all(0 <= block.start < block.end <= len(first) for block in find_code_blocks(first))


@pytest.mark.parametrize("piece", PIECES)
def test_a_long_repetitive_reply_takes_linear_time(piece):
    start = time.process_time()
    for text in (piece * 50_000, "**FINAL ANSWER: " + piece * 50_000):
        assert len(short_answer(text) or "") <= 400
        final_section(text)
        assert compare_answers(text, "1", text) == "unknown"
    assert time.process_time() - start < 5
