"""Benchmarks: reading questions, running methods on them, grading the replies and reporting."""
