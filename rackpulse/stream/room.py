"""How large a spool may be on a disk that others fill."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rackpulse.system.files import LOW_DISK_BYTES, free_bytes

_RESERVE_BYTES, _LEAST_BYTES = 2_000_000, 500_000


class Room:
    """SQLite needs room even to delete. So a little is held back, to be given up when the disk is full."""

    def __init__(self, folder: Path) -> None:
        self._reserve = folder / "reserve"
        self._reserve.unlink(missing_ok=True)  # Opening the spool may need it.
        self._limit_bytes: int | None = None

    def limit_bytes(self, size_bytes: Callable[[], int]) -> int | None:
        """While the disk is full, the size that the spool had when it filled."""
        free = free_bytes(self._reserve.parent)
        if free < LOW_DISK_BYTES and self._limit_bytes is None:
            self._reserve.unlink(missing_ok=True)
            self._limit_bytes = max(size_bytes(), _LEAST_BYTES)
        elif free > 2 * LOW_DISK_BYTES and not self._reserve.exists():
            self._limit_bytes = None
            with suppress(OSError), self._reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)
        return self._limit_bytes
