"""Failures that the user can act on."""

import os


class RackpulseError(Exception):
    """A failure whose message is one line that names the cause. It is shown without a traceback."""


def describe(error: BaseException) -> str:
    """The cause of a library's or the system's error, in one line."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error).strip().partition("\n")[0] or type(error).__name__
