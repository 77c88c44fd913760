"""One model call, from fitting the prompt to billing the reply."""
