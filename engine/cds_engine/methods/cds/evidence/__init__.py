"""Evidence for an answer that is independent of the evaluator's review of the trace."""
