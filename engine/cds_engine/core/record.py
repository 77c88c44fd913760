"""Base classes for validated and serialised data."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # Validators are built on first use, which keeps start-up short.
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)


class Options(Record):
    """Settings that the user writes: an unknown key is an error. The session reader ignores it in stored settings."""

    model_config = ConfigDict(extra="forbid")


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON escapes and command lines can contain and UTF-8 cannot encode."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
