"""How often the grader agrees with published grades, and whether HumanEval's reference solutions pass.

    python -m benchmarks.grading GSM8K_SOLUTIONS MATH_REPLIES HUMANEVAL [--show]

GSM8K_SOLUTIONS   openai/grade-school-math: grade_school_math/data/example_model_solutions.jsonl
MATH_REPLIES      QwenLM/Qwen2.5-Math: evaluation/data/eval_rm_maj_example/math_cot_100.jsonl
HUMANEVAL         openai/human-eval: data/HumanEval.jsonl.gz
"""

import argparse
import re
from pathlib import Path
from typing import Any, NamedTuple

from cds_engine.answers import short_answer
from cds_tui.bench.grading import grade_response
from cds_tui.bench.readers import read_questions
from cds_tui.bench.rows import read_rows


class GradedReply(NamedTuple):
    response: str
    answer: str
    correct: bool


def read_records(path: Path) -> list[dict[str, Any]]:
    return [row.values for row in read_rows(path, lambda names: True)]


def read_gsm8k_replies(path: Path) -> list[GradedReply]:
    return [
        GradedReply(reply["solution"], record["ground_truth"].rpartition("A: ")[2], reply["is_correct"])
        for record in read_records(path)
        for reply in record.values()
        if isinstance(reply, dict)
    ]


def read_math_replies(path: Path, gold: str) -> list[GradedReply]:
    """The published grades were given against `gt`, a stripped form of the data set's own `answer`."""
    return [
        GradedReply(response, record[gold], score)
        for record in read_records(path)
        for response, score in zip(record["response"], record["score"], strict=True)
    ]


def remove_markers(response: str) -> str:
    """Remove the answer line, the calculator's notes, the box and the words "answer is"."""
    response = re.sub(r"\nA: .*\s*$|<<[^<>]*>>", "", response)
    response = re.sub(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}", r"\1", response)
    return re.sub(r"(?i)\b(?:final )?answer\b", "result", response)


def print_agreement(name: str, replies: list[GradedReply], show: bool) -> None:
    differing = [reply for reply in replies if grade_response(reply.response, reply.answer) != reply.correct]
    agreed, stricter = len(replies) - len(differing), sum(reply.correct for reply in differing)
    share = f"{agreed}/{len(replies)} = {agreed / len(replies):.2%}"
    print(f"{name:20} {share:20} only they accept {stricter}, only we accept {len(differing) - stricter}")
    for response, answer, correct in differing if show else []:
        print(f"    published {correct}, gold {answer!r}, found {short_answer(response)!r}: {response[-130:]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("gsm8k_solutions", "math_replies", "humaneval"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--show", action="store_true", help="print each disagreement")
    paths = parser.parse_args()
    for name, replies in (
        ("GSM8K", read_gsm8k_replies(paths.gsm8k_solutions)),
        ("MATH", read_math_replies(paths.math_replies, "gt")),
    ):
        print_agreement(name, replies, paths.show)
        unmarked = [reply._replace(response=remove_markers(reply.response)) for reply in replies]
        print_agreement(f"{name}, no markers", unmarked, paths.show)
    print_agreement("MATH, raw gold", read_math_replies(paths.math_replies, "answer"), paths.show)
    questions = read_questions(paths.humaneval)
    solutions = [record["prompt"] + record["canonical_solution"] for record in read_records(paths.humaneval)]
    print(f"HumanEval references {sum(map(grade_response, solutions, questions, strict=False))}/{len(questions)} pass")


if __name__ == "__main__":
    main()
