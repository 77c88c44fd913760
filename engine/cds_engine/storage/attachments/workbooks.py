"""Reads the sheets of an Excel workbook as rows of text."""

import csv
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from importlib.util import find_spec
from pathlib import Path

lazy import openpyxl


def extract_sheets(source: Path, target: Path, max_bytes: int) -> Iterator[str]:
    """Write each sheet in turn to `target` as CSV, and yield its title. A formula gives its last computed value."""
    if not find_spec("openpyxl"):
        raise ValueError("an Excel file needs the extra 'data': pip install 'cds-tui[data]'")
    with source.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers declare a range smaller than the data.
                with target.open("w", encoding="utf-8", newline="") as file:
                    writer = csv.writer(file)
                    for row in sheet.iter_rows(values_only=True):
                        max_bytes -= writer.writerow(map(_format_cell, row))
                        if max_bytes < 0:
                            raise ValueError("its sheets exceed the size limit once decompressed")
                yield sheet.title
        except Exception as error:  # openpyxl passes on the errors of zipfile and of its XML parser.
            raise ValueError(f"it is not a readable Excel workbook ({error})") from error


def _format_cell(value: object) -> object:
    return value.date() if isinstance(value, datetime) and value.time() == time() else value
