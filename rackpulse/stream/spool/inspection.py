"""Finds what a spool holds, without creating or changing it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rackpulse.model import SAMPLES_TOPIC, BadMessageError, decode_sample
from rackpulse.stream.interface import Partition
from rackpulse.stream.spool.queue import has_spool, has_writer, read_version, spool_partition
from rackpulse.system.errors import RackpulseError, describe

# One statement gives a consistent view. Positions have no holes, so no slow count(*) is needed.
_SPOOL_QUERY = """SELECT id, end_offset, dropped, coalesce((SELECT min(position) FROM messages), end_offset),
    (SELECT payload FROM messages ORDER BY position LIMIT 1) FROM spool"""


class SpoolState(NamedTuple):
    folder: Path
    partition: Partition
    held: range
    dropped: int
    oldest_ts_us: int | None
    has_agent: bool


def inspect_spool(folder: Path) -> SpoolState | None:
    """Return the state of the spool, or None if there is none. Unlike `Spool`, this needs no write access."""
    path = folder / f"{SAMPLES_TOPIC}.sqlite"
    try:
        if not has_spool(folder, SAMPLES_TOPIC):
            return None
        # Even in read-only mode SQLite would create a missing log, and the agent may be unable to write ours.
        mode = "mode=ro" if path.with_suffix(".sqlite-wal").exists() else "immutable=1"
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", timeout=2, uri=True)) as db:
            if read_version(db, path) == 0:  # The spool is still being created.
                return None
            [(spool_id, end, dropped, start, oldest)] = db.execute(_SPOOL_QUERY)
        partition = spool_partition(spool_id)
        return SpoolState(folder, partition, range(start, end), dropped, _ts_us(oldest), has_writer(folder))
    except (sqlite3.Error, OSError, ValueError) as error:
        raise RackpulseError(f"cannot read the spool {path}: {describe(error)}") from error


def _ts_us(payload: bytes | None) -> int | None:
    try:
        return decode_sample(payload).ts_us
    except BadMessageError:
        return None
