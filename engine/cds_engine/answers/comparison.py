"""Whether two short answers are equal, different, or unknown to code. No word is ever dropped to make them equal."""

import re
from dataclasses import dataclass

from cds_engine.answers.choices import parse_choice, parse_options
from cds_engine.answers.formulas import compare_formulas, parse_formula
from cds_engine.answers.notation import MAX_ANSWER_LENGTH, normalize_notation
from cds_engine.answers.numbers import Comparison, compare_numbers
from cds_engine.answers.units import Quantity, compare_quantities, parse_quantity

_MAX_ITEMS = 12
_TRUTH_WORDS = {
    "yes": "yes true ja oui sí sì sim да так 是 是的 はい 예 نعم हाँ evet",
    "no": "no false nein non não nee нет ні 否 不是 いいえ 아니요 لا नहीं hayır",
}
_BOOLEANS = {word: value for value, words in _TRUTH_WORDS.items() for word in words.split()}
_OR = "or|oder|ou|или"
_CONJUNCTION = f"(?:and|und|et|и|{_OR})"
_SEPARATOR = re.compile(rf",? {_CONJUNCTION} |[,;] | ?[和或] ?|[()\[\]{{}}]|[,;]")
_ASSIGNMENT = re.compile(r"([^\W\d](?:_\w)?|[a-z]\([a-z]\)) ?= ?([^=]+)")


@dataclass(frozen=True, slots=True)
class _Collection:
    brackets: str
    items: list[str]
    is_unordered: bool
    has_or: bool = False


def compare_answers(first: str, second: str, question: str = "") -> Comparison:
    """Compare two short answers. If `question` lists lettered options, a letter equals its option's text."""
    if first.strip() == second.strip():
        return "equal"
    if max(len(first), len(second)) > MAX_ANSWER_LENGTH:
        return "unknown"
    first, second = normalize_notation(first), normalize_notation(second)
    options = {
        letter: normalize_notation(text) if len(text) <= MAX_ANSWER_LENGTH else ""
        for letter, text in parse_options(question).items()
    }
    if parse_choice(first, options) or parse_choice(second, options):
        return _compare_choices(first, second, options)
    return _compare_values(first, second)


def same_answer(first: str, second: str, question: str = "") -> bool:
    """Return whether `compare_answers` gives "equal"."""
    return compare_answers(first, second, question) == "equal"


def answer_key(text: str) -> str:
    """Return a normalized spelling: a number as an exact fraction with its unit, a choice as its letter."""
    if len(text) > MAX_ANSWER_LENGTH:
        return text.strip()
    text = normalize_notation(text)
    if choice := parse_choice(text, {}):
        return choice[0].lower()
    if quantity := parse_quantity(text):
        return f"{quantity.currency}{quantity.number.value} {quantity.suffix}".strip()
    return _fold_text(text)


def is_value(text: str) -> bool:
    """Return whether `text` is a choice, a truth value, or numbers and formulas with at most a short unit."""
    text = normalize_notation(text)
    if text.casefold() in _BOOLEANS or parse_choice(text, {}):
        return True
    if quantity := parse_quantity(text):
        return len(quantity.suffix.split()) <= 3 and len(quantity.suffix) <= 30
    words = re.sub(rf"\\(?:begin|end)\{{\w+\}}|\\[A-Za-z]+|sqrt|sin|cos|tan|log|\b{_CONJUNCTION}\b", "", text)
    return bool(re.search(r"[\d=+^\\π√∞]", text)) and not re.search(r"[^\W\d_]{3}|\b[^\W\d_]{2} \w", words)


def _fold_text(text: str) -> str:
    """Ignore the case of words, but not of symbols such as Co and CO, and spaces beside punctuation."""
    if boolean := _BOOLEANS.get(text.casefold()):
        return boolean

    def fold_word(match: re.Match[str]) -> str:
        word = match[0]
        return word.lower() if (word.istitle() and len(word) > 2) or (word.isupper() and len(word) > 4) else word

    text = re.sub(r"(?<![\w\\])[^\W\d_]+(?!\w)", fold_word, text)
    return re.sub(r"(?<=[=+*/^(\[{<>]) | (?=[=+*/^)\]}<>,])|(?<=\D,) |(?<=,) (?=\D)", "", text)


def _compare_choices(first: str, second: str, options: dict[str, str]) -> Comparison:
    choice, other = _resolve_choice(first, options), _resolve_choice(second, options)
    if not choice or not other:
        return "equal" if first == second else "unknown"
    if choice[0] != other[0]:
        return "different"
    return "equal" if not (choice[1] and other[1]) or _compare_values(choice[1], other[1]) == "equal" else "unknown"


def _resolve_choice(text: str, options: dict[str, str]) -> tuple[str, str] | None:
    """Return the option that `text` names by letter or by value, unless the letter and the value conflict."""
    choice = parse_choice(text, options)
    value = choice[1] if choice else text
    letters = [letter for letter, option in options.items() if value and _compare_values(value, option) == "equal"]
    if choice:
        return choice if not letters or choice[0] in letters else None
    return (letters[0], "") if len(letters) == 1 else None


def _compare_values(first: str, second: str) -> Comparison:
    collection, other = _parse_collection(first), _parse_collection(second)
    if _fold_text(first) == _fold_text(second):
        return "equal"
    if collection and other:
        return _compare_collections(collection, other)
    return "unknown" if collection or other else _compare_scalars(first, second)


def _compare_scalars(first: str, second: str) -> Comparison:
    assignment, other = _ASSIGNMENT.fullmatch(first), _ASSIGNMENT.fullmatch(second)
    if assignment and other and assignment[1] != other[1]:
        return "unknown"
    first, second = assignment[2] if assignment else first, other[2] if other else second
    keys = {_fold_text(first), _fold_text(second)}
    if len(keys) == 1:
        return "equal"
    if keys == {"yes", "no"}:
        return "different"
    if first.rstrip("!") == second.rstrip("!"):  # an exclamation or a factorial
        return "unknown"
    quantity, other_quantity = parse_quantity(first), parse_quantity(second)
    if quantity and other_quantity:
        return compare_quantities(quantity, other_quantity)
    return _compare_closed_forms(first, second) if not quantity else _compare_closed_forms(second, first)


def _compare_closed_forms(text: str, other_text: str) -> Comparison:
    if not (formula := parse_formula(text)):
        return "unknown"
    match parse_quantity(other_text), formula.to_number():
        case Quantity(number=other_number, currency="", suffix=""), number if number:
            return compare_numbers(number, other_number)
    other = parse_formula(other_text)
    return compare_formulas(formula, other) if other else "unknown"


def _parse_collection(text: str) -> _Collection | None:
    """Parse a list, a tuple, an interval, a set or a ± pair."""
    if parse_quantity(text):
        return None
    enclosed = re.fullmatch(r"([(\[]|\\?\{)(.*?)([)\]]|\\?\})", text)
    items = _split_items(enclosed[2]) if enclosed else None
    brackets = (enclosed[1] + enclosed[3]).replace("\\", "") if enclosed and items else ""
    items = items or _split_items(text) or [text]
    if len(items) == 1 and text.count("±") == 1:
        return _Collection("", [text.replace("±", sign) for sign in "+-"], is_unordered=True)
    if not 1 < len(items) <= _MAX_ITEMS:
        return None
    names = {match[1] if (match := _ASSIGNMENT.fullmatch(item)) else "" for item in items}
    is_unordered = brackets == "{}" or (len(names) == 1 and "" not in names)
    return _Collection(brackets.replace("{}", ""), items, is_unordered, bool(re.search(rf" (?:{_OR}) |或", text)))


def _split_items(text: str) -> list[str] | None:
    """Split at separators outside brackets. Beside spaced separators, a bare comma belongs to a number."""
    separators, depth = [], 0
    for match in _SEPARATOR.finditer(text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if depth < 0:
            return None
        if depth == 0 and match[0] not in ")]}":
            separators.append(match)
    spaced = [match for match in separators if match[0] != ","]
    if not spaced and re.search(r"\d,\d{3}|=.*\d,\d", text):
        return None
    separators = spaced or separators
    starts, ends = [0, *(match.end() for match in separators)], [*(match.start() for match in separators), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)] if separators else None


def _compare_collections(first: _Collection, second: _Collection) -> Comparison:
    if first.brackets != second.brackets or len(first.items) != len(second.items):
        return "unknown"
    # "A and B" is not "A or B", except for the solutions of an equation.
    if first.has_or != second.has_or and not (first.is_unordered or second.is_unordered):
        return "unknown"
    results = {_compare_scalars(*pair) for pair in zip(first.items, second.items, strict=True)}
    if results == {"equal"}:
        return "equal"
    if first.brackets:
        return "different" if "different" in results else "unknown"
    table = [[_compare_scalars(item, other) for other in second.items] for item in first.items]
    if any(set(row) == {"different"} for row in table):
        return "different"
    is_named = all(map(_ASSIGNMENT.fullmatch, [*first.items, *second.items]))
    is_permutation = all(line.count("equal") == 1 for line in (*table, *zip(*table, strict=True)))
    return "equal" if is_permutation and (is_named or first.is_unordered or second.is_unordered) else "unknown"
