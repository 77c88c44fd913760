"""Numbers in any locale's notation, and the one rule for rounding."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from cds_engine.answers.notation import MAX_ANSWER_LENGTH, normalize_notation

type Comparison = Literal["equal", "different", "unknown"]

_MIN_ROUNDED_DIGITS = 6
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_NUMBER = re.compile(
    r"(?:(?P<whole>\d+)(?: |(?=\\)))?"
    r"(?:(?P<top>\d+) ?/ ?(?P<bottom>-?\d+)(?![\d.,])|\\frac\{(?P<latex_top>-?\d+)\}\{(?P<latex_bottom>-?\d+)\})"
    r"|(?P<digits>(?:\d|\.\d)(?:\d|[.,']\d| \d{3}(?!\d))*)"
    r"(?:(?:[eE]| ?[*x] ?10\^\{?)(?P<exponent>[-+]?\d{1,3})(?!\d)\}?)?"
    rf"|(?P<word>(?i:{'|'.join(_WORDS)}))(?= |$)"
)
# In order of preference: 1,200 is read as 1200, and 1.200 as 1.2.
_LAYOUTS = [
    re.compile(pattern)
    for pattern in (
        r"(\d*|[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?",
        r"(\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,(\d+))?",
    )
]


@dataclass(frozen=True, slots=True)
class Number:
    value: Fraction
    resolution: Fraction = Fraction(0)
    """The value of the last written digit; 0 for a fraction or a formula."""
    has_decimals: bool = False
    alternative: Fraction | None = None
    """The value if the comma and the point swap roles."""

    def multiply(self, factor: Fraction) -> Number:
        alternative = self.alternative and self.alternative * factor
        return Number(self.value * factor, abs(self.resolution * factor), self.has_decimals, alternative)


def read_number(text: str) -> tuple[Number, str] | None:
    """Return the unsigned number that normalized `text` starts with, and the text after it."""
    if not (match := _NUMBER.match(text)):
        return None
    rest = text[match.end() :]
    if match["word"]:
        return Number(Fraction(_WORDS.index(match["word"].casefold().replace("ı", "i")))), rest
    if not match["digits"]:
        top, bottom = int(match["top"] or match["latex_top"]), int(match["bottom"] or match["latex_bottom"])
        is_valid = bottom != 0 and (not match["whole"] or 0 < top < bottom)
        return (Number(int(match["whole"] or 0) + Fraction(top, bottom)), rest) if is_valid else None
    readings = [parts.groups("") for layout in _LAYOUTS if (parts := layout.fullmatch(match["digits"]))]
    if not readings:
        return None
    values = [Fraction(int(re.sub(r"\D", "", whole) + decimals), 10 ** len(decimals)) for whole, decimals in readings]
    decimal_count = len(readings[0][1])
    number = Number(values[0], Fraction(1, 10**decimal_count), decimal_count > 0, values[-1])
    return number.multiply(Fraction(10) ** int(match["exponent"] or 0)), rest


def find_number(text: str) -> Fraction | None:
    """Return the first number written in digits within the first MAX_ANSWER_LENGTH characters."""
    text = normalize_notation(text[:MAX_ANSWER_LENGTH])
    start = re.search(r"(-?)(?=\.?\d)", text)
    if not start or not (parsed := read_number(text[start.end() :])):
        return None
    return -parsed[0].value if start[1] else parsed[0].value


def compare_numbers(first: Number, second: Number) -> Comparison:
    """A correct rounding is equal if it keeps six significant digits, and unknown if it keeps fewer."""
    difference = abs(first.value - second.value)
    if difference == 0:
        return "equal"
    if first.alternative == second.value or second.alternative == first.value:
        return "unknown"
    fine, coarse = sorted((first, second), key=lambda number: number.resolution)
    magnitude = abs(coarse.value)
    for number in (coarse, fine):
        is_float_error = (
            difference * 10**14 < min(magnitude, Fraction(10**8)) and 0 < number.resolution * 10**14 < magnitude
        )
        if is_float_error and number.has_decimals:
            return "equal"
    if difference >= coarse.resolution or not (coarse.has_decimals or difference * 20 <= magnitude):
        return "different"
    has_enough_digits = coarse.resolution * 10 ** (_MIN_ROUNDED_DIGITS - 1) <= min(magnitude, Fraction(10))
    return "equal" if has_enough_digits and 2 * difference <= coarse.resolution else "unknown"
