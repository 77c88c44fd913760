"""The FINAL ANSWER section of a reply: the text that the user is shown."""

import re

from cds_engine.answers.code_blocks import mask_code_blocks

_MARKER = re.compile(
    r"^(?P<prefix>[# \t]*+)(?P<bold>\*\*|__)?(?i:final answer)(?:\*\*|__)?[ \t]*+(?:[:：]|(?=\r?$))(?P=bold)?"
    r"|(?:(?<=[.!?] )|(?<=[。！？]))FINAL ANSWER[:：]",
    re.MULTILINE,
)


def final_section(text: str) -> str | None:
    """Return the text after the FINAL ANSWER marker, verbatim. Markers in code blocks are ignored."""
    selected = None
    for marker in _MARKER.finditer(mask_code_blocks(text)):
        if selected is None or _is_revision(marker, selected):
            selected = marker
    if selected is None:
        return None
    section = text[selected.end() :]
    if (bold := selected["bold"]) and selected[0].count(bold) == 1:
        section = remove_closing_delimiter(section, bold)
    return section.lstrip(" \t").strip("\r\n").rstrip() or None


def starts_with_marker(text: str) -> bool:
    """Return whether the first non-blank text is a FINAL ANSWER marker."""
    return _MARKER.match(text.lstrip()) is not None


def remove_closing_delimiter(text: str, delimiter: str) -> str:
    """Remove the `delimiter` that ends an open emphasis. An operator, as in x**2, and code spans are kept."""
    pattern = rf"`[^`\n]*`|(?P<closing>(?<!\s){re.escape(delimiter)}(?![\w(-]))"
    for match in re.finditer(pattern, mask_code_blocks(text)):
        if match["closing"]:
            return text[: match.start()] + text[match.end() :]
    return text


def _is_revision(marker: re.Match[str], earlier: re.Match[str]) -> bool:
    """Return whether `marker` starts a new answer. A heading, or a marker in another style, is part of the earlier one.

    The upper-case marker, which the prompts request, replaces any other style.
    """
    if marker[0].isupper() and not earlier[0].isupper():
        return True
    return "#" not in marker[0] and marker[0].strip() == earlier[0].strip()
