"""A bounded queue of one topic's messages, in SQLite on the node's own disk."""

import sqlite3
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from msgspec.structs import replace

from rackpulse.model import SAMPLES_TOPIC, Sample, encode
from rackpulse.stream.interface import Record
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import claim, is_locked, locked, make_writable_folder
from rackpulse.system.logs import Warnings

SPOOL_VERSION = 1
_SCHEMA = (
    "CREATE TABLE spool (id TEXT NOT NULL, end_offset INTEGER NOT NULL, dropped INTEGER NOT NULL)",
    "CREATE TABLE nodes (node TEXT PRIMARY KEY, sequence INTEGER NOT NULL, kafka_partition INTEGER)",
    "CREATE TABLE messages (position INTEGER PRIMARY KEY, key BLOB NOT NULL, payload BLOB NOT NULL)",
)
_HOLDERS = {"writer": "another agent writes to", "reader": "another process reads"}


def has_writer(folder: Path) -> bool:
    """Whether an agent is running on this spool."""
    return is_locked(folder / f"{SAMPLES_TOPIC}.writer.lock")


def has_spool(folder: Path, topic: str) -> bool:
    return (folder / f"{topic}.sqlite").exists()


class Spool:
    """One writer and one reader may have a spool open at a time. Any thread may call them.

    Followers release nothing, so there may be any number of them.
    """

    def __init__(
        self,
        folder: Path,
        role: Literal["writer", "reader", "follower"],
        topic: str = SAMPLES_TOPIC,
        limit_bytes: int = 64_000_000,
    ) -> None:
        make_writable_folder(folder, "spool")
        self.folder = folder
        self._path = folder / f"{topic}.sqlite"
        self._limit_bytes = limit_bytes
        self._lock = threading.Lock()
        self._warnings = Warnings()
        self._claim = None
        if role != "follower":
            self._claim = claim(folder / f"{topic}.{role}.lock", f"{_HOLDERS[role]} the spool in {folder}")
        with self._errors(), locked(folder / "open.lock"):
            self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None, check_same_thread=False)
            self.id = self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()
            if self._claim:
                self._claim.close()

    def append_samples(self, samples: Iterable[Sample]) -> None:
        """Number each sample within its node, and keep it."""
        with self._transaction():
            for sample in samples:
                [(sequence,)] = self._db.execute(
                    "SELECT coalesce(max(sequence) + 1, 0) FROM nodes WHERE node = ?", (sample.node,)
                )
                self._db.execute(
                    "INSERT INTO nodes VALUES (?, ?, NULL)"
                    " ON CONFLICT (node) DO UPDATE SET sequence = excluded.sequence",
                    (sample.node, sequence),
                )
                numbered = replace(sample, spool_id=self.id, sequence=sequence)
                self._insert(sample.node.encode(), encode(numbered))

    def append(self, key: bytes, payload: bytes) -> None:
        with self._transaction():
            self._insert(key, payload)

    def read(self, offset: int, max_bytes: int) -> list[tuple[bytes, Record]]:
        """Keys and records from `offset` on: at least one if there is any, then up to `max_bytes`."""
        found: list[tuple[bytes, Record]] = []
        with self._transaction("DEFERRED"):
            rows = self._db.execute("SELECT * FROM messages WHERE position >= ? ORDER BY position", (offset,))
            for position, key, payload in rows:
                max_bytes -= len(key) + len(payload)
                if found and max_bytes < 0:
                    break
                found.append((key, Record(position, payload)))
            rows.close()
        return found

    def release(self, offset: int) -> None:
        """Forget all messages before `offset`."""
        with self._transaction():
            self._db.execute("DELETE FROM messages WHERE position < ?", (offset,))

    def end_offset(self) -> int:
        return self._number("SELECT end_offset FROM spool")

    def waiting(self) -> int:
        return self._number("SELECT count(*) FROM messages")

    def dropped(self) -> int:
        return self._number("SELECT dropped FROM spool")

    def keep_partition(self, node: str, proposed: int, partition_count: int) -> int:
        """The Kafka partition that this node used before, if it still exists, or else `proposed`."""
        with self._transaction():
            self._db.execute(
                "UPDATE nodes SET kafka_partition = ? WHERE node = ? AND coalesce(kafka_partition >= ?, 1)",
                (proposed, node, partition_count),
            )
        return self._number("SELECT kafka_partition FROM nodes WHERE node = ?", node)

    def _open(self) -> str:
        [(version,)] = self._db.execute("PRAGMA user_version")
        if version > SPOOL_VERSION:
            raise RackpulseError(f"the spool {self._path} is from a newer release (format {version})")
        self._db.execute("PRAGMA journal_mode = WAL")
        # A message that a reader has seen must survive a power cut, or its offset would be used twice.
        self._db.execute("PRAGMA synchronous = FULL")
        if version == 0:
            with self._transaction():
                for statement in _SCHEMA:
                    self._db.execute(statement)
                self._db.execute("INSERT INTO spool VALUES (?, 0, 0)", (uuid.uuid4().hex[:16],))
                self._db.execute(f"PRAGMA user_version = {SPOOL_VERSION}")
        [(spool_id,)] = self._db.execute("SELECT id FROM spool")
        return str(spool_id)

    def _insert(self, key: bytes, payload: bytes) -> None:
        while self._used_bytes() + len(payload) > self._limit_bytes and self._drop_oldest():
            self._warnings.warn("full", f"The spool {self._path} is full, so it drops its oldest messages")
        self._db.execute("INSERT INTO messages SELECT end_offset, ?, ? FROM spool", (key, payload))
        self._db.execute("UPDATE spool SET end_offset = end_offset + 1")

    def _used_bytes(self) -> int:
        pages, free, page_bytes = (
            self._db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * page_bytes)

    def _drop_oldest(self) -> bool:
        count = self._db.execute(
            "DELETE FROM messages WHERE position = (SELECT min(position) FROM messages)"
        ).rowcount
        self._db.execute("UPDATE spool SET dropped = dropped + ?", (count,))
        return count > 0

    def _number(self, query: str, *parameters: object) -> int:
        with self._transaction("DEFERRED"):
            [(number,)] = self._db.execute(query, parameters)
        return int(number)

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        with self._lock, self._errors(), self._db:
            self._db.execute(f"BEGIN {mode}")
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise RackpulseError(f"cannot use the spool {self._path}: {describe(error)}") from error
