"""Token counts and cost."""

from typing import Self

from pydantic import ValidationError, ValidatorFunctionWrapHandler, field_validator

from cds_engine.core.record import Record

CHARACTERS_PER_TOKEN = 4


class Usage(Record):
    calls: int = 0
    fresh_input: int = 0
    cached_input: int = 0
    output: int = 0
    """Includes `thinking`."""
    thinking: int = 0
    cost: float | None = 0.0
    """US dollars, or None where a price is unknown."""
    estimated: bool = False
    """True if some counts are estimated from the text length, because the server reported none."""

    # A session file or a server can contain any number, and none may reduce a total.
    @field_validator("calls", "fresh_input", "cached_input", "output", "thinking", mode="wrap")
    @classmethod
    def _replace_invalid_count(cls, value: object, validate: ValidatorFunctionWrapHandler) -> int:
        try:
            return max(0, int(validate(value)))
        except ValidationError:
            return 0

    @field_validator("cost", mode="wrap")
    @classmethod
    def _replace_invalid_cost(cls, value: object, validate: ValidatorFunctionWrapHandler) -> float | None:
        try:
            cost: float | None = validate(value)
        except ValidationError:
            return None
        return None if cost is None or cost < 0 else cost

    @property
    def tokens(self) -> int:
        return self.fresh_input + self.cached_input + self.output

    def __add__(self, other: Self) -> Usage:
        return Usage(
            calls=self.calls + other.calls,
            fresh_input=self.fresh_input + other.fresh_input,
            cached_input=self.cached_input + other.cached_input,
            output=self.output + other.output,
            thinking=self.thinking + other.thinking,
            cost=None if self.cost is None or other.cost is None else self.cost + other.cost,
            estimated=self.estimated or other.estimated,
        )


def estimate_tokens(text: str) -> int:
    # Counted in bytes, as scripts with longer encodings also take more tokens.
    return -(-len(text.encode(errors="replace")) // CHARACTERS_PER_TOKEN)
