"""The arguments that the screen starts with."""

# Evaluating an annotation would import the engine before the first paint. `dataclass` evaluates even these strings.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

lazy from cds_engine import LocalServer, ModelPool


class LaunchOptions(NamedTuple):
    flags: Mapping[str, object]
    session: str | None = None
    replay: str | None = None
    models: ModelPool | None = None
    servers: Sequence[LocalServer] | None = None
    """The local servers that the model picker probes, instead of the default ports."""
