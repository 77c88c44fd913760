"""The rows of a JSON Lines, JSON, CSV or TSV file, each with its line number."""

import csv
import gzip
import io
import itertools
import json
import math
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from cds_engine import BinaryFileError, CdsError, open_text

# One LiveCodeBench row can pass 100 MB. JSON Lines are read a line at a time, and other files whole.
MAX_CHARACTERS = 512 * 2**20
_MAX_HEADER_LINE = 30
# Signatures of the placeholder files that a clone or a download leaves instead of the data.
_PLACEHOLDERS = {
    (b"version https://git-lfs.",): "a Git LFS pointer, not the data; run `git lfs pull` or download the file itself",
    (b"/annex/objects/",): "a git-annex pointer, not the data; run `git annex get`",
    (b"<!doctype html", b"<html"): "a web page, not the data; download the raw file",
}

type HeaderPredicate = Callable[[Collection[str]], bool]


@dataclass(frozen=True)
class Row:
    line: int
    values: dict[str, Any]
    separator: str = ""
    """Empty for JSON."""

    def normalize_columns(self) -> dict[str, Any]:
        return {normalize_column_name(name): value for name, value in self.values.items()}


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@contextmanager
def prefix_error_location(path: Path, line: int) -> Iterator[None]:
    """Prefix any CdsError raised inside with `path` and `line`."""
    try:
        yield
    except CdsError as error:
        raise CdsError(f"{path}, line {line}: {error}") from error


def read_rows(path: Path, is_header: HeaderPredicate) -> Iterator[Row]:
    """Rows that are not empty. In a table, the header is the first row whose column names pass `is_header`."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".zip"):
        raise CdsError(f"{path}: {suffix} files cannot be read; save it as CSV or JSON Lines.")
    try:
        with path.open("rb") as file:
            _reject_placeholder(path, file.peek())
            stream = gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file
            yield from _parse_rows(path, open_text(cast(BinaryIO, stream)), suffix, is_header)
    except BinaryFileError as error:
        raise CdsError(f"Cannot read {path}: {error}; save it as CSV or JSON Lines.") from None
    except RecursionError:
        raise CdsError(f"{path} is nested too deeply to read.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise CdsError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _reject_placeholder(path: Path, head: bytes) -> None:
    for signatures, cause in _PLACEHOLDERS.items():
        if head.lstrip().lower().startswith(signatures):
            raise CdsError(f"{path} is {cause}.")


def _parse_rows(path: Path, file: TextIO, suffix: str, is_header: HeaderPredicate) -> Iterator[Row]:
    lines = (_check_size(path, line) for line in iter(lambda: file.readline(MAX_CHARACTERS + 1), ""))
    head = ""
    for line in lines:
        head += line
        if line.strip():
            break
    start = head.strip()
    if not start:
        raise CdsError(f"{path} is empty.")
    if suffix in (".csv", ".tsv") or (suffix not in (".json", ".jsonl") and not start.startswith(("{", "["))):
        yield from _parse_table(path, _check_size(path, head + file.read(MAX_CHARACTERS)), is_header)
    elif start.startswith("[") or start == "{" or (suffix == ".json" and not start.endswith("}")):
        yield from _parse_json(path, _check_size(path, head + file.read(MAX_CHARACTERS)))
    else:
        for number, line in enumerate(itertools.chain(head.split("\n")[: head.count("\n") or 1], lines), 1):
            if line.strip():
                yield from _parse_json(path, line.rstrip().removeprefix("\ufeff"), number)


def _check_size(path: Path, text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise CdsError(f"{path} has over {MAX_CHARACTERS // 2**20} MB in one piece; use JSON Lines, a row a line.")
    return text


def _parse_json(path: Path, text: str, first_line: int = 1) -> Iterator[Row]:
    """One object, a list of them, or a list inside a wrapper such as BBH's."""
    opening_lines = _find_opening_lines(text, first_line) if "\n" in text else itertools.repeat(first_line)
    line_by_object_id: dict[int, int] = {}

    def record_line(value: dict[str, Any]) -> dict[str, Any]:
        line_by_object_id[id(value)] = next(opening_lines)
        return value

    try:
        document = json.loads(text, object_hook=record_line)
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise CdsError(f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}).") from None
    if isinstance(document, dict) and not any(
        normalize_column_name(name) in ("answer", "response") for name in document
    ):
        lists = (document.get(name) for name in ("examples", "questions", "data", "rows", "items"))
        document = next((rows for rows in lists if isinstance(rows, list)), document)
    for index, value in enumerate(document if isinstance(document, list) else [document], 1):
        if not isinstance(value, dict):
            location = f"line {first_line}" if "\n" not in text and index == 1 else f"item {index}"
            raise CdsError(f"{path}, {location}: a row must be an object with named fields.")
        if value:
            yield Row(line_by_object_id[id(value)], value)


def _find_opening_lines(text: str, line: int) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close, as the JSON parser meets them."""
    unclosed = []
    for token in re.finditer(r'"(?:[^"\\]++|\\.)*+"|[{}\n]', text):
        if token[0] == "\n":
            line += 1
        elif token[0] == "{":
            unclosed.append(line)
        elif token[0] == "}":
            yield unclosed.pop()


def _parse_table(path: Path, text: str, is_header: HeaderPredicate) -> Iterator[Row]:
    csv.field_size_limit(MAX_CHARACTERS)
    line, separator, header, body = _find_header(path, text, is_header)
    names = [normalize_column_name(name) for name in header]
    if duplicate := next((name for name in names if name and names.count(name) > 1), None):
        raise CdsError(f"{path}, line {line}: two columns are named {duplicate}.")
    # Typed files put a space after the separator, where a strict reader would miss the opening quote.
    reader = csv.reader(body, delimiter=separator, strict=True, skipinitialspace=True)
    start = line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise CdsError(f"{path}, line {start}: more cells than columns; quote any cell with {separator!r}.")
            if any(cell.strip() for cell in cells) and cells != header:
                yield Row(start, {name: cell for name, cell in zip(header, cells, strict=False) if name}, separator)
            start = line + reader.line_num + 1
    except csv.Error as error:
        raise CdsError(f"{path}, line {start}: a quotation mark is misplaced or never closed ({error}).") from None


def _find_header(path: Path, text: str, is_header: HeaderPredicate) -> tuple[int, str, list[str], Iterator[str]]:
    lines = io.StringIO(text)
    for number, line in enumerate(itertools.islice(lines, _MAX_HEADER_LINE), 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if is_header([normalize_column_name(cell) for cell in cells]):
                return number, separator, cells, lines
    raise CdsError(f"{path}: none of the first {_MAX_HEADER_LINE} lines is a header that names the needed columns.")


def format_cell(value: Any) -> str:
    """A JSON or table value as plain text."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))  # pandas writes NaN for a gap
    return "" if is_missing else str(value).strip()


def parse_answer_cell(value: Any, separator: str) -> str:
    """An answer cell, with a spreadsheet's decimal comma read as a point where nothing else can be meant."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        raise CdsError("the answer must be one text or number, not a list or an object.")
    text = format_cell(value)
    if separator and re.fullmatch(r"#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)", text):
        raise CdsError(f"the answer is the spreadsheet error {text}.")
    parts = re.fullmatch(r"([-−$€£ ]*)(\d[\d.,\s'’]*\d)(\s?[%€$£]?)", text)
    if not separator or not parts:
        return text
    before, number, after = parts.groups()
    if re.fullmatch(r"\d{1,3}(?:[\u00a0\u202f'’]\d{3})+(?:[.,]\d+)?", number):
        number = re.sub(r"[\s'’]", "", number).replace(",", ".")
    elif separator == ";" and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", number):
        integer, decimal = re.sub(r"\D", "", number), number.replace(",", ".")
        raise CdsError(f"{number} is ambiguous in a file with semicolons; write {integer} or {decimal}0.")
    elif re.fullmatch(r"\d{1,3}(?:\.\d{3})+,\d+|\d{1,3}(?:\.\d{3}){2,}", number) and separator == ";":
        number = number.replace(".", "").replace(",", ".")
    elif re.fullmatch(r"\d+,\d+", number) and not re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
        if separator != ";":
            raise CdsError(f"{number} is ambiguous; write {number.replace(',', '.')} or {number.replace(',', ', ')}.")
        number = number.replace(",", ".")
    return before + number + after
