"""A message of a conversation, and the levels of thinking that a request can ask for."""

from dataclasses import dataclass
from typing import Literal

Reasoning = Literal["none", "low", "medium", "high"]


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str
    keep: bool = False
    """Exempt from context compaction."""
