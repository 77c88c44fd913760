"""`cds serve`: every method as a model behind OpenAI's chat completions."""
