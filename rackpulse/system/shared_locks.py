"""Shared locks, which processes hold to show that they are running. They work on network folders."""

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
    """Whether any process holds the shared lock.

    Call this under another lock: two simultaneous callers would each mistake the other for a holder.
    """
    try:
        claim(path, "held").close()
    except RackpulseError:
        return True
    return False
