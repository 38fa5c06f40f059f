"""Whose jobs a reader may see. A reader without a scope sees the whole store."""

from typing import NamedTuple

from rackpulse.system.errors import RackpulseError


class Scope(NamedTuple):
    """One user's jobs, and all jobs of some accounts."""

    user: str | None
    accounts: tuple[str, ...] = ()


class ForbiddenError(RackpulseError):
    def __init__(self, what: str) -> None:
        super().__init__(f"only an operator can {what}")


_of_process: Scope | None = None


def restrict_process(scope: Scope) -> None:
    """Apply the scope to every later read, in a process that runs one command for one viewer."""
    global _of_process
    _of_process = scope


def process_scope() -> Scope | None:
    return _of_process
