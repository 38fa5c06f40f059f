"""Finds damaged and missing Parquet files, and keeps them out of this process's views.

DuckDB fails a whole query on one bad file, or reads wrong values from it, since it ignores checksums. So a
file is checked before use if it was downloaded, or has changed since it was written. Reading all the others
first would slow every query: readers search those only after a failure, and then repeat the query.
Maintenance scrubs them: it reads a few in each round, and records the damaged ones for all readers.
"""

import math
import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import BinaryIO, NamedTuple

import duckdb

from rackpulse.sinks.engine import may_be_damage
from rackpulse.sinks.storage.checksums import ChecksumError, has_checksum
from rackpulse.sinks.storage.interface import Storage, StoredObject, get_json, put_json
from rackpulse.sinks.storage.store import EMPTY_FILE_KEY, Store
from rackpulse.sinks.tables.maintenance.reading import is_damage, open_parquet
from rackpulse.sinks.tables.schemas.catalogue import TABLES, TableSpec
from rackpulse.sinks.tables.snapshots import DataFile, take_snapshot
from rackpulse.system.errors import DamageFoundError, describe
from rackpulse.system.logs import Warnings, log

RETRY_AFTER_S = 600
"""A file is left out for this long, and then tried again, in case it has been restored."""
CHECK_EVERY_S = RETRY_AFTER_S / 2
SEARCH_TIMEOUT_S = 20
_ASK_BUCKET_EVERY_S = 30
SCRUB_ROUNDS = int(30 * 86_400 / CHECK_EVERY_S)
_MAX_CHANGED = 4
"""If more files have changed since they were written, the table was copied. Only the latest are checked."""
_PROGRESS_EVERY_S = 5
_QUICK_CHECK_S = 0.5


class Damage(NamedTuple):
    key: str
    address: str
    cause: str

    def __str__(self) -> str:
        return f"{self.address} is {self.cause}"


class _DamageRecord:
    """The store's list of damaged files. Readers check those themselves, so an outdated list does no harm."""

    KEY = "damaged.json"

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._keys_by_table: dict[str, list[str]] = {}
        self._read_at_s = -math.inf

    def read(self) -> dict[str, list[str]]:
        found = get_json(self._storage, self.KEY, dict[str, list[str]]) or {}
        self._keys_by_table, self._read_at_s = found, time.monotonic()
        return found

    def save(self, keys_by_table: dict[str, list[str]]) -> None:
        put_json(self._storage, self.KEY, keys_by_table)
        self._read_at_s = -math.inf

    def keys_of(self, spec: TableSpec) -> list[str]:
        if not self._storage.is_remote or time.monotonic() - self._read_at_s > _ASK_BUCKET_EVERY_S:
            self.read()
        return self._keys_by_table.get(spec.name, [])


# All of a process's readers share what any of them has found.
_record_of = cache(_DamageRecord)
_left_out: dict[str, tuple[Damage, float]] = {}
"""By `sql_path`, each file's damage and when it was found."""
_searched: set[str] = set()
"""The files that a search found intact before its time ran out. The next search goes on from there."""
_next_check_s: dict[tuple[Storage, TableSpec], float] = {}
_warnings = Warnings(RETRY_AFTER_S)


def left_out() -> dict[str, Damage]:
    """Return the files to leave out, by `sql_path`."""
    oldest_s = time.monotonic() - RETRY_AFTER_S
    return {path: damage for path, (damage, found_s) in _left_out.copy().items() if found_s > oldest_s}


def without_damaged(files: list[DataFile]) -> list[DataFile]:
    damaged = left_out()
    return [file for file in files if file.sql_path not in damaged] if damaged else files


def check_table(storage: Storage, spec: TableSpec, scrub_round: int | None = None) -> list[Damage]:
    """Leave out and return the files that are gone, cut short, overwritten, or known to fail their checksums.

    With `scrub_round`, also read that round's part of a folder's files. A bucket's are checked on download.
    """
    # A file is stored before the log names it, so read the log first.
    files = take_snapshot(storage, spec).files()
    # One listing is cheapest for a server. In a folder, listing the log would take most of the time.
    folders = {spec.key if storage.is_remote else file.key.rpartition("/")[0] for file in files}
    stored = {one.key: one for folder in folders for one in storage.list(folder)}
    causes = {}
    for file in files:
        if not (found := stored.get(file.key)):
            causes[file.key] = "missing"
        elif found.size_bytes != file.size_bytes:
            causes[file.key] = f"damaged: it has {found.size_bytes:,} bytes instead of {file.size_bytes:,}"
    of_right_size = {file: stored[file.key] for file in files if file.key not in causes}
    period = time.time() // CHECK_EVERY_S
    for file in _suspects(storage, spec, of_right_size, scrub_round):
        if cause := _cached_fault(storage, spec, stored[file.key], file.sql_path in _left_out, period):
            causes[file.key] = cause
        else:  # It may have been restored.
            _left_out.pop(file.sql_path, None)
    return _leave_out(storage, causes)


def _suspects(
    storage: Storage, spec: TableSpec, files: dict[DataFile, StoredObject], scrub_round: int | None
) -> list[DataFile]:
    """Choose the files to read: those that were damaged before, are due for a scrub, or have changed."""
    recorded, suspects, changed = set(_record_of(storage).keys_of(spec)), [], []
    for file, stored in files.items():
        is_scrubbed = not storage.is_remote and zlib.crc32(file.key.encode()) % SCRUB_ROUNDS == scrub_round
        if file.key in recorded or file.sql_path in _left_out or is_scrubbed:
            suspects.append(file)
        elif stored.modified_at.timestamp() * 1000 > file.modified_ms + 1:
            changed.append(file)
    if len(changed) > _MAX_CHANGED and scrub_round is None:  # A reader checks only what is quick to check.
        changed = [file for file in changed if has_checksum(file.key) and not storage.is_remote]
    return suspects + sorted(changed, key=lambda file: files[file].modified_at)[-_MAX_CHANGED:]


def check_store(storage: Storage) -> list[Damage]:
    """Check every table, and save the list of damaged files. Over 30 days, this reads all of a folder."""
    record = _record_of(storage)
    record.read()  # Another processor may have added to it.
    scrub_round = int(time.time() / CHECK_EVERY_S) % SCRUB_ROUNDS
    found = {spec.name: check_table(storage, spec, scrub_round) for spec in TABLES}
    keys_by_table = {name: [one.key for one in damages] for name, damages in found.items() if damages}
    if keys_by_table != record.read():
        record.save(keys_by_table)
    return [one for damages in found.values() for one in damages]


def record_damage(storage: Storage, spec: TableSpec, key: str) -> None:
    """Tell all readers about a file that a rollup or a merge has found damaged."""
    record = _record_of(storage)
    keys_by_table = record.read()
    if key not in (keys := keys_by_table.get(spec.name, [])):
        record.save(keys_by_table | {spec.name: [*keys, key]})


def check_table_if_due(storage: Storage, spec: TableSpec, can_repeat: bool = False) -> None:
    """Like `check_table`, but a bucket, or a table of many files, is checked only now and then.

    If the reader `can_repeat` a failed query, a bucket is checked only once damage in it has been recorded.
    """
    if can_repeat and storage.is_remote:
        recorded = {storage.sql_path(key) for key in _record_of(storage).keys_of(spec)}
        if recorded <= left_out().keys():
            return
    if (started_s := time.monotonic()) >= _next_check_s.get((storage, spec), 0):
        check_table(storage, spec)
        is_slow = time.monotonic() - started_s > _QUICK_CHECK_S
        pause_s = _ASK_BUCKET_EVERY_S if storage.is_remote else 0
        _next_check_s[storage, spec] = started_s + (CHECK_EVERY_S if is_slow else pause_s)


def open_unless_damaged(store: Store, sql_path: str) -> BinaryIO:
    """For a query that cannot be repeated: a download that proves damaged is read as a file without rows."""
    try:
        return store.open_sql_path(sql_path)
    except ChecksumError as error:
        _leave_out(store.storage, {sql_path.removeprefix(store.storage.sql_path("")): f"damaged: {error}"})
        return store.storage.open_file(EMPTY_FILE_KEY)


def find_damage(
    store: Store, error_text: str, known: Collection[str], timeout_s: float = SEARCH_TIMEOUT_S
) -> bool:
    """Look for the file that a query has failed on, and say whether the query is worth repeating.

    `known` are the files that the query left out. Some of DuckDB's errors do not name the file. All files
    that the query can have opened are then read, the newest first.
    """
    if cause := store.fetch_error(error_text):
        raise cause from None
    storage = store.storage
    with store.errors():
        for spec in [spec for spec in TABLES if f"/{spec.key}/" in error_text] or TABLES:
            check_table(storage, spec)
        if left_out().keys() - known:
            return True
        files = [
            (spec, file) for spec in TABLES for file in without_damaged(take_snapshot(storage, spec).files())
        ]
        named = [(spec, file) for spec, file in files if file.sql_path in error_text]
        unread = [one for one in files if one[1].sql_path not in _searched and storage.has_copy(one[1].key)]
        return _search(storage, named or sorted(unread, key=lambda one: -one[1].modified_ms), timeout_s)


@contextmanager
def noticing_damage(store: Store, timeout_s: float = math.inf) -> Iterator[None]:
    """Turn a query's failure on the store's files into a `DamageFoundError`, or else a `RackpulseError`."""
    known = left_out()
    try:
        yield
    except duckdb.Error as error:
        if not may_be_damage(error):
            raise
        if find_damage(store, str(error), known, timeout_s):
            raise DamageFoundError(str(store.read_error(error))) from error
        raise store.read_error(error) from error


def summary(damages: Sequence[Damage]) -> str:
    return str(damages[0]) + (f", and {len(damages) - 1:,} more cannot be read" if damages[1:] else "")


def _search(storage: Storage, files: Sequence[tuple[TableSpec, DataFile]], timeout_s: float) -> bool:
    """Read the files in order until one proves damaged, and return whether one did."""
    started_s = logged_s = time.monotonic()
    for count, (spec, file) in enumerate(files):
        if time.monotonic() - started_s > timeout_s:
            return False
        if time.monotonic() - logged_s > _PROGRESS_EVERY_S:
            logged_s = time.monotonic()
            log.info("Looking for the file that a query has failed on: %d of %d read", count, len(files))
        if cause := _fault(storage, spec, file.key):
            # In a bucket, perhaps only our cached copy was damaged, so download the file and read it again.
            if not storage.is_remote or _fault(storage, spec, file.key):
                _leave_out(storage, {file.key: cause})
            _searched.clear()
            return True
        _searched.add(file.sql_path)
    _searched.clear()
    return False


def _fault(storage: Storage, spec: TableSpec, key: str) -> str:
    """Read the whole file with its checksums, and say what is wrong with it, if anything."""
    try:
        file = open_parquet(storage, spec, key)
        batches = file.iter_batches(use_threads=False)
        if not has_checksum(key) and sum(map(len, batches)) < file.metadata.num_rows:
            raise ValueError("it has fewer rows than its footer says")
    except Exception as error:
        if not is_damage(error):
            raise
        storage.discard_copy(key)
        return f"damaged: {describe(error)}"
    return ""


@lru_cache(maxsize=256)
def _cached_fault(
    storage: Storage, spec: TableSpec, stored: StoredObject, _is_left_out: bool, _period: float
) -> str:
    """Like `_fault`, but cached until the file changes, is left out, or the period ends.

    The period is needed because a file that is restored from a backup may keep its modification time.
    """
    storage.discard_copy(stored.key)
    return _fault(storage, spec, stored.key)


def _leave_out(storage: Storage, causes_by_key: dict[str, str]) -> list[Damage]:
    damages = [Damage(key, storage.address(key), cause) for key, cause in causes_by_key.items()]
    for damage in damages:
        _left_out[storage.sql_path(damage.key)] = damage, time.monotonic()
        storage.discard_copy(damage.key)
    if damages:
        _warnings.warn(tuple(damages), f"Leaving out some rows: {summary(damages)}")
    return damages
