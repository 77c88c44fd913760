"""Lettered options, in a question and in an answer."""

import re
from string import ascii_uppercase

_LABEL = re.compile(r"(?<![^\s,;:?])\**(?:\(([A-Za-z])\)|([A-Za-z])[).:、．）])\**(?![a-z]\.)")
_CHOICE = re.compile(
    r"(?:(?i:option|choice) )?(?:\((?P<a>[A-Za-z])\)(?::? (?P<a_text>.+))?|(?P<b>[A-Za-z])\)(?: (?P<b_text>.+))?"
    r"|(?P<c>[A-Z])(?:(?:[.:,]| -) (?P<c_text>.+)| \((?P<c_aside>.+)\))?)"
)
_SECOND_CHOICE = re.compile(
    r"(?<!\w)\(?[A-Za-z]\)|^(?:or|and)\b|(?:^|[,;] |\b(?:or|and) )[A-Z](?:$|[.:,])|\b[B-H][.:] "
)


def parse_options(question: str) -> dict[str, str]:
    """Return the text of each option in the question's one list that starts at A. With several lists, return none."""
    lists: list[list[re.Match[str]]] = []
    for label in _LABEL.finditer(question):
        index = ascii_uppercase.index((label[1] or label[2]).upper())
        if index == 0:
            lists.append([label])
        elif lists and index == len(lists[-1]):
            lists[-1].append(label)
    lists = [labels for labels in lists if len(labels) > 1]
    if len(lists) != 1:
        return {}
    labels = lists[0]
    ends = [*(label.start() for label in labels[1:]), len(question)]
    return {
        letter: question[label.end() : end].strip().partition("\n")[0].rstrip(",; \r")
        for letter, label, end in zip(ascii_uppercase, labels, ends, strict=False)
    }


def parse_choice(text: str, options: dict[str, str]) -> tuple[str, str] | None:
    """Return the letter and the accompanying text of a normalized answer that names one option."""
    if text.upper() in options:
        return text.upper(), ""
    if not (match := _CHOICE.fullmatch(text)):
        return None
    letter = (match["a"] or match["b"] or match["c"]).upper()
    # Without options, "C. elegans" and "A, then B" are not choices.
    if (match["c_text"] or match["c_aside"]) and letter not in options:
        return None
    description = match["a_text"] or match["b_text"] or match["c_text"] or match["c_aside"] or ""
    return None if _SECOND_CHOICE.search(description) else (letter, description)
