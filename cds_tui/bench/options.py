"""The options of a multiple-choice question, and which of them its answer names."""

import json
import re
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from cds_engine import CdsError, same_answer
from cds_tui.bench.rows import format_cell

_LIST_COLUMNS = ("choices", "options", "answer_choices", "endings")
_SINGLE_COLUMN = re.compile(r"(?:option_?|choice_?|op)?([a-j])|(?:option|choice|ending|sol)_?(\d)|(\d)")
INDEX_COLUMNS = ("answer_index", "answer_idx", "correct_index", "gold_index", "label")


@dataclass(frozen=True)
class Options:
    texts: list[str]
    labels: list[str]
    """The file's own labels. Empty for a plain list."""
    columns: list[str]


def read_options(values: dict[str, Any]) -> Options | None:
    if column := next((name for name in _LIST_COLUMNS if values.get(name)), None):
        return _parse_list(values[column], column)
    matches = filter(None, map(_SINGLE_COLUMN.fullmatch, values))
    columns = {match[match.lastindex or 0].upper(): match[0] for match in matches}
    labels = sorted(label for label, name in columns.items() if format_cell(values[name]))
    if len(labels) < 2:
        return None
    return Options([format_cell(values[columns[label]]) for label in labels], labels, list(columns.values()))


def _parse_list(value: Any, column: str) -> Options:
    try:
        if isinstance(value, str):
            value = json.loads(value)
        if isinstance(value, dict):
            labels, texts = (value["label"], value["text"]) if "label" in value else (value.keys(), value.values())
        elif isinstance(value[0], dict):
            labels, texts = [option["label"] for option in value], [option["text"] for option in value]
        else:
            labels, texts = [], value
        options = Options([*map(format_cell, texts)], [format_cell(label).upper() for label in labels], [column])
        if 2 <= len(options.texts) <= len(ascii_uppercase) and len(set(options.labels)) in (0, len(options.texts)):
            return options
    except ValueError, LookupError, TypeError:
        pass
    raise CdsError(f'{column} must be a list of 2 to 26, such as ["red", "blue"], or columns named A, B and so on.')


class AnswerResolver:
    """Finds the option that each answer in one file names.

    A number can be a label, an index from 0 or 1, or an option's text. The whole file decides: `add_answer` every
    row, then `resolve_answer` each. A convention counts if it fits every row.
    """

    def __init__(self) -> None:
        self._conventions: set[str] | None = None

    def add_answer(self, answer: str, options: Options, is_index: bool) -> dict[str, int]:
        """Return the index that `answer` has under each convention. `is_index` excludes an option's text."""
        label, labels = answer.strip("(). ").upper(), options.labels
        letters = labels if any(map(str.isalpha, labels)) else list(ascii_uppercase[: len(options.texts)])
        if label in letters and not label.isdecimal():
            return {"a letter": letters.index(label)}
        indexes = {} if is_index and label.isdecimal() else _match_text(answer, options.texts)
        if label in labels:
            indexes["a label"] = labels.index(label)
        is_number = label.isdecimal() and len(label) < 3
        for base in (0, 1) if is_number else ():
            if 0 <= int(label) - base < len(options.texts):
                indexes[f"an index from {base}"] = int(label) - base
        if not indexes:
            raise CdsError(f"the answer {answer!r} names no single option; give one of {', '.join(letters)}.")
        conventions = set(indexes) if self._conventions is None else self._conventions & set(indexes)
        if not conventions:
            raise CdsError(
                f"the answer {answer!r} is {' or '.join(indexes)}, but earlier answers are "
                f"{' or '.join(sorted(self._conventions or ()))}; write the answers as letters."
            )
        self._conventions = conventions
        return indexes

    def resolve_answer(self, answer: str, indexes: dict[str, int]) -> int:
        """Return the index that `answer` names, given what `add_answer` returned for it."""
        indexes = {name: index for name, index in indexes.items() if name in (self._conventions or ())} or indexes
        if "a label" in indexes:  # The file's own numbering outranks a count.
            indexes = {name: index for name, index in indexes.items() if not name.startswith("an index")}
        if len(set(indexes.values())) > 1:
            meanings = ", ".join(f"{ascii_uppercase[index]} as {name}" for name, index in indexes.items())
            raise CdsError(f"the answer {answer!r} is ambiguous: it is {meanings}; write the answers as letters.")
        return next(iter(indexes.values()))


def _match_text(answer: str, texts: list[str]) -> dict[str, int]:
    matches = [index for index, text in enumerate(texts) if text == answer]
    matches = matches or [index for index, text in enumerate(texts) if text.casefold() == answer.casefold()]
    matches = matches or [index for index, text in enumerate(texts) if same_answer(text, answer)]
    return {"an option's text": matches[0]} if len(matches) == 1 else {}
