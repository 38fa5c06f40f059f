"""Locks that any number of processes hold, to show that they run. They work on a network folder too."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import claim


@contextmanager
def holding(path: Path) -> Iterator[None]:
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def has_holders(path: Path) -> bool:
    """Ask under another lock: two that ask at once would each take the other for a holder."""
    try:
        claim(path, "held").close()
    except RackpulseError:
        return True
    return False
