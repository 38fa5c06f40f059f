"""Finds out whether a spool's file is damaged, and what can still be read of it."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

Message = tuple[int, bytes, bytes, int]
"""Position, key, payload and checksum."""


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_whole(message: Message) -> bool:
    """SQLite checks its own structure, and not what the pages hold."""
    _, key, payload, checksum = message
    return isinstance(key, bytes) and isinstance(payload, bytes) and zlib.crc32(key + payload) == checksum


def is_sound(database: sqlite3.Connection) -> bool:
    try:
        return database.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except UnicodeDecodeError:  # Its complaint quotes the damage.
        return False
    except sqlite3.Error as error:
        if is_damage(error):
            return False
        raise


def set_aside(path: Path) -> Path:
    """In the place of any earlier one, so that a failing disk is not filled with them."""
    aside = Path(f"{path}.damaged")
    for stale in (f"{aside}-wal", f"{aside}-shm", f"{path}-shm"):
        Path(stale).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        Path(f"{path}-wal").rename(f"{aside}-wal")
    return path.replace(aside)


def readable_messages(path: Path) -> Iterator[Message]:
    """Those before the damage, and those after it."""
    with closing(sqlite3.connect(path)) as database:
        for order in ("ASC", "DESC"):
            with suppress(sqlite3.Error, UnicodeDecodeError):
                database.execute("PRAGMA writable_schema = ON")  # It then reads a file that was cut short.
                yield from filter(
                    is_whole, database.execute(f"SELECT * FROM messages ORDER BY position {order}")
                )
