"""The model id, connection settings and prices."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from cds_engine.core.record import Options
from cds_engine.core.usage import Usage

DEFAULT_KEY_VARIABLE = "CDS_API_KEY"


class Prices(Options):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None

    def compute_cost(self, usage: Usage) -> float:
        """Return the cost of `usage` in US dollars. `cached_input` defaults to the `input` price."""
        cached_price = self.input if self.cached_input is None else self.cached_input
        return (usage.fresh_input * self.input + usage.cached_input * cached_price + usage.output * self.output) / 1e6


class ModelSpec(Options):
    id: str = Field("local", min_length=1)
    api_base: str | None = None
    key_variable: str | None = Field(DEFAULT_KEY_VARIABLE, exclude=True)
    """The environment variable with the API key for `api_base`; None sends no key. Never saved in a session."""
    context_window: PositiveInt | None = None
    max_output: PositiveInt | None = None
    prices: Prices | None = None
    examples: bool | None = None
    """This field and the next four override the model's `Capabilities`."""
    critique: bool | None = None
    temperature: NonNegativeFloat | None = None
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: PositiveInt | None = None
    threads: PositiveInt | None = None
    """CPU threads of the embedded model."""

    @model_validator(mode="before")
    @classmethod
    def _coerce_id(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @field_validator("api_base")
    @classmethod
    def _validate_api_base(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be a URL such as http://localhost:8080/v1")
        if parts.username or parts.password or parts.query:
            raise ValueError(
                f"is saved in sessions, so it must not contain a password or query; use {DEFAULT_KEY_VARIABLE}"
            )
        return url.rstrip("/")
