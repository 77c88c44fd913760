"""Quantities: a number, its scale word and its unit. The names in each language come from Unicode CLDR."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

lazy from babel import Locale
lazy from babel.units import format_unit

from cds_engine.answers.notation import MAX_ANSWER_LENGTH, UNSPACED, normalize_notation
from cds_engine.answers.numbers import Comparison, Number, compare_numbers, read_number

_ENGLISH = "en en_GB"
# Loaded only for a word that is no English unit.
_OTHER_LOCALES = "ar bn cs da de el es fa fi fr he hi hu id it ja ko nl pl pt ro ru sv th tr uk vi zh zh_Hant"
# By dimension, each CLDR unit's size. A month is no fixed number of days, and temperature scales have offsets.
_SIZES = {
    "time": "duration: millisecond=0.001 second=1 minute=60 hour=3600 day=86400 week=604800",
    "calendar": "duration: month=1 year=12",
    "length": "length: millimeter=0.001 centimeter=0.01 meter=1 kilometer=1000 inch=0.0254 foot=0.3048 yard=0.9144 "
    "mile=1609.344",
    "length^2": "area: square-centimeter=0.0001 square-meter=1 square-kilometer=1000000 square-foot=0.09290304",
    "length^3": "volume: milliliter=0.000001 liter=0.001 cubic-centimeter=0.000001 cubic-meter=1",
    "length/time": "speed: meter-per-second=1 kilometer-per-hour=5/18 mile-per-hour=0.44704",
    "mass": "mass: milligram=0.001 gram=1 kilogram=1000 ounce=28.349523125 pound=453.59237",
    "energy": "energy: joule=1 kilojoule=1000 kilowatt-hour=3600000",
    "power": "power: watt=1 kilowatt=1000",
    "frequency": "frequency: hertz=1 kilohertz=1000 megahertz=1000000",
    "angle": "angle: degree=1",
    "celsius": "temperature: celsius=1",
    "fahrenheit": "temperature: fahrenheit=1",
    "ratio": "concentr: percent=0.01",
}
_ALIASES = {"L": "liter", "h": "hour", "s": "second", "lbs": "pound", "°": "degree", "mL": "milliliter", "千米": "km"}
_CURRENCIES = {"$": "dollar dollars usd", "€": "euro euros eur", "£": "gbp"}
# Scale words that CLDR lacks.
_SCALES = {"hundred": 100, "dozen": 12, "lakh": 10**5, "crore": 10**7, "bn": 10**9, "百": 100, "千": 1000}
_PREFIX = re.compile(r"([-+]?) ?([$€£¥₹₩₽]?) ?(-?)")
_FIRST_WORD = re.compile(rf"[{UNSPACED}가-힣]|[^\s.]+\.?")


@dataclass(frozen=True, slots=True)
class Quantity:
    number: Number
    currency: str
    suffix: str
    """Every word after the number, known or not."""


@dataclass(frozen=True, slots=True)
class _Unit:
    dimension: str
    """Empty for a scale word."""
    size: Fraction


def parse_quantity(text: str) -> Quantity | None:
    """Parse normalized `text` that is one number with only words and unit symbols around it."""
    prefix = _PREFIX.match(text)
    assert prefix
    if not (parsed := read_number(text[prefix.end() :])):
        return None
    number, suffix = parsed[0], parsed[1].strip()
    letters = re.sub(r"(?<=[^\W\d])(?:\^[23]|[-/.](?!\d))|[ °%]", "", suffix)
    if "π" in letters or not all(unicodedata.category(letter).startswith(("L", "M", "Sc")) for letter in letters):
        return None
    is_negative = (prefix[1] == "-") != (prefix[3] == "-")
    return Quantity(number.multiply(Fraction(-1 if is_negative else 1)), prefix[2], suffix)


def split_unit(text: str) -> tuple[str, str] | None:
    """Return a quantity's number and its unit, or None. A scale word, such as million, stays with the number."""
    normalized = normalize_notation(text) if len(text) <= MAX_ANSWER_LENGTH else ""
    if not (quantity := parse_quantity(normalized)):
        return None
    unit = _apply_scales(quantity)[1]
    if not _find_unit(unit) and any(not sense.dimension for word in unit.split() for sense in _find_meanings(word)):
        return None
    number_text = normalized.removesuffix(unit).replace(quantity.currency, "", 1)
    return number_text.strip(), f"{quantity.currency} {unit}".strip()


def compare_quantities(first: Quantity, second: Quantity) -> Comparison:
    """Unless both units are known or the words are identical, the result is unknown."""
    if (first.currency, first.suffix) == (second.currency, second.suffix):
        return compare_numbers(first.number, second.number)
    if first.number.value == second.number.value and not all(side.currency + side.suffix for side in (first, second)):
        return "unknown"
    (number, dimension), (other_number, other_dimension) = _convert_to_base(first), _convert_to_base(second)
    if dimension == other_dimension:
        return compare_numbers(number, other_number)
    if {dimension, other_dimension} == {"ratio", ""} and compare_numbers(number, other_number) == "equal":
        return "equal"
    return "unknown"


def _convert_to_base(quantity: Quantity) -> tuple[Number, str]:
    """Return the number in its dimension's base unit. An unknown unit is a dimension of its own."""
    number, name = _apply_scales(quantity)
    name = f"{quantity.currency} {name}".strip()
    if unit := _find_unit(name):
        return number.multiply(unit.size), unit.dimension
    return number, name and f"?{name}"


def _apply_scales(quantity: Quantity) -> tuple[Number, str]:
    number, suffix = quantity.number, quantity.suffix
    while (word := _FIRST_WORD.match(suffix)) and not _find_unit(suffix):
        scale = _look_up(word[0])
        if not scale or scale.dimension:
            break
        number, suffix = number.multiply(scale.size), suffix[word.end() :].strip()
    return number, suffix


def _find_unit(name: str) -> _Unit | None:
    if not name:
        return None
    for symbol, names in _CURRENCIES.items():
        if set(name.lower().split()) <= {symbol, *names.split()}:
            return _Unit(symbol, Fraction(1))
    if name in ("cent", "cents", "¢"):
        return _Unit("$", Fraction(1, 100))
    if (power := re.fullmatch(r"([^/^]+)\^([23])", name)) and (base := _find_unit(power[1].strip())):
        return _Unit(f"{base.dimension}^{power[2]}", base.size ** int(power[2]))
    if len(parts := name.split("/")) == 2 and (top := _find_unit(parts[0])) and (bottom := _find_unit(parts[1])):
        return _Unit(f"{top.dimension}/{bottom.dimension}", top.size / bottom.size)
    unit = _look_up(_ALIASES.get(name, name))
    return unit if unit and unit.dimension else None


def _look_up(name: str) -> _Unit | None:
    meanings = _find_meanings(name)
    return next(iter(meanings)) if len(meanings) == 1 else None


def _find_meanings(name: str) -> set[_Unit]:
    key = _fold_name(name)
    if factor := _SCALES.get(key.removesuffix("s")):
        return {_Unit("", Fraction(factor))}
    if meanings := _load_names(_ENGLISH).get(key):
        return meanings
    if key.isascii() and len(key) < 3:
        return set()
    # A short word is too often something else in English: cal is the Polish inch.
    is_short = key.isascii() and len(key) == 3
    return {unit for unit in _load_names(_OTHER_LOCALES).get(key, ()) if not (is_short and unit.dimension)}


def _fold_name(name: str) -> str:
    """Symbols keep their case: mW is not MW."""
    name = name.strip().removesuffix(".")
    return name.casefold() if len(name) > 3 or (name.istitle() and len(name) == 3) else name


@functools.cache
def _load_names(locales: str) -> dict[str, set[_Unit]]:
    meanings = defaultdict(set)
    for locale in locales.split():
        for name, unit in _list_names(Locale.parse(locale)):
            meanings[_fold_name(unicodedata.normalize("NFKC", name))].add(unit)
    return dict(meanings)


def _list_names(locale: Locale) -> Iterator[tuple[str, _Unit]]:
    for dimension, row in _SIZES.items():
        category, *entries = row.split()
        for entry in entries:
            name, size = entry.split("=")
            unit = _Unit(dimension, Fraction(size))
            # These counts select the plural forms.
            for count, length in (*product((1, 2, 5), ["long"]), *product((1, 5), ["short"])):
                text = format_unit(count, f"{category[:-1]}-{name}", length, format="0", locale=locale)  # type: ignore[arg-type]
                if str(count) in text and not {"²", "³"} & set(text):
                    yield text.replace(str(count), ""), unit
    for plural_forms in locale.compact_decimal_formats.values():
        for patterns in plural_forms.values():
            for magnitude, pattern in patterns.items():
                word = re.sub(r"[0'\s]", "", pattern.pattern)
                if pattern.pattern.count("0") == 1 and (len(word) > 2 or not word.isascii()):
                    yield word, _Unit("", Fraction(magnitude))
