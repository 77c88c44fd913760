import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds_tui.text.escaping import escape_controls, escape_csv_cell, fit_line

any_text = st.text(st.characters(exclude_categories=()) | st.sampled_from("\x1b\x9b\r\n\t\u202e\ud800 "))


def test_control_characters_are_replaced_with_visible_symbols():
    assert escape_controls("a\x1b]52;c;eA==\x07\r\n\tb\u202e\x9b") == "a␛]52;c;eA==␇\n\tb��"


@given(any_text, any_text)
def test_escaping_is_independent_of_chunk_boundaries(first, second):
    escaped = escape_controls(first + second)
    assert escaped == escape_controls(first) + escape_controls(second)
    assert all(char in "\n\t" or unicodedata.category(char) not in ("Cc", "Cs") for char in escaped)


@pytest.mark.parametrize(
    ("text", "width", "expected"),
    [
        (" a\n\tb [/] ", 7, "a b [/]"),
        ("abcdef", 4, "abc…"),
        ("日本語です", 6, "日本…"),
        ("a b c d e", 3, "a…"),
        ("ab", 1, "…"),
        ("ab", 0, ""),
    ],
)
def test_text_is_collapsed_and_truncated_to_width(text, width, expected):
    assert fit_line(text, width) == expected


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " \t=1", "\r=1", "＝1"])
def test_formulas_are_quoted(cell):
    assert escape_csv_cell(cell).startswith("'")


@pytest.mark.parametrize("cell", ["-3", "-1.5e3", "a=b", ""])
def test_other_cells_are_unchanged(cell):
    assert escape_csv_cell(cell) == cell
