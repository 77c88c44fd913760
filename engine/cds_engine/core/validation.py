"""Validate user input against a schema, with a one-line error that names the key."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import get_args

from pydantic import BaseModel, ValidationError

from cds_engine.errors import CdsError


def nearest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `choices` to `word`, or else lists them all."""
    choices = list(choices)
    if matches := get_close_matches(word.lower(), choices, n=1, cutoff=0.5):
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "This table takes no keys."


def validated[Schema: BaseModel](
    shape: type[Schema], data: object, within: Sequence[str] = (), *, parse_strings: bool = False
) -> Schema:
    """Raise a CdsError that names the first invalid key. Its value is omitted, as it may be a secret.

    A boolean is never a number, nor the reverse. A string is either only with `parse_strings`, as for a flag.
    """
    try:
        instance = shape.model_validate(data)
    except ValidationError as error:
        issue = error.errors()[0]
        path = [str(part) for part in issue["loc"] if part != "[key]"]
        key = ".".join([*within, *path])
        if issue["type"] == "extra_forbidden":
            raise CdsError(f"There is no setting '{key}'. {nearest(path[-1], _list_keys(shape, path[:-1]))}") from None
        reason = issue["msg"].removeprefix("Value error, ").replace("Input should", "should")
        raise CdsError(f"'{key}' {reason}." if reason[0].islower() else f"'{key}': {reason}.") from None

    # Pydantic's strict mode would also reject `5` as the key of a tier and a TOML array as a tuple.
    for key, raw, parsed in _pair_values(data, instance, tuple(within)):
        expected, actual = _describe_type(parsed), _describe_type(raw)
        if isinstance(parsed, int | float) and actual != expected and not (parse_strings and isinstance(raw, str)):
            raise CdsError(f"'{key}' should be {expected}, not {actual}.")
    return instance


def _pair_values(raw: object, parsed: object, path: tuple[str, ...]) -> Iterator[tuple[str, object, object]]:
    """Yield the dotted key, the input and the validated value of each scalar."""
    if isinstance(raw, Mapping) and isinstance(parsed, BaseModel | Mapping):
        fields = parsed if isinstance(parsed, Mapping) else vars(parsed)
        children = {str(key): value for key, value in fields.items()}
        for key, value in raw.items():
            yield from _pair_values(value, children.get(str(key)), (*path, str(key)))
    elif isinstance(raw, list | tuple) and isinstance(parsed, list | tuple):
        for index, (value, child) in enumerate(zip(raw, parsed, strict=False)):
            yield from _pair_values(value, child, (*path, str(index)))
    else:
        yield ".".join(path), raw, parsed


def _describe_type(value: object) -> str:
    return "a boolean" if isinstance(value, bool) else "a string" if isinstance(value, str | bytes) else "a number"


def _list_keys(schema: type[BaseModel], path: Sequence[str]) -> list[str]:
    for part in path:
        # A part that is not a field is a key of a table, whose values have the current schema.
        if field := schema.model_fields.get(part):
            candidates = (field.annotation, *get_args(field.annotation))
            schema = next((inner for inner in candidates if isinstance(inner, type(BaseModel))), schema)
    return list(schema.model_fields)
