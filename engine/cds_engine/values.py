"""A documented import path for method modules."""

from cds_engine.core.values import Outcome, Plan

__all__ = ["Outcome", "Plan"]
