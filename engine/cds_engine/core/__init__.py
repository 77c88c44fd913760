"""Events, settings, messages, state and the reducer. This package imports no other."""
