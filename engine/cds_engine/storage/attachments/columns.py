"""The type of each column of a table, inferred from all of its values, and its description for a model."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice

MAX_EXAMPLE_LENGTH = 30
MISSING_VALUES = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None"}
)
"""`pandas.read_csv` reads each of these as a missing value."""

_GROUP_SEPARATORS = " '’\u00a0\u202f"
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_NOTATIONS = frozendict(
    int=r"[-+]?[0-9]+",
    float=rf"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}|inf)",
    point=rf"[-+−]?(?:[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2}})*[,{_GROUP_SEPARATORS}][0-9]{{3}})+|[0-9]+)(?:\.[0-9]+)?{_EXPONENT}",
    comma=rf"[-+−]?(?:[1-9][0-9]{{0,2}}(?:[.{_GROUP_SEPARATORS}][0-9]{{3}})+|[0-9]+)(?:,[0-9]+)?{_EXPONENT}",
    bool=r"True|TRUE|true|False|FALSE|false",
)
"""`point` and `comma` name the decimal separator of numbers that may have digit groups."""
_INTEGER = re.compile(_NOTATIONS["int"])
_LINE_PATTERNS = frozendict({name: re.compile(f"(?:(?:{pattern})\n)*+") for name, pattern in _NOTATIONS.items()})
_NUMBER = re.compile("|".join(_NOTATIONS[name] for name in ("float", "point", "comma")))
_TRANSLATIONS = frozendict(
    point=str.maketrans("−", "-", f",{_GROUP_SEPARATORS}"), comma=str.maketrans("−,", "-.", f".{_GROUP_SEPARATORS}")
)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def quote_text(text: str, max_length: int = MAX_EXAMPLE_LENGTH) -> str:
    return json.dumps(text if len(text) <= max_length else f"{text[:max_length]}…", ensure_ascii=False)


@dataclass
class Column:
    name: str
    notations: set[str] = field(default_factory=lambda: set(_NOTATIONS))
    """Those that match every value so far."""
    value_count: int = 0
    """Without missing values."""
    examples: list[str] = field(default_factory=list)
    non_integer: str = ""
    non_number: str = ""
    source_notation: str = ""
    """`point` or `comma` if the values must be converted to plain numbers."""

    def add_values(self, cells: Sequence[str]) -> None:
        distinct = dict.fromkeys(cells)
        self.value_count += len(cells)
        for missing in MISSING_VALUES.intersection(distinct):
            self.value_count -= cells.count(missing)
            del distinct[missing]
        self.examples += islice((value for value in distinct if value not in self.examples), 2 - len(self.examples))
        if not self.notations:
            return
        # Unsigned integers match every numeric notation, and most numeric columns have nothing else.
        if distinct and (digits := "".join(distinct)).isascii() and digits.isdigit():
            self.notations.discard("bool")
            return
        # One match over all values is several times faster than one per value.
        lines = "\n".join([*distinct, ""])
        has_line_breaks = lines.count("\n") != len(distinct)
        self.notations = {
            name for name in self.notations if not has_line_breaks and _LINE_PATTERNS[name].fullmatch(lines)
        }
        if not self.non_integer and "int" not in self.notations:
            self.non_integer = next(value for value in distinct if not _INTEGER.fullmatch(value))
        if not self.notations:
            self.non_number = next((value for value in distinct if not is_number(value)), "")

    def convert_values(self, cells: Sequence[str]) -> Sequence[str]:
        if not self.source_notation:
            return cells
        translation = _TRANSLATIONS[self.source_notation]
        return [cell.translate(translation) for cell in cells]

    def describe_column(self, row_count: int, example_count: int) -> str:
        examples = list(self.examples)
        # The value that decided the type must be visible: a "?" among numbers, or a fraction among integers.
        deciding_value = self.non_integer if self.notations else self.non_number
        is_mixed = not self.notations and any(map(is_number, examples))
        if deciding_value and deciding_value not in examples and (is_mixed or self.non_integer not in examples):
            examples[1:] = [deciding_value]
        if is_mixed and not example_count:
            example_count = 1
        examples = examples[-example_count:] if example_count else []
        literals = [
            _shorten_number(text) if self.notations else quote_text(text) for text in self.convert_values(examples)
        ]
        missing = f" ({row_count - self.value_count} missing)" if row_count > self.value_count else ""
        return f"{quote_text(self.name, 200)} {self.type_name}{missing}: {', '.join(literals)}".removesuffix(": ")

    @property
    def type_name(self) -> str:
        if not self.value_count or not self.notations:
            return "str" if self.value_count else "empty"
        if plain_types := self.notations & {"int", "bool"}:
            return plain_types.pop()
        has_fraction = any("." in text for text in self.convert_values([*self.examples, self.non_integer]))
        return "number" if self.source_notation and not has_fraction else "float"


def select_notations(columns: Collection[Column], delimiter: str) -> None:
    """Set each `source_notation`. For "1,234" and "1.234", the other columns decide, and then the delimiter."""
    evidence = {"comma" if "comma" in each.notations else "point" for each in columns if _is_unambiguous(each)}
    prefers_comma = evidence == {"comma"}
    for column in columns:
        if column.notations & {"int", "bool"} or not column.notations:
            continue
        has_commas = "float" not in column.notations
        is_comma_likely = prefers_comma or (has_commas and delimiter == ";" and not evidence)
        if "comma" in column.notations and (is_comma_likely or _is_unambiguous(column)):
            column.source_notation = "comma"
        elif has_commas:
            column.source_notation = "point"


def _shorten_number(text: str) -> str:
    """Each digit is a token, and the last digits of a long fraction tell the model nothing."""
    return f"{float(text):.7g}" if len(text) > 12 and "." in text else text[:MAX_EXAMPLE_LENGTH]


def _is_unambiguous(column: Column) -> bool:
    return ("comma" in column.notations) != bool(column.notations & {"point", "float"})


def describe_columns(columns: Sequence[Column], row_count: int, max_bytes: int) -> str:
    """One line per column. To fit in `max_bytes`, omit examples first and then the columns in the middle."""
    for example_count in (2, 1, 0):
        lines = [column.describe_column(row_count, example_count) for column in columns]
        if len("\n".join(lines).encode()) <= max_bytes:
            return "\n".join(lines)
    kept_count, size = 0, len(lines[-1].encode())
    while (size := size + len(lines[kept_count].encode()) + 1) <= max_bytes:
        kept_count += 1
    return "\n".join([*lines[:kept_count], f"… {len(lines) - kept_count - 1} more columns …", lines[-1]])
