"""Per-model capabilities and defaults, independent of the back end."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

lazy from cds_engine.core.model_spec import ModelSpec


@dataclass(frozen=True, slots=True)
class Capabilities:
    examples: bool = False
    """Prompts start with few-shot examples."""
    critique: bool = True
    """Whether to request the model's review of a proof or program."""
    thinking_switch: bool = False
    """The chat template reads `enable_thinking`. Thinking is then off unless a request sets `reasoning`."""
    sampling: frozendict[str, float] = frozendict()
    """Default sampling parameters, by their names in the chat completions API."""


def find_capabilities(spec: ModelSpec, name: str, **defaults: Any) -> Capabilities:
    """Apply, in rising precedence, the back end's `defaults`, the family that `name` matches, and `spec`."""
    family = next((entry for entry in _load_families() if re.search(entry["pattern"], name, re.IGNORECASE)), {})
    overrides = spec.model_dump(include={"examples", "critique"}, exclude_none=True)
    sampling = family.get("sampling", {}) | spec.model_dump(
        include={"temperature", "top_p", "top_k"}, exclude_none=True
    )
    values: dict[str, Any] = defaults | family | overrides | {"sampling": frozendict(sampling)}
    values.pop("pattern", None)
    return Capabilities(**values)


@cache
def _load_families() -> list[dict[str, Any]]:
    text = (files("cds_engine.models") / "capabilities.toml").read_text(encoding="utf-8")
    return list(tomllib.loads(text)["family"])
