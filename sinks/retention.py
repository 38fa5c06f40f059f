"""Drops the rows that have had their time, and what a process that was killed left lying about."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from rackpulse.model.settings import Settings
from rackpulse.sinks.parquet import ON_TIME, PARTITION_COLUMN
from rackpulse.sinks.schemas import LEDGER_MINUTES, LOGS, SAMPLE_TABLES
from rackpulse.sinks.store import Store
from rackpulse.sinks.table import Table, list_files, removals

_ABANDONED_AFTER_S = 3600
_SCRATCH_FILES = (
    *(".*.tmp", ".*.tmp.wal", "*/.*.tmp", "checkpoints/*/.*.tmp"),
    *("tables/*/_delta_log/*.tmp", "tables/*/_delta_log/*#[0-9]*"),  # These are deltalake's.
)


def lifetimes(settings: Settings) -> dict[str, timedelta]:
    """By table. All others are kept."""
    days = {LOGS: settings.keep_logs_days, LEDGER_MINUTES: settings.keep_minutes_days}
    for tables in SAMPLE_TABLES:
        days |= {tables.raw: settings.keep_raw_days, tables.minutes: settings.keep_minutes_days}
    return {spec.name: timedelta(days=count) for spec, count in days.items()}


def expire(table: Table, lifetime: timedelta) -> None:
    """Drop the files whose rows all arrived at least so long ago. Readers can use them for another hour."""
    first_day_kept = (datetime.fromtimestamp(time.time(), UTC) - lifetime - ON_TIME).date()
    table.refresh()
    if expired := [file for file in list_files(table.snapshot) if file.kept_from < first_day_kept]:
        table.commit(removals(expired, changes_data=True), {})  # If another came first, the next round will.
        table.refresh()


def vacuum(table: Table) -> None:
    """Delete files that were replaced, or written and never committed, more than an hour ago."""
    table.refresh()
    table.snapshot.vacuum(dry_run=False, full=True)
    table.refresh()


def remove_leftovers(store: Store) -> None:
    """Scratch files and periods' empty folders, once nobody can be at work on them."""
    before_s = time.time() - _ABANDONED_AFTER_S
    for file in (file for pattern in _SCRATCH_FILES for file in store.folder.glob(pattern)):
        with suppress(FileNotFoundError):
            if file.is_file() and file.stat().st_mtime < before_s:
                file.unlink()
    for folder in store.folder.glob(f"tables/*/{PARTITION_COLUMN}=*"):
        with suppress(OSError):  # Mostly, it is not empty.
            if folder.stat().st_mtime < before_s:
                folder.rmdir()
