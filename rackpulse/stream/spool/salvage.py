"""Detects damage in a spool's file, and recovers the messages that can still be read."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

MessageRow = tuple[int, bytes, bytes, int]
"""A row of the `messages` table: position, key, payload and checksum."""


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def has_valid_checksum(message: MessageRow) -> bool:
    """SQLite checks only its own structure, so each message carries a checksum of its content."""
    _, key, payload, checksum = message
    return isinstance(key, bytes) and isinstance(payload, bytes) and zlib.crc32(key + payload) == checksum


def is_intact(database: sqlite3.Connection) -> bool:
    try:
        return database.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except UnicodeDecodeError:  # SQLite's report quotes the damaged bytes.
        return False
    except sqlite3.Error as error:
        if is_damage(error):
            return False
        raise


def set_aside(path: Path) -> Path:
    """Rename a damaged spool. This replaces any earlier one, so that they cannot fill a failing disk."""
    aside = Path(f"{path}.damaged")
    for stale in (f"{aside}-wal", f"{aside}-shm", f"{path}-shm"):
        Path(stale).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        Path(f"{path}-wal").rename(f"{aside}-wal")
    return path.replace(aside)


def readable_messages(path: Path) -> Iterator[MessageRow]:
    """Yield the intact messages, reading from both ends of the table up to the damage."""
    with closing(sqlite3.connect(path)) as database:
        for order in ("ASC", "DESC"):
            with suppress(sqlite3.Error, UnicodeDecodeError):
                database.execute("PRAGMA writable_schema = ON")  # This lets SQLite read a truncated file.
                rows = database.execute(f"SELECT * FROM messages ORDER BY position {order}")
                yield from filter(has_valid_checksum, rows)
