"""Parse JSON from a model's reply, tolerating surrounding text, syntax errors and loose types."""

import json
import math
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ValidationError
from pydantic_core import PydanticUseDefault
lazy import json_repair

from cds_engine.answers import find_number
from cds_engine.core.record import replace_surrogates

MAX_JSON_CHARACTERS = 30_000
MAX_LIST_ITEMS = 8

type Schema = dict[str, Any]

# In `\frac` or `\times` a model means LaTeX, not a form feed or a tab.
_BACKSLASH = re.compile(
    r"(\\\\)|\\(?=[bf][a-z]|t(?:imes|ext|heta|frac|an\b|o\b)|r(?:ight|ho\b)|n(?:eq\b|abla)|u(?![0-9a-fA-F]{4})"
    r"|[^\"/bfnrtu'])"
)
_NAMED_LEVELS = {"none": 0.0, "low": 0.2, "medium": 0.5, "moderate": 0.5, "high": 0.8}
_EMPTY_PLACEHOLDERS = {"", "none", "null", "n/a", "nothing", "[]"}


def parse_reply[Shape: BaseModel](text: str, shape: type[Shape]) -> Shape:
    """Return the last object in `text` that is valid for `shape`. Raises ValueError with a message for the model."""
    if len(text) > MAX_JSON_CHARACTERS:
        raise ValueError("it is far too long")
    reasons = []
    for candidate in _iterate_objects(_BACKSLASH.sub(lambda match: match[1] or r"\\", text)):
        try:
            return shape.model_validate({str(key).strip().lower(): value for key, value in candidate.items()})
        except ValidationError as error:
            reasons.append(_describe_validation_error(error))
    raise ValueError(reasons[0] if reasons else "it holds no JSON object")


def _describe_validation_error(error: ValidationError) -> str:
    issue = error.errors()[0]
    return f'"{issue["loc"][0]}" is missing or unusable' if issue["loc"] else issue["msg"].removeprefix("Value error, ")


def _iterate_objects(text: str) -> Iterator[dict[Any, Any]]:
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            value = json_repair.loads(text[max(0, text.find("{")) :], skip_json_loads=True)
    except ValueError, RecursionError:
        return
    for candidate in reversed(value if isinstance(value, list) else [value]):
        if isinstance(candidate, dict):
            yield candidate
            # The object may be nested under an arbitrary key.
            yield from (inner for inner in candidate.values() if isinstance(inner, dict))


def parse_clamped_number(value: object, maximum: float) -> float | None:
    """Parse `value` as a number or a level such as "high", clamped to 0..`maximum`. Return None on failure."""
    if isinstance(value, str):
        word, number = value.strip().lower(), find_number(value)
        if word in _NAMED_LEVELS:
            return _NAMED_LEVELS[word] * maximum
        if number is None:
            return None
        # "60%" and "3/5" are fractions of `maximum`.
        scale = maximum / 100 if "%" in word else maximum if re.match(r"\D*\d+ ?/ ?\d+(?![\d.,])", word) else 1
        value = float(min(max(number, Fraction(0)), Fraction(10**9))) * scale
    if not isinstance(value, int | float) or (isinstance(value, float) and math.isnan(value)):
        return None
    return float(min(max(value, 0), maximum))


def _parse_unit_interval(value: object) -> float:
    if (fraction := parse_clamped_number(value, 1)) is None:
        raise PydanticUseDefault
    return fraction


def _parse_text(value: object) -> str:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return "; ".join(filter(None, (_parse_text(part) for part in parts if not isinstance(part, dict | list))))
    return "" if value is None else replace_surrogates(str(value)).strip()


def _parse_optional_text(value: object) -> str:
    text = "" if value is False else _parse_text(value)
    return "" if text.lower().rstrip(".") in _EMPTY_PLACEHOLDERS else text


def _parse_string_list(value: object) -> tuple[str, ...]:
    return tuple(filter(None, map(_parse_optional_text, value if isinstance(value, list) else [value])))[
        :MAX_LIST_ITEMS
    ]


def _parse_boolean(value: object) -> bool:
    return str(value).strip().lower() in ("true", "yes", "1")


# Lenient field types for replies. An invalid value in an optional field never fails validation.
LenientUnitInterval = Annotated[float, BeforeValidator(_parse_unit_interval)]
LenientText = Annotated[str, BeforeValidator(_parse_text)]
LenientOptionalText = Annotated[str, BeforeValidator(_parse_optional_text)]
"""Text in which placeholders such as "none" and "n/a" become ""."""
LenientStringList = Annotated[tuple[str, ...], BeforeValidator(_parse_string_list)]
LenientBoolean = Annotated[bool, BeforeValidator(_parse_boolean)]


# JSON schema fragments for constrained decoding. Length limits keep a small model's output bounded.
BOOLEAN_SCHEMA: Schema = {"type": "boolean"}
UNIT_INTERVAL_SCHEMA: Schema = {"enum": [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]}


def build_string_schema(max_length: int) -> Schema:
    return {"type": "string", "maxLength": max_length}


def build_array_schema(item: Schema, max_items: int) -> Schema:
    return {"type": "array", "items": item, "maxItems": max_items}


def build_object_schema(required: Schema, optional: Schema | None = None) -> Schema:
    properties = {**required, **(optional or {})}
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
