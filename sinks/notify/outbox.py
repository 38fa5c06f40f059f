"""notify's state in SQLite: its offsets, and each receiver's waiting and delivered alerts."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from rackpulse.model import Alert, BadMessageError, decode_alert
from rackpulse.model.metrics import INT64_MAX
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import claim, make_writable_folder

OUTBOX_VERSION = 1
OUTBOX_FILE = "outbox.sqlite"
# Commits are not synced. A power cut undoes the offsets along with the rest, which only causes repeats.
_SETUP = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS offsets (partition TEXT PRIMARY KEY, next INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS episodes (id TEXT PRIMARY KEY, revision INTEGER NOT NULL, firing BLOB);
    CREATE INDEX IF NOT EXISTS still_firing ON episodes (id) WHERE firing NOT NULL;
    CREATE TABLE IF NOT EXISTS receivers (name TEXT PRIMARY KEY, kind TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS waiting (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        receiver TEXT NOT NULL REFERENCES receivers ON DELETE CASCADE,
        id TEXT NOT NULL,
        payload BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS waiting_in_order ON waiting (receiver, number);
    CREATE INDEX IF NOT EXISTS waiting_by_alert ON waiting (receiver, id);
    CREATE TABLE IF NOT EXISTS told (
        receiver TEXT NOT NULL REFERENCES receivers ON DELETE CASCADE,
        id TEXT NOT NULL,
        payload BLOB NOT NULL,
        PRIMARY KEY (receiver, id)
    );
    PRAGMA foreign_keys = ON;
    PRAGMA user_version = {OUTBOX_VERSION};
"""


class AlertMessage(NamedTuple):
    alert: Alert
    payload: bytes
    """The message as it is on the topic, including any fields that this release does not know."""

    @classmethod
    def decode(cls, payload: bytes | None) -> Self:
        alert = decode_alert(payload)
        if not 0 <= alert.revision <= INT64_MAX:
            raise BadMessageError("the revision is out of range")
        if any(moment and not moment.tzinfo for moment in (alert.started_at, alert.resolved_at)):
            raise BadMessageError("a time has no zone")
        return cls(alert, payload or b"")


class QueueEntry(NamedTuple):
    number: int
    message: AlertMessage


class ReceiverQueue:
    """One receiver's part of the outbox."""

    def __init__(self, db: sqlite3.Connection, receiver: str) -> None:
        self._db, self._receiver = db, receiver

    def __len__(self) -> int:
        [(count,)] = self._db.execute("SELECT count(*) FROM waiting WHERE receiver = ?", (self._receiver,))
        return int(count)

    def entries_after(self, number: int) -> list[QueueEntry]:
        query = "SELECT number, payload FROM waiting WHERE receiver = ? AND number > ? ORDER BY number"
        rows = self._db.execute(query, (self._receiver, number))
        return [QueueEntry(number, AlertMessage.decode(payload)) for number, payload in rows]

    def last_delivered(self, alert_id: str) -> Alert | None:
        """Return the last revision that the receiver accepted, or None if the alert is new or resolved."""
        row = self._db.execute(
            "SELECT payload FROM told WHERE receiver = ? AND id = ?", (self._receiver, alert_id)
        ).fetchone()
        return decode_alert(row[0]) if row else None

    def all_delivered(self) -> list[Alert]:
        rows = self._db.execute("SELECT payload FROM told WHERE receiver = ?", (self._receiver,))
        return [decode_alert(payload) for (payload,) in rows]

    def finish(self, entry: QueueEntry, *, was_delivered: bool) -> list[int]:
        """Remove the entry, along with any earlier revisions of the same alert, and return their numbers."""
        alert, payload = entry.message
        key = (self._receiver, alert.id)
        with self._db:
            its = "FROM waiting WHERE receiver = ? AND id = ? AND number <= ?"
            numbers = [number for (number,) in self._db.execute(f"SELECT number {its}", (*key, entry.number))]
            self._db.execute(f"DELETE {its}", (*key, entry.number))
            if alert.state == "resolved":
                self._db.execute("DELETE FROM told WHERE receiver = ? AND id = ?", key)
            elif was_delivered:
                self._db.execute("REPLACE INTO told VALUES (?, ?, ?)", (*key, payload))
        return numbers


class Outbox:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def queue(self, receiver: str) -> ReceiverQueue:
        return ReceiverQueue(self._db, receiver)

    def changes(self) -> int:
        """Return a number that grows with every change."""
        return self._db.total_changes

    def serialize(self) -> bytes:
        """Return the content of a database file that needs no write-ahead log."""
        return self._db.serialize()

    def firing(self) -> list[Alert]:
        """Return the latest revision of each alert that is firing."""
        rows = self._db.execute("SELECT firing FROM episodes WHERE firing NOT NULL")
        return [decode_alert(payload) for (payload,) in rows]

    def offsets(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT partition, next FROM offsets"))

    def add(self, messages: Iterable[AlertMessage], offsets: Mapping[str, int]) -> None:
        """Queue each message for every receiver, unless that revision or a later one has been seen before."""
        with self._db:
            for alert, payload in messages:
                is_new = self._db.execute(
                    "INSERT INTO episodes VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE"
                    " SET revision = excluded.revision, firing = excluded.firing"
                    " WHERE excluded.revision > revision",
                    (alert.id, alert.revision, payload if alert.state == "firing" else None),
                ).rowcount
                if is_new:
                    self._db.execute(
                        "INSERT INTO waiting SELECT NULL, name, ?, ? FROM receivers", (alert.id, payload)
                    )
            self._db.executemany("REPLACE INTO offsets VALUES (?, ?)", offsets.items())

    def register(self, receiver: str, kind: str) -> None:
        """Start queueing for a receiver, beginning with the firing alerts that it has not been sent."""
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO receivers VALUES (?, ?)", (receiver, kind))
            self._db.execute(
                "INSERT INTO waiting SELECT NULL, :name, id, firing FROM episodes WHERE firing NOT NULL"
                " AND id NOT IN (SELECT id FROM told WHERE receiver = :name)"
                " AND id NOT IN (SELECT id FROM waiting WHERE receiver = :name) ORDER BY rowid",
                {"name": receiver},
            )

    def remove_other_receivers(self, names_and_kinds: Collection[tuple[str, str]]) -> list[str]:
        """Remove all receivers but these, along with their queues, and return the names of those removed."""
        known = self._db.execute("SELECT name, kind FROM receivers").fetchall()
        gone = [name for name, kind in known if (name, kind) not in names_and_kinds]
        with self._db:
            self._db.executemany("DELETE FROM receivers WHERE name = ?", [(name,) for name in gone])
        return gone


@contextmanager
def open_outbox(folder: Path, database: bytes | None = None, log: bytes | None = None) -> Iterator[Outbox]:
    """If a database file is given, it replaces the folder's, together with its write-ahead log."""
    make_writable_folder(folder, "outbox")
    path = folder / OUTBOX_FILE
    try:
        with ExitStack() as stack:
            stack.enter_context(claim(folder / "lock", f"another notify uses the outbox in {folder}"))
            if database is not None:
                path.write_bytes(database)
                path.with_name(f"{OUTBOX_FILE}-wal").write_bytes(log or b"")
            db = stack.enter_context(closing(sqlite3.connect(path)))
            # In this mode the write-ahead log needs no shared memory, which network file systems lack.
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            [(version,)] = db.execute("PRAGMA user_version")
            if version > OUTBOX_VERSION:
                raise RackpulseError(f"the outbox {path} is from a newer release (format {version})")
            db.executescript(_SETUP)
            yield Outbox(db)
    except* sqlite3.Error as errors:
        raise RackpulseError(f"cannot use the outbox {path}: {describe(errors.exceptions[0])}") from None
