"""The implementation shared by the static and dynamic Meta-Reasoner."""
