"""Escape untrusted text for terminals, Markdown and spreadsheets."""

import re
import unicodedata

# Control characters except tab and newline, bidirectional overrides and isolates, and lone surrogates.
_UNSAFE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_REPLACEMENTS = {
    **{chr(code): chr(0x2400 + code) for code in range(0x20)},
    "\x7f": "␡",
    "\r": "",
    "\u2028": "\n",
    "\u2029": "\n",
}
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)


def escape_controls(text: str) -> str:
    """Replace each control character with a visible symbol, such as ␛. Carriage returns are dropped.

    The mapping is per character, so a stream may be split into chunks at any offset.
    """
    return _UNSAFE_CHARACTER.sub(lambda match: _REPLACEMENTS.get(match[0], "\ufffd"), text)


def fit_line(text: str, width: int) -> str:
    """Escape `text` and collapse it to one line of at most `width` terminal cells, ending in … if truncated."""
    line = escape_controls(" ".join(text.split(maxsplit=max(width, 0) + 1)[: width + 1]))
    used_width = truncation_index = 0
    for index, char in enumerate(line):
        if used_width < width:
            truncation_index = index
        used_width += _get_cell_width(char)
        if used_width > width:
            return line[:truncation_index].rstrip() + "…" if width > 0 else ""
    return line


def fence_code(text: str, language: str = "text") -> str:
    """Wrap `text` in a Markdown code fence that is longer than any backtick run in it."""
    fence = build_backtick_fence(text, min_length=3)
    return f"{fence}{language}\n{text}\n{fence}"


def build_backtick_fence(text: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def escape_csv_cell(text: str) -> str:
    """Escape `text` against formula injection. Plain numbers such as -3 are unchanged."""
    cell = escape_controls(text)
    starts_formula = unicodedata.normalize("NFKC", cell.lstrip()[:1]) in ("=", "+", "-", "@")
    return "'" + cell if starts_formula and not _NUMBER.fullmatch(cell) else cell


def _get_cell_width(char: str) -> int:
    if unicodedata.combining(char):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1
