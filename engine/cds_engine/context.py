"""A documented import path for method modules."""

from cds_engine.runtime.context import Context

__all__ = ["Context"]
