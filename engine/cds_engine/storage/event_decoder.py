"""Decode one line of a session file, which an older or a newer version of cds may have written."""

import re
from codecs import BOM_UTF8
from collections.abc import Container
from functools import reduce
from operator import getitem
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails, from_json, to_json

from cds_engine.core.events import Event

type Location = tuple[int | str, ...]

_EVENT_CLASSES = frozendict({member.model_fields["type"].default: member for member in get_args(Event)})
_LEADING_TYPE = re.compile(rb'\{"type":"(\w+)"')
_ENUM_FALLBACKS: frozendict[Location, str] = frozendict(
    {
        # Later events refer to a call, and its cost counts towards the limits, so these events cannot be skipped.
        ("role",): "meta",
        ("ending",): "cut",
        # The default status is "solved", which an unknown status must not claim.
        ("outcome", "status"): "stopped",
    }
)


def decode_event(line: bytes, event_classes: Container[type[Event]] | None = None) -> Event | None:
    """Return the event in `line`, without its unknown fields and enum values. Raises ValueError if it is corrupt.

    Returns None for a blank line, an unknown event, or one that is not in `event_classes`.
    """
    line = line.removeprefix(BOM_UTF8)
    if line.isspace():
        return None
    match = _LEADING_TYPE.match(line)
    event_class = _EVENT_CLASSES.get(match[1].decode() if match else _parse_event_type(line))
    if event_classes is not None and event_class not in event_classes:
        return None
    if event_class is None:
        _parse_event_type(line)  # An unknown event is still corrupt if it is not valid JSON.
        return None
    return _validate_event(event_class, line)


def _parse_event_type(line: bytes) -> str:
    match from_json(line):
        case {"type": str(event_type)}:
            return event_type
    raise ValueError("the line is not a JSON object with a 'type' string")


def _validate_event(event_class: type[Event], line: bytes) -> Event | None:
    """Remove unknown values until `line` is valid. A record that loses a required field is removed in turn."""
    removed: set[Location] = set()
    while True:
        try:
            return event_class.model_validate_json(line, extra="ignore")
        except ValidationError as error:
            fields = from_json(line)
            locations = {_trim_location(fields, _locate_unknown_value(details, removed)) for details in error.errors()}
        if () in locations:
            return None
        # In descending order, so that a removal shifts no list index and deletes no parent of a later location.
        for location in sorted(locations, reverse=True):
            _remove_value(fields, location)
        line, removed = to_json(fields), locations


def _locate_unknown_value(details: ErrorDetails, removed: set[Location]) -> Location:
    """Return the location of the value to remove. Raises ValueError if a format change cannot explain the error."""
    location = details["loc"]
    # Between versions, a setting can change its type or range as well as its name.
    is_setting = location[:1] == ("settings",) and len(location) > 1
    if details["type"] == "missing" and (is_setting or location in removed):
        return location[:-1]
    if is_setting and location[-1] == "api_base":
        return location[:-1]  # Without its URL, the model's id would select a hosted provider.
    if is_setting or (details["type"] == "literal_error" and isinstance(details["input"], str)):
        return location
    raise ValueError(f"{'.'.join(map(str, location))}: {details['msg']}")


def _trim_location(fields: Any, location: Location) -> Location:
    """Return the prefix of `location` that exists in `fields`; pydantic appends labels for keys and union members."""
    for depth, part in enumerate(location):
        if not (part in fields if isinstance(fields, dict) else isinstance(fields, list) and isinstance(part, int)):
            return location[:depth]
        fields = fields[part]
    return location


def _remove_value(fields: Any, location: Location) -> None:
    """Delete the value at `location`, or replace it with its fallback."""
    container = reduce(getitem, location[:-1], fields)
    if location in _ENUM_FALLBACKS:
        container[location[-1]] = _ENUM_FALLBACKS[location]
    else:
        del container[location[-1]]
