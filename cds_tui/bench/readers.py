"""Questions from the published benchmarks and from the user's own files."""

import hashlib
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from cds_engine import Attachment, CdsError
from cds_tui.bench.cases import unpack_cases
from cds_tui.bench.options import INDEX_COLUMNS, AnswerResolver, read_options
from cds_tui.bench.question import AssertTests, CaseTests, Question
from cds_tui.bench.rows import format_cell, parse_answer_cell, prefix_error_location, read_rows
lazy from cds_engine import read_attachment

type Values = dict[str, Any]

_QUESTION = ("question", "problem", "prompt", "query", "questions", "question_text")
_BEFORE_QUESTION = (
    *("system", "system_prompt", "instruction", "instructions", "background", "passage", "paragraph", "article"),
    *("story", "document", "table", "text", "context", "ctx", "scenario", "premise", "hypothesis", "sentence"),
)
_PROMPT_PARTS = (*_BEFORE_QUESTION, *_QUESTION, "input")
_ANSWER = (
    *("answer", "answerkey", "answer_key", "correct_answer", "final_answer", "expected_answer", "target", "gold"),
    *("expected", "ground_truth", "answers", *INDEX_COLUMNS, "solution", "output", "expected_output"),
)
_ID = ("id", "unique_id", "task_id", "question_id", "record_id")
_KNOWN_COLUMNS = {*_PROMPT_PARTS, *_ANSWER, *_ID, "q", "body", "attachments"}
# Columns that reveal the answer or describe the row. They reach neither the model nor the report.
_OMITTED_COLUMN = re.compile(
    r"answer|solution|explanation|rationale|reasoning|revis|validator"
    r"|(?:^|_)(?:cot|tests?|equation|response|url|meta(?:data)?|canary|notes?|comments?)(?:_|$)"
)
_CODE_COLUMN = re.compile(r"code|content|entry_point")
_DESCRIPTIVE_COLUMN = re.compile(r"(?:^|_)(?:id|source|title|tags|keywords|category|subject|topic|license)(?:_|$)")
_MAX_FIELD_LENGTH = 60
_ADDED_INSTRUCTION = re.compile(r"\nPlease reason step by step.*$")
_PLAIN_NUMBER = re.compile(r"-?[\d,]+(?:\.\d+)?")

_SHORT_FORM = "End your solution with a line of the form `FINAL ANSWER: <answer>`."
_CHOICE_FORM = "End with a line of the form `FINAL ANSWER: <letter>`, giving the letter of the right option."
_CODE_FORM = "Use Python 3 and its standard library only. End with the complete code in one ```python block."


@dataclass(frozen=True)
class _ParsedRow:
    identity: str
    """The text that identifies the question, whatever the seed."""
    question: Question
    """Without its id and fields. If `answer_indexes` is set, its answer is still as the file wrote it."""
    answer_indexes: dict[str, int] | None = None
    option_columns: Sequence[str] = ()


def read_questions(path: Path, seed: int = 0) -> list[Question]:
    """Every question in the file, in order. The seed shuffles options that list the correct answer first."""
    entries: list[tuple[Question, dict[str, int] | None]] = []
    line_by_id: dict[str, int] = {}
    spellings: dict[tuple[str, str], str] = {}
    copy_counts: Counter[str] = Counter()
    resolver = AnswerResolver()
    read_file = cache(lambda name: read_attachment(_confine_path(path.parent, name), name))
    for row in read_rows(path, _is_header):
        with prefix_error_location(path, row.line):
            values = row.normalize_columns()
            parsed = _parse_row(values, row.separator, seed, resolver)
            attachments = _read_attachments(values.get("attachments"), read_file)
            identity = "\n".join([parsed.identity, *(attachment.name for attachment in attachments)])
            question_id = format_cell(_get_first(values, _ID))
            if not question_id:
                # From the text, so that a run resumes correctly after rows are added or moved.
                question_id = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:12]
                copy_counts[question_id] += 1
                question_id += f"-{copy_counts[question_id]}" if copy_counts[question_id] > 1 else ""
            if question_id in line_by_id:
                raise CdsError(f"the id {question_id!r} is already used on line {line_by_id[question_id]}.")
        line_by_id[question_id] = row.line
        # "Easy" and "easy" are one group in a report.
        fields = {
            name: spellings.setdefault((name, text.casefold()), text)
            for name, text in _select_fields(values).items()
            if name not in parsed.option_columns
        }
        entries.append(
            (replace(parsed.question, id=question_id, fields=fields, attachments=attachments), parsed.answer_indexes)
        )
    if not entries:
        raise CdsError(f"{path} contains no questions.")
    questions = []
    for question, indexes in entries:
        with prefix_error_location(path, line_by_id[question.id]):
            answer = ascii_uppercase[resolver.resolve_answer(question.answer, indexes)] if indexes else question.answer
        questions.append(replace(question, answer=answer))
    return questions


def extract_gold_answer(text: str) -> str:
    """GSM8K's answer field is a worked solution that ends in `#### 18`."""
    return text.rpartition("####")[2].strip()


def _read_attachments(value: Any, read_file: Callable[[str], Attachment]) -> tuple[Attachment, ...]:
    """`value` is a list of paths, or a cell with one path or a JSON list."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError):
            value = json.loads(value)
    names = [value.strip()] if isinstance(value, str) and value.strip() else value or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise CdsError("attachments must be a list of paths, relative to this file.")
    return tuple(map(read_file, names))


def _confine_path(directory: Path, name: str) -> Path:
    """A downloaded question file must not be able to send the user's other files to a model."""
    path = (directory / name).resolve() if "\0" not in name else None
    if not path or not path.is_relative_to(directory.resolve()):
        raise CdsError(f"the attachment {name!r} is outside this file's directory; copy it there.")
    return path


def _is_header(names: Collection[str]) -> bool:
    return any(name in names for name in (*_PROMPT_PARTS, "q")) and any(name in names for name in _ANSWER)


def _get_first(values: Values, names: tuple[str, ...]) -> Any:
    return next((values[name] for name in names if name in values), None)


def _get_required(values: Values, name: str) -> str:
    if not format_cell(values.get(name)):
        raise CdsError(f"{name} is missing or empty.")
    return str(values[name])


def _format_value(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else format_cell(value)


def _is_short(text: str) -> bool:
    return len(text) <= _MAX_FIELD_LENGTH and "\n" not in text


def _select_other_columns(values: Values) -> Values:
    return {
        name: value for name, value in values.items() if not (name in _KNOWN_COLUMNS or _OMITTED_COLUMN.search(name))
    }


def _select_fields(values: Values) -> dict[str, str]:
    return {
        name: text
        for name, value in _select_other_columns(values).items()
        if not isinstance(value, list | dict) and not _CODE_COLUMN.search(name)
        if (text := format_cell(value)) and _is_short(text)
    }


def _check_unused_columns(values: Values, option_columns: Sequence[str]) -> None:
    """An unknown column of long text may be part of the question or reveal its answer, so it is an error."""
    for name, value in _select_other_columns(values).items():
        text = _format_value(value)
        is_content = not _is_short(text.replace("\n", " ")) or (text and name in ("code", "content"))
        if is_content and name not in option_columns and not _DESCRIPTIVE_COLUMN.search(name):
            raise CdsError(
                f"the column {name!r} has text that would not reach the model; "
                f"rename it to 'context' to send it, or to '{name}_note' to omit it."
            )


def _build_question_text(values: Values) -> str:
    """Join every column that is part of the question."""
    parts = [_ADDED_INSTRUCTION.sub("", _format_value(values.get(name))) for name in _PROMPT_PARTS]
    text = "\n\n".join(dict.fromkeys(filter(None, parts))) or format_cell(values.get("q"))
    question_columns = [name for name in _QUESTION if name in values]
    if not text or (question_columns and not any(_format_value(values[name]) for name in question_columns)):
        raise CdsError("no question; it belongs, as text, in a field named question, problem, prompt or input.")
    if body := format_cell(values.get("body")):  # SVAMP's bodies often stop in mid-sentence
        return f"{body}{'' if body[-1] in '.?!,:' else '.'} {text}"
    return text


def _parse_row(values: Values, separator: str, seed: int, resolver: AnswerResolver) -> _ParsedRow:
    if "question_content" in values or "entry_point" in values:
        question = _parse_live_code_bench(values) if "question_content" in values else _parse_human_eval(values)
        return _ParsedRow(question.prompt, question)
    if isinstance(nested := values.get("question"), dict) and "stem" in nested:  # ARC
        values = values | {"question": nested["stem"], "choices": nested.get("choices")}
    text = _build_question_text(values)
    if "incorrect_answer_1" in values:
        return _ParsedRow(text, _shuffle_options(text, values, seed))
    options = read_options(values)
    answer_column = next((name for name in _ANSWER if name in values and (options or name != "label")), "label")
    answer = extract_gold_answer(parse_answer_cell(values.get(answer_column), "" if options else separator))
    if not answer:
        raise CdsError("no answer; it belongs in a field named answer or target.")
    _check_unused_columns(values, options.columns if options else ())
    if options:
        indexes = resolver.add_answer(answer, options, is_index=answer_column in INDEX_COLUMNS)
        question = _build_choice_question(text, options.texts, answer)
        return _ParsedRow("\n".join([text, *options.texts]), question, indexes, options.columns)
    choices = dict(re.findall(r"(?m)^\(([A-Z])\) (.+)$", text))  # BBH
    if answer.strip("()") in choices:
        return _ParsedRow(text, Question("", f"{text}\n\n{_CHOICE_FORM}", answer.strip("()"), choices))
    # A number is found in any reply, so its question needs no format instruction.
    return _ParsedRow(
        text, Question("", text if _PLAIN_NUMBER.fullmatch(answer) else f"{text}\n\n{_SHORT_FORM}", answer)
    )


def _shuffle_options(text: str, values: Values, seed: int) -> Question:
    """GPQA. Seeding by the text keeps a question's order the same in any subset of the file."""
    incorrect_columns = [name for name in values if re.fullmatch(r"incorrect_answer_\d", name)]
    options = [_get_required(values, name).strip() for name in ("correct_answer", *sorted(incorrect_columns))]
    order = random.Random(f"{seed} {text!a}").sample(range(len(options)), len(options))
    return _build_choice_question(text, [options[index] for index in order], ascii_uppercase[order.index(0)])


def _build_choice_question(text: str, options: list[str], answer: str) -> Question:
    choices = dict(zip(ascii_uppercase, options, strict=False))
    listing = "\n".join(f"({letter}) {option}" for letter, option in choices.items())
    return Question("", f"{text}\n\n{listing}\n\n{_CHOICE_FORM}", answer, choices)


def _parse_human_eval(values: Values) -> Question:
    stub, function, test = (_get_required(values, name) for name in ("prompt", "entry_point", "test"))
    prompt = f"Complete this function.\n\n```python\n{stub.strip()}\n```\n\n{_CODE_FORM}"
    return Question("", prompt, tests=AssertTests(stub, function, test))


def _parse_live_code_bench(values: Values) -> Question:
    packed = [values[name] for name in ("public_test_cases", "private_test_cases") if values.get(name)]
    starter = format_cell(values.get("starter_code"))
    try:
        metadata = values.get("metadata") if packed else None
        function = (json.loads(metadata) if metadata and isinstance(metadata, str) else metadata or {}).get("func_name")
    except ValueError, AttributeError:
        raise CdsError("metadata is not a JSON object.") from None
    tests = CaseTests(function, tuple(part if isinstance(part, str) else json.dumps(part) for part in packed))
    if not unpack_cases(tests):
        raise CdsError(
            "this problem has no public_test_cases or private_test_cases, so it cannot be graded; "
            "use a file from the livecodebench/code_generation_lite data set."
        )
    if starter and not function:
        raise CdsError("this problem has starter code, but its metadata has no func_name.")
    form = (
        f"Start from this code.\n\n```python\n{starter}\n```"
        if starter
        else "Read standard input and print the result."
    )
    return Question("", f"{_get_required(values, 'question_content').strip()}\n\n{form}\n\n{_CODE_FORM}", tests=tests)
