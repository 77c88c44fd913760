"""The example verifier: finds the examples in a task, and runs code against them."""
