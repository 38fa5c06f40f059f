"""What notify must remember, in SQLite: how far it has read, and what each receiver was and will be told."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from rackpulse.model import Alert, BadMessageError, decode_alert
from rackpulse.model.metrics import INT64_MAX
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import claim, make_writable_folder

OUTBOX_VERSION = 1
# Commits are not synced: a power cut takes the offsets back with the rest, which costs only repeats.
_SETUP = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS offsets (partition TEXT PRIMARY KEY, next INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS episodes (id TEXT PRIMARY KEY, revision INTEGER NOT NULL, firing BLOB);
    CREATE TABLE IF NOT EXISTS receivers (name TEXT PRIMARY KEY, kind TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS waiting (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        receiver TEXT NOT NULL REFERENCES receivers ON DELETE CASCADE,
        id TEXT NOT NULL,
        payload BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS waiting_in_order ON waiting (receiver, number);
    CREATE TABLE IF NOT EXISTS told (
        receiver TEXT NOT NULL REFERENCES receivers ON DELETE CASCADE,
        id TEXT NOT NULL,
        payload BLOB NOT NULL,
        PRIMARY KEY (receiver, id)
    );
    PRAGMA foreign_keys = ON;
    PRAGMA user_version = {OUTBOX_VERSION};
"""


class Message(NamedTuple):
    alert: Alert
    payload: bytes
    """As the topic has it, with any fields that this release does not know."""

    @classmethod
    def decode(cls, payload: bytes | None) -> Self:
        alert = decode_alert(payload)
        if not 0 <= alert.revision <= INT64_MAX:
            raise BadMessageError("the revision is out of range")
        if any(moment and not moment.tzinfo for moment in (alert.started_at, alert.resolved_at)):
            raise BadMessageError("a time has no zone")
        return cls(alert, payload or b"")


class Entry(NamedTuple):
    number: int
    message: Message


class Queue:
    """One receiver's part of the outbox."""

    def __init__(self, db: sqlite3.Connection, receiver: str) -> None:
        self._db, self._receiver = db, receiver

    def __len__(self) -> int:
        [(count,)] = self._db.execute("SELECT count(*) FROM waiting WHERE receiver = ?", (self._receiver,))
        return int(count)

    def first_after(self, number: int) -> Entry | None:
        row = self._db.execute(
            "SELECT number, payload FROM waiting WHERE receiver = ? AND number > ? ORDER BY number LIMIT 1",
            (self._receiver, number),
        ).fetchone()
        return Entry(row[0], Message.decode(row[1])) if row else None

    def told_of(self, alert_id: str) -> Alert | None:
        """The last revision that the receiver accepted, while the episode lasts."""
        row = self._db.execute(
            "SELECT payload FROM told WHERE receiver = ? AND id = ?", (self._receiver, alert_id)
        ).fetchone()
        return decode_alert(row[0]) if row else None

    def all_told(self) -> list[Alert]:
        rows = self._db.execute("SELECT payload FROM told WHERE receiver = ?", (self._receiver,))
        return [decode_alert(payload) for (payload,) in rows]

    def finish(self, entry: Entry, *, was_told: bool) -> None:
        """Remove the entry, and the earlier ones of its episode that it has overtaken."""
        alert, payload = entry.message
        key = (self._receiver, alert.id)
        with self._db:
            self._db.execute(
                "DELETE FROM waiting WHERE receiver = ? AND id = ? AND number <= ?", (*key, entry.number)
            )
            if alert.state == "resolved":
                self._db.execute("DELETE FROM told WHERE receiver = ? AND id = ?", key)
            elif was_told:
                self._db.execute("REPLACE INTO told VALUES (?, ?, ?)", (*key, payload))


class Outbox:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def queue(self, receiver: str) -> Queue:
        return Queue(self._db, receiver)

    def offsets(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT partition, next FROM offsets"))

    def add(self, messages: Iterable[Message], offsets: Mapping[str, int]) -> None:
        """Queue each message for all enrolled receivers, unless its episode has got that far already."""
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

    def enrol(self, receiver: str, kind: str) -> None:
        """Queue messages for this receiver from now on, starting with what fires and is unknown to it."""
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO receivers VALUES (?, ?)", (receiver, kind))
            self._db.execute(
                "INSERT INTO waiting SELECT NULL, :name, id, firing FROM episodes WHERE firing NOT NULL"
                " AND id NOT IN (SELECT id FROM told WHERE receiver = :name)"
                " AND id NOT IN (SELECT id FROM waiting WHERE receiver = :name) ORDER BY rowid",
                {"name": receiver},
            )

    def forget_all_but(self, names_and_kinds: Collection[tuple[str, str]]) -> list[str]:
        """Drop the other receivers with their queues, and name them."""
        known = self._db.execute("SELECT name, kind FROM receivers").fetchall()
        gone = [name for name, kind in known if (name, kind) not in names_and_kinds]
        with self._db:
            self._db.executemany("DELETE FROM receivers WHERE name = ?", [(name,) for name in gone])
        return gone


@contextmanager
def open_outbox(folder: Path) -> Iterator[Outbox]:
    make_writable_folder(folder, "outbox")
    path = folder / "outbox.sqlite"
    try:
        with (
            claim(folder / "lock", f"another notify uses the outbox in {folder}"),
            closing(sqlite3.connect(path)) as db,
        ):
            # This spares the write-ahead log its shared memory, which network file systems lack.
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            [(version,)] = db.execute("PRAGMA user_version")
            if version > OUTBOX_VERSION:
                raise RackpulseError(f"the outbox {path} is from a newer release (format {version})")
            db.executescript(_SETUP)
            yield Outbox(db)
    except* sqlite3.Error as errors:
        raise RackpulseError(f"cannot use the outbox {path}: {describe(errors.exceptions[0])}") from None
