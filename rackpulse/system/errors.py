"""Failures that the user can act on."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import ParamSpec, TypeVar

KEY_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
)
_SHORTEST_KEY = 4
"""Hiding a shorter text, such as a dummy key of one letter, would garble every message."""
_RAISED = re.compile(r"^[\w.]+Error: (.*)", re.MULTILINE)
P = ParamSpec("P")
T = TypeVar("T")


class RackpulseError(Exception):
    """A failure whose message is one line that names the cause. It is shown without a traceback."""


class DamageFoundError(RackpulseError):
    """A query failed on a damaged file. The views leave that file out now, so the query can be repeated."""


def repeated_after_damage(read: Callable[P, T]) -> Callable[P, T]:
    """Call the function again after a `DamageFoundError`. It must have no effect before its queries end."""

    @wraps(read)
    def repeating(*arguments: P.args, **options: P.kwargs) -> T:
        while True:
            with suppress(DamageFoundError):
                return read(*arguments, **options)

    return repeating


def describe(error: BaseException) -> str:
    """The cause of a library's or the system's error, in one line."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return without_keys(without_traceback(str(error)).strip().partition("\n")[0]) or type(error).__name__


def without_traceback(text: str) -> str:
    """When our code fails inside a query, DuckDB's message is the whole traceback. Keep only its cause."""
    causes = _RAISED.findall(text) if "Traceback (most recent call last)" in text else []
    return causes[-1] if causes else text


def without_keys(text: str) -> str:
    """S3 servers quote a request's key and token when they refuse it."""
    for name in KEY_VARIABLES:
        if len(key := os.environ.get(name, "").strip()) >= _SHORTEST_KEY:
            text = text.replace(key, f"${name}")
    return text


def without_bucket_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for a child process that does not read the store."""
    return {name: value for name, value in environment.items() if name not in KEY_VARIABLES}
