"""Converts a table, as people save it, to plain CSV that loads with no options."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, compress, islice, zip_longest
from pathlib import Path
from typing import Any

from cds_engine.storage.attachments.columns import Column, describe_columns, is_number, quote_text, select_notations

type Row = Sequence[str]

MAX_DESCRIPTION_BYTES = 2400
"""A token is at least one byte, so this also bounds the tokens of a file's description."""
SAMPLE_ROW_COUNT = 200

_BATCH_CELL_COUNT = 10_000
_MAX_FOOTER_ROW_COUNT = 5
_TOTAL_LABEL = re.compile(r"(?:grand )?totals?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    is_regular: bool
    """Whether the sample would pass for a table without a file extension that says so."""


def detect_dialect(sample: str) -> Dialect:
    """Select the delimiter with the most rows of equal width. `csv.Sniffer` fails on titles and decimal commas."""
    if declaration := re.match(r"sep=([^\r\n])[\r\n]", sample):
        return Dialect(declaration[1], is_regular=True)
    best_score, best = (0.0, 0), Dialect(",", is_regular=False)
    for delimiter in "\t;|,":
        rows = [row for row in islice(_parse_rows(io.StringIO(sample, newline=""), delimiter), SAMPLE_ROW_COUNT) if row]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        for width, row_count in widths.most_common(1):
            header = next(row for row in rows if len(row) == width)
            has_names = all(len(cell) <= 60 and not cell.strip()[:1].isdigit() for cell in header)
            has_numbers = any(is_number(cell.strip()) for row in rows if len(row) == width for cell in row)
            # With decimal commas, the comma splits the data rows evenly too, but it splits them inside other cells.
            is_nested = delimiter == "," and best_score[0] > 0.5 and any(best.delimiter in cell for cell in header)
            score = (row_count / len(rows), width)
            if score > best_score and not is_nested and (score[0] > 0.3 or delimiter == ","):
                is_regular = has_names and has_numbers and row_count >= max(3, len(rows) - 4, len(rows) * 0.6)
                best_score, best = score, Dialect(delimiter, is_regular)
                is_single_column = delimiter == "," and len(rows[0]) == 1 and width == 2
                if is_single_column and all(is_number(",".join(row)) for row in rows[1:]):
                    best = Dialect(";", is_regular=False)
    return best


def convert_table(source: Path, target: Path, delimiter: str) -> str:
    """Write `source` to `target` as plain CSV and return its description, or "" if it is not a valid table."""
    # Many TSV writers never quote, so a quotation mark in their files is data.
    for has_quoting in (True, False) if delimiter == "\t" else (True,):
        with suppress(csv.Error):
            return _write_table(partial(_read_rows, source, delimiter, has_quoting), target, delimiter)
    return ""


def _read_rows(path: Path, delimiter: str, has_quoting: bool) -> Iterator[Row]:
    """Strict, because an unbalanced quotation mark would otherwise merge the following rows into one cell."""
    with path.open(encoding="utf-8", newline="") as file:
        yield from _parse_rows(file, delimiter, strict=True, quotechar='"' if has_quoting else None)


def _write_table(get_rows: Callable[[], Iterator[Row]], target: Path, delimiter: str) -> str:
    """`get_rows` is called once per pass, so memory does not grow with the row count."""
    sample = [_trim_row(row) for row in islice(get_rows(), SAMPLE_ROW_COUNT)]
    if not any(sample):
        return ""
    header_index = _find_header(sample)
    header = sample[header_index]
    has_header = not _is_data_row(header)
    names = header if has_header else [f"column_{index + 1}" for index in range(len(header))]
    start = header_index + has_header
    footer: list[Row] = []
    columns, row_count = [Column(name) for name in names], 0

    def write_pass(kept: dict[int, Column], on_batch: Callable[[list[Row]], None]) -> None:
        _assign_unique_names(list(kept.values()))
        with target.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(column.name for column in kept.values())
            for rows in _iterate_batches(islice(get_rows(), start, None), len(header), footer):
                batch: list[Row] = [[*map(str.strip, cells)] for cells in zip_longest(*rows, fillvalue="")]
                batch += [[""] * len(rows)] * (len(columns) - len(batch))
                on_batch(batch)
                converted = (column.convert_values(batch[index]) for index, column in kept.items())
                writer.writerows(zip(*converted, strict=True))

    def add_batch(batch: list[Row]) -> None:
        nonlocal row_count
        row_count += len(batch[0])
        columns.extend(Column("") for _ in batch[len(columns) :])
        for column, cells in zip(columns, batch, strict=True):
            column.add_values(cells)

    named_indices = {index for index, name in enumerate(names) if name}
    first_columns = dict(enumerate(columns))
    write_pass(first_columns, add_batch)
    select_notations(columns, delimiter)
    kept = {index: column for index, column in enumerate(columns) if index in named_indices or column.value_count}
    # Most tables need one pass: the second applies what only the whole table could show.
    if kept.keys() != first_columns.keys() or any(column.source_notation for column in columns):
        write_pass(kept, lambda _: None)

    notes = [
        f"{label}, not in the data: {quote_text(text, 100)}\n"
        for label, rows in (("Title", sample[:header_index]), ("Footer", footer))
        if (text := " ".join(cell for row in rows for cell in row if cell and not cell.startswith("sep=")))
    ]
    if converted := next((column for column in columns if column.source_notation), None):
        original = converted.non_integer
        notes.append(f"Already converted: {quote_text(original)} is {converted.convert_values([original])[0][:30]}\n")
    heading = f"{''.join(notes)}{row_count} rows. Columns, with example values:\n"
    return heading + describe_columns(list(kept.values()), row_count, MAX_DESCRIPTION_BYTES - len(heading.encode()))


def _parse_rows(lines: Iterable[str], delimiter: str, **options: Any) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)


def _trim_row(row: Row) -> Row:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(sample: Sequence[Row]) -> int:
    """The index of the first row that is as wide as the data. The rows above it are a title."""
    widths = Counter(len(row) for row in sample if row)
    width = max(widths, key=lambda width: (widths[width] * min(width, 3), width))
    index = next(index for index, row in enumerate(sample) if len(row) >= width)
    # A header is narrower than the data if its last columns have no name.
    is_narrow = index > 0 and len(sample[index - 1]) > width / 2 and any(map(is_number, sample[index]))
    return index - 1 if is_narrow else index


def _is_data_row(row: Row) -> bool:
    """Integers can be column names, such as years, but only beside other names."""
    return all(map(is_number, row)) or any(is_number(cell) and not cell.isdigit() for cell in row)


def _iterate_batches(rows: Iterable[Row], width: int, footer: list[Row]) -> Iterator[list[Row]]:
    """Yield the non-empty rows, except a final total and final one-cell notes, which replace the items of `footer`."""
    tail: list[Row] = []
    for batch in batched(rows, max(1, _BATCH_CELL_COUNT // width), strict=False):
        tail += compress(batch, map(str.strip, map("".join, batch)))
        if len(tail) > _MAX_FOOTER_ROW_COUNT:
            yield tail[:-_MAX_FOOTER_ROW_COUNT]
            del tail[:-_MAX_FOOTER_ROW_COUNT]
    footer.clear()
    while len(tail) > 1 and width > 1:
        cells = _trim_row(tail[-1])
        is_note = len(cells) == 1 and len(cells[0].split()) > 2 and len(tail[0][0].split()) <= 2
        is_note |= cells == ["```"]
        if not is_note and not _TOTAL_LABEL.fullmatch(next(filter(None, cells))):
            break
        footer.insert(0, _trim_row(tail.pop()))
    if tail:
        yield tail


def _assign_unique_names(columns: Sequence[Column]) -> None:
    """Follows pandas for empty and repeated names."""
    counts: Counter[str] = Counter()
    for index, column in enumerate(columns):
        name = column.name = " ".join(column.name.split()) or f"Unnamed: {index}"
        while counts[column.name]:
            column.name = f"{name}.{counts[name]}"
            counts[name] += bool(counts[column.name])
        counts[column.name] += 1
