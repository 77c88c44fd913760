"""Answer extraction, answer comparison and code blocks."""

from cds_engine.answers.code_blocks import CodeBlock, find_code_blocks
from cds_engine.answers.comparison import answer_key, compare_answers, same_answer
from cds_engine.answers.extraction import short_answer, strip_thinking
from cds_engine.answers.notation import UNSPACED, split_words
from cds_engine.answers.numbers import Comparison, find_number
from cds_engine.answers.sections import final_section, starts_with_marker
from cds_engine.answers.units import split_unit

__all__ = [
    "UNSPACED",
    "CodeBlock",
    "Comparison",
    "answer_key",
    "compare_answers",
    "final_section",
    "find_code_blocks",
    "find_number",
    "same_answer",
    "short_answer",
    "split_unit",
    "split_words",
    "starts_with_marker",
    "strip_thinking",
]
