"""A documented import path for method modules."""

from cds_engine.runtime.final_answer import outcome_of, write_up

__all__ = ["outcome_of", "write_up"]
