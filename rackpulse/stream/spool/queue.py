"""A bounded queue of one topic's messages, in SQLite on the node's own disk."""

import sqlite3
import threading
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

from msgspec.structs import replace

from rackpulse.model import SAMPLES_TOPIC, Sample, encode
from rackpulse.stream.interface import Partition, Record
from rackpulse.stream.spool import salvage
from rackpulse.stream.spool.disk_reserve import DiskReserve
from rackpulse.stream.spool.tally import SpoolTally, read_tally
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import claim, is_locked, locked, make_spool_folder, sync
from rackpulse.system.logs import Warnings, log

SPOOL_VERSION = 1
_SCHEMA = (
    "CREATE TABLE spool (id TEXT NOT NULL, end_offset INTEGER NOT NULL, dropped INTEGER NOT NULL)",
    "CREATE TABLE nodes (node TEXT PRIMARY KEY, sequence INTEGER NOT NULL, kafka_partition INTEGER)",
    "CREATE TABLE messages (position INTEGER PRIMARY KEY, key BLOB, payload BLOB, checksum INTEGER)",
)
_SAVE_SEQUENCE = """INSERT INTO nodes VALUES (?, ?, ?) ON CONFLICT (node) DO UPDATE
    SET sequence = excluded.sequence, kafka_partition = coalesce(kafka_partition, excluded.kafka_partition)"""
_LOG_PAGES = 128
"""The log is kept short, so that it needs little room on a full disk."""
_HOLDERS = {"writer": "another agent writes to", "reader": "another process reads"}


class DamagedSpoolError(RackpulseError):
    """The spool's file is damaged, so retrying will not help."""


def has_writer(folder: Path) -> bool:
    """Whether an agent is running on this spool."""
    return is_locked(folder / f"{SAMPLES_TOPIC}.writer.lock")


def has_reader(folder: Path) -> bool:
    """Whether a processor or a forwarder is running on this spool."""
    # Testing a lock takes it for a moment, which must not turn away a reader that is just starting.
    with suppress(OSError), locked(folder / "open.lock"):
        return is_locked(folder / f"{SAMPLES_TOPIC}.reader.lock")
    return False


def has_spool(folder: Path, topic: str) -> bool:
    return (folder / f"{topic}.sqlite").exists()


def spool_partition(spool_id: str) -> Partition:
    """Return the only partition of the spool with this id."""
    return Partition(f"spool-{spool_id}", 0)


def read_version(database: sqlite3.Connection, path: Path) -> int:
    """Return the spool's format, or 0 if it has no tables yet. Refuse the spool of a newer release."""
    [(version,)] = database.execute("PRAGMA user_version")
    if version > SPOOL_VERSION:
        raise RackpulseError(f"the spool {path} is from a newer release (format {version})")
    return int(version)


class Spool:
    """A handle on a spool, which any thread may use.

    A spool has at most one writer and one reader at a time. Followers only read and never release, so there
    can be any number of them.
    """

    def __init__(
        self,
        folder: Path,
        role: Literal["writer", "reader", "follower"],
        topic: str = SAMPLES_TOPIC,
        limit_bytes: int = 64_000_000,
        drops_on_full_disk: bool = False,
    ) -> None:
        """On a full disk, appending fails, unless `drops_on_full_disk` lets it drop the oldest messages."""
        make_spool_folder(folder)
        self.folder = folder
        self._path = folder / f"{topic}.sqlite"
        self._tally_path = folder / f"{topic}.tally"
        self._limit_bytes = limit_bytes
        self._disk_limit_bytes: int | None = None
        self._lock = threading.Lock()
        self._warnings = Warnings()
        self._claim = None
        with self._errors(), locked(folder / "open.lock"):
            # Refuse a newer release's spool before any repair could change it.
            with suppress(sqlite3.Error), closing(self._connect()) as database:
                read_version(database, self._path)
            is_alone = not any(is_locked(folder / f"{topic}.{holder}.lock") for holder in _HOLDERS)
            if role != "follower":
                refusal = f"{_HOLDERS[role]} the spool in {folder}"
                self._claim = claim(folder / f"{topic}.{role}.lock", refusal)
            self._reserve = DiskReserve(folder) if drops_on_full_disk else None
            self._tally = self._open(may_repair=is_alone and role != "follower", is_writer=role == "writer")
            if self._reserve:
                self._reserve.preallocate(self._db)
            [(self._page_bytes,)] = self._db.execute("PRAGMA page_size")
            if role == "reader":
                # A release need not be synced. If a power cut undoes it, messages are only sent again.
                self._db.execute("PRAGMA synchronous = NORMAL")
        self.id = self._tally.id
        self.partition = spool_partition(self.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()
            if self._claim:
                self._claim.close()

    def append_samples(self, samples: Iterable[Sample]) -> None:
        """Give each sample its node's next sequence number, and append it.

        A sample that cannot be written still uses up its number, so that the loss shows as a gap.
        """
        with self._appending():
            for sample in samples:
                numbered = replace(sample, spool_id=self.id, sequence=self._tally.next_sequence(sample.node))
                self._db.execute(_SAVE_SEQUENCE, (sample.node, numbered.sequence, None))
                self._insert(sample.node.encode(), encode(numbered))

    def append(self, key: bytes, payload: bytes) -> None:
        with self._appending():
            self._insert(key, payload)

    def read(self, offset: int, max_bytes: int) -> list[tuple[bytes, Record]]:
        """Return up to `max_bytes` of keys and records from `offset` on, but at least one if there is any."""
        found: list[tuple[bytes, Record]] = []
        with self._transaction("DEFERRED"):
            rows = self._db.execute("SELECT * FROM messages WHERE position >= ? ORDER BY position", (offset,))
            for message in rows:
                position, key, payload, _ = message
                if not salvage.has_valid_checksum(message):
                    self._warnings.warn(
                        "damaged", f"The spool {self._path} has damaged messages; they are lost"
                    )
                    continue
                max_bytes -= len(key) + len(payload)
                if found and max_bytes < 0:
                    break
                found.append((key, Record(position, payload)))
            rows.close()
        return found

    def release(self, offset: int) -> None:
        """Delete all messages before `offset`."""
        with self._transaction():
            self._db.execute("DELETE FROM messages WHERE position < ?", (offset,))

    def end_offset(self) -> int:
        return self._query_number("SELECT end_offset FROM spool")

    def waiting(self) -> int:
        return self._query_number("SELECT count(*) FROM messages")

    def keep_partition(self, node: str, proposed: int, partition_count: int) -> int:
        """Return the Kafka partition that the node used before, if it still exists, or else `proposed`."""
        with self._transaction():
            self._db.execute(
                "UPDATE nodes SET kafka_partition = ? WHERE node = ? AND coalesce(kafka_partition >= ?, 1)",
                (proposed, node, partition_count),
            )
        # A reader's commits are not synced, so sync this one. If that fails, the next append saves it.
        with suppress(OSError):
            sync(self._path.with_name(f"{self._path.name}-wal"))
        return self._query_number("SELECT kafka_partition FROM nodes WHERE node = ?", node)

    def _open(self, *, may_repair: bool, is_writer: bool) -> SpoolTally:
        """Open, create or replace the database, and return the numbers that the spool has used."""
        aside = None
        self._db = self._connect()
        if may_repair and not salvage.is_intact(self._db):
            self._db.close()
            aside = salvage.set_aside(self._path)
            self._db = self._connect()
        version = read_version(self._db, self._path)
        self._db.execute("PRAGMA journal_mode = WAL")
        # A message that a reader has seen must survive a power cut, or its offset would be used twice.
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        saved = read_tally(self._tally_path)
        if version == 0:
            self._create(saved.id if saved else uuid.uuid4().hex[:16], aside)
        with self._transaction("DEFERRED"):
            tally = self._tally_in_database()
        if saved and saved.id == tally.id and (may_repair or is_writer):
            if saved.end_offset > tally.end_offset and not aside:
                log.warning(
                    "The spool %s lacks its last writes, as after a power cut or a full disk", self._path
                )
            self._catch_up(tally, saved)
        return tally

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=30, isolation_level=None, check_same_thread=False)

    def _create(self, spool_id: str, damaged: Path | None) -> None:
        with self._transaction():
            for statement in _SCHEMA:
                self._db.execute(statement)
            salvaged = salvage.readable_messages(damaged) if damaged else ()
            inserted = self._db.executemany("INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?)", salvaged)
            count = inserted.rowcount
            self._db.execute(
                "INSERT INTO spool SELECT ?, coalesce(max(position) + 1, 0), 0 FROM messages", (spool_id,)
            )
            self._db.execute(f"PRAGMA user_version = {SPOOL_VERSION}")
        if damaged:
            log.warning("Set aside the damaged spool as %s, and saved %d of its messages", damaged, count)

    def _tally_in_database(self) -> SpoolTally:
        [(spool_id, end_offset, dropped)] = self._db.execute("SELECT * FROM spool")
        sequences = dict(self._db.execute("SELECT node, sequence FROM nodes"))
        return SpoolTally(spool_id, end_offset, dropped, sequences, self._kafka_partitions())

    def _kafka_partitions(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT node, kafka_partition FROM nodes WHERE kafka_partition NOTNULL"))

    def _catch_up(self, tally: SpoolTally, saved: SpoolTally) -> None:
        """Raise the database's numbers to those in the tally's own file, so that none is used twice."""
        tally.catch_up(saved)
        nodes = [(node, last, tally.kafka_partitions.get(node)) for node, last in tally.sequences.items()]
        with self._transaction():
            self._db.execute(
                "UPDATE spool SET end_offset = ?, dropped = ?", (tally.end_offset, tally.dropped)
            )
            self._db.executemany(_SAVE_SEQUENCE, nodes)

    @contextmanager
    def _appending(self) -> Iterator[None]:
        """A transaction for appending, which saves the tally before any reader can see the messages."""
        if self._reserve:
            with self._lock, self._errors():
                self._disk_limit_bytes = self._reserve.limit_bytes(self._db)
        with self._transaction():
            try:
                yield
                self._db.execute("UPDATE spool SET end_offset = ?", (self._tally.end_offset,))
                self._tally.kafka_partitions = self._kafka_partitions()
            finally:
                self._tally.save(self._tally_path)

    def _insert(self, key: bytes, payload: bytes) -> None:
        limit_bytes = min(self._limit_bytes, self._disk_limit_bytes or self._limit_bytes)
        while self._uses_more_than(limit_bytes - len(payload)) and self._drop_oldest():
            full = "The disk under the spool" if limit_bytes < self._limit_bytes else "The spool"
            self._warnings.warn("full", f"{full} {self._path} is full, so it drops its oldest messages")
        message = (self._tally.end_offset, key, payload, zlib.crc32(key + payload))
        self._db.execute("INSERT INTO messages VALUES (?, ?, ?, ?)", message)
        self._tally.end_offset += 1

    def _uses_more_than(self, size_bytes: int) -> bool:
        [(pages,)] = self._db.execute("PRAGMA page_count")
        if pages * self._page_bytes > size_bytes:
            [(free_pages,)] = self._db.execute("PRAGMA freelist_count")
            pages -= free_pages
        return bool(pages * self._page_bytes > size_bytes)

    def _drop_oldest(self) -> bool:
        deleted = self._db.execute(
            "DELETE FROM messages WHERE position = (SELECT min(position) FROM messages)"
        )
        self._db.execute("UPDATE spool SET dropped = dropped + ?", (deleted.rowcount,))
        self._tally.dropped += deleted.rowcount
        return deleted.rowcount > 0

    def _query_number(self, query: str, *parameters: object) -> int:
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
            if salvage.is_damage(error):
                advice = "stop every process that uses it, and the next to start will replace it"
                raise DamagedSpoolError(f"the spool {self._path} is damaged: {advice}") from error
            raise RackpulseError(f"cannot use the spool {self._path}: {describe(error)}") from error
