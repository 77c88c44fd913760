"""The base class of user-facing errors."""


class CdsError(Exception):
    """An error with a known cause. Front ends print its message on one line, without a traceback."""
