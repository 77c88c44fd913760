"""Running a method on a question: the session, the runner, the context, the budget and model calls."""
