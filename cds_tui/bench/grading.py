"""Whether a reply is correct. Code, and formulas that the engine cannot decide, are graded in another process."""

import asyncio
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from cds_engine import CdsError, answer_key, compare_answers, same_answer, short_answer, split_unit
from cds_tui.bench.answer_heuristics import guess_letter, guess_phrases, guess_value
from cds_tui.bench.latex import check_latex, is_same_formula
from cds_tui.bench.programs import check_code_grader, grade_program
from cds_tui.bench.question import Question
from cds_tui.bench.readers import extract_gold_answer
from cds_tui.bench.rows import format_cell, parse_answer_cell, prefix_error_location, read_rows

# Not the loop's default pool, where a queue of slow gradings would delay DNS lookups for model calls.
_POOL = ThreadPoolExecutor(os.cpu_count() or 1, thread_name_prefix="grading")
# A variable, or words that change the value of the number before them.
_NOT_A_UNIT = re.compile(
    r"^(?![ghlmsAFJLNVW])[a-zA-Zα-ω](?:$|[-/^])|^\W [a-zA-Z]$|^(?:xy|ab|squared|cubed|third|fifth)$"
    r"|\b(?:sqrt|root|sin|cos|tan|log|ln|factorial|or|not|plus|minus|below zero|half|halves)\b"
    r"|\b(?:third|fourth|fifth|sixth|eighth|ten|tenth|hundredth)s\b"
)


def check_graders(questions: Iterable[Question]) -> None:
    """Raise if these questions cannot be graded here. Call it before any model call."""
    for question in questions:
        if question.tests:
            asyncio.run(check_code_grader())
        elif not question.choices and _needs_math_verify(question.answer):
            check_latex()


def grade_response(response: str, expected: Question | str) -> bool:
    verdict = _prepare_grade(response, expected)
    return verdict if isinstance(verdict, bool) else _POOL.submit(verdict).result()


async def grade_response_async(response: str, expected: Question | str) -> bool:
    """Like `grade_response`, but whatever needs another process waits in a thread."""
    verdict = _prepare_grade(response, expected)
    return verdict if isinstance(verdict, bool) else await asyncio.get_running_loop().run_in_executor(_POOL, verdict)


def grade_file(path: Path) -> Iterator[dict[str, Any]]:
    """Each row of a file of `response` and `answer`, with `correct` added."""
    for row in read_rows(path, lambda names: "response" in names and "answer" in names):
        with prefix_error_location(path, row.line):
            values = row.normalize_columns()
            answer = parse_answer_cell(values.get("answer"), row.separator)
            if not answer:
                raise CdsError("the answer is missing or empty.")
            if "response" not in values or isinstance(values["response"], list | dict):
                raise CdsError("the response is missing or is not text.")
            correct = grade_response(format_cell(values["response"]), answer)
        yield row.values | {"correct": correct}


def _prepare_grade(response: str, expected: Question | str) -> bool | Callable[[], bool]:
    """Return the grade, or a function that computes it in another process."""
    question = expected if isinstance(expected, Question) else Question("", "", extract_gold_answer(expected))
    if tests := question.tests:
        return lambda: asyncio.run(grade_program(response, tests))
    gold, marked = question.answer, short_answer(response)
    if question.choices:
        return _find_choice(response, marked, question.choices) == gold
    if marked and same_answer(marked, gold):
        return True
    if not split_unit(gold) and not _is_formula(gold):
        return any(_is_same_text(phrase, gold) for phrase in guess_phrases(response, marked))
    if not (answer := guess_value(response, marked)):
        return False
    if (comparison := compare_answers(answer, gold)) != "unknown":
        return comparison == "equal"
    if _is_same_without_unit(answer, gold):
        return True
    return partial(is_same_formula, gold, answer) if _needs_math_verify(gold) and _is_formula(answer) else False


def _is_same_without_unit(answer: str, gold: str) -> bool:
    """Return whether the numbers are equal and only one side has a unit, which the question then fixes."""
    answer_parts, gold_parts = split_unit(answer), split_unit(gold)
    if not answer_parts or not gold_parts:
        return False
    (number, unit), (gold_number, gold_unit) = answer_parts, gold_parts
    if (unit and gold_unit) or re.match(r"\W \w", gold_unit) or _NOT_A_UNIT.search(unit or gold_unit):
        return False
    # Below 1, a bare number may be the proportion itself: 0.5% is not 0.5.
    if re.match(r"%|per ?cent", unit or gold_unit) and abs(Fraction(answer_key(gold_number).split()[0])) < 1:
        return False
    return same_answer(number, gold_number)


def _needs_math_verify(gold: str) -> bool:
    return _is_formula(gold) and not split_unit(gold)


def _is_formula(text: str) -> bool:
    """Words are kept from math-verify, which drops units and reads "dog" and "god" as the same product."""
    bare = re.sub(r"\\(?:begin|end) ?\{[^{}]*\}|\\[a-zA-Z]+|sqrt|sin|cos|tan|log|\b(?:and|or)\b", "+", text)
    if re.fullmatch(r"[\d ]+(?:[:/-]\d+){2,}|\d+:\d\d.*", text):  # a date or a time
        return False
    if re.search(r"[^\W\d_]{4}|(?:\w |\{ ?)[^\W\d_]{2,}[ },]|\d [^\W\d_]{2}|(?:^|, )\(?\w\) ", bare):
        return False
    return bool(re.search(r"[\d+=^√π∞²³]|\b[a-z] ?[-*/] ?[a-z]\b", bare))


def _is_same_text(text: str, gold: str) -> bool:
    """Commas between words and a leading article are ignored."""
    text, gold = (re.sub(r"(?i:^(?:the|an?) )|,(?= [^\W\d])", "", side.strip("* ")) for side in (text, gold))
    return same_answer(text, gold)


def _find_choice(response: str, marked: str | None, choices: dict[str, str]) -> str | None:
    """Return the letter that the reply gives, or else that of the one option whose text it gives."""
    listing = "\n".join(f"({letter}) {' '.join(text.split())}" for letter, text in choices.items())
    phrases = guess_phrases(response, marked)
    for answer in filter(None, (marked, guess_letter(response, marked), *phrases)):
        letters = [letter for letter in choices if same_answer(answer, letter, listing)] or [
            letter
            for letter, text in choices.items()
            if _is_same_text(answer, text) or _is_same_without_unit(answer, text)
        ]
        if len(letters) == 1:
            return letters[0]
    return None
