"""Keeps a spool working on a disk that other programs fill."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from rackpulse.system.files import LOW_DISK_BYTES, free_bytes

_PADDING_BYTES = 1_600_000
"""The room that SQLite's log needs between two checkpoints, with the largest message."""
_RESERVE_BYTES = 4_000_000
_OVERHEAD_BYTES = 64_000


class DiskReserve:
    """Holds disk space for a spool, because SQLite needs room even to delete rows.

    Space that is freed on a full disk is soon taken by others. So the database and its log are grown in
    advance; they never shrink while they are open. A reserve file is deleted when the disk fills or the spool
    is opened, to make room for that growth and for moving the log into the database.
    """

    def __init__(self, folder: Path) -> None:
        self._reserve = folder / "reserve"
        self._reserve.unlink(missing_ok=True)
        self._limit_bytes: int | None = None

    def preallocate(self, database: sqlite3.Connection) -> None:
        """Grow the database and its log, by writing a large table and dropping it."""
        with suppress(sqlite3.OperationalError):
            database.execute(f"CREATE TABLE IF NOT EXISTS padding AS SELECT zeroblob({_PADDING_BYTES})")
            database.execute("DROP TABLE padding")

    def limit_bytes(self, database: sqlite3.Connection) -> int | None:
        """Return the spool's size limit if the disk is full, or else None. Call it between transactions."""
        free = free_bytes(self._reserve.parent)
        if free < LOW_DISK_BYTES and self._limit_bytes is None:
            self._reserve.unlink(missing_ok=True)
            with suppress(sqlite3.OperationalError):
                database.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._limit_bytes = max(_size_bytes(database) - _OVERHEAD_BYTES, _OVERHEAD_BYTES)
        elif free > 2 * LOW_DISK_BYTES and not self._reserve.exists():
            self._limit_bytes = None
            with suppress(OSError), self._reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)
        return self._limit_bytes


def _size_bytes(database: sqlite3.Connection) -> int:
    [(pages,)], [(page_bytes,)] = database.execute("PRAGMA page_count"), database.execute("PRAGMA page_size")
    return int(pages * page_bytes)
