"""Drops expired rows, according to the retention that is recorded in the store.

A tier is a group of tables that share one retention setting.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, timedelta

from rackpulse.config.retention import RetentionSettings
from rackpulse.model.units import DAY
from rackpulse.sinks.storage.interface import put_json
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.retention_record import (
    DEFAULT_DAYS,
    RECORD_KEY,
    Arrivals,
    CalendarClock,
    RetentionRecord,
    Tier,
    read_record,
)
from rackpulse.sinks.tables.maintenance.retention_recovery import recover_record
from rackpulse.sinks.tables.parquet import ON_TIME
from rackpulse.sinks.tables.schemas.catalogue import LOGS, PENDING_JOBS, SAMPLE_TABLES, USAGE_MINUTES
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.tables.table import Table, removals
from rackpulse.system.logs import Warnings, log

TIERS: dict[str, Tier] = {
    **{tables.raw.name: "keep_raw_days" for tables in SAMPLE_TABLES},
    **{tables.minutes.name: "keep_minutes_days" for tables in SAMPLE_TABLES},
    USAGE_MINUTES.name: "keep_minutes_days",
    LOGS.name: "keep_logs_days",
    PENDING_JOBS.name: "keep_raw_days",
}
"""Each table's tier. Tables that are not listed never expire."""


@contextmanager
def declaring_retention(store: Store, settings: RetentionSettings) -> Iterator[None]:
    """Record the retention that the settings give. Inside the block, no other processor can shorten it."""
    given = {tier: days for tier in DEFAULT_DAYS if (days := getattr(settings, tier)) is not None}
    with ExitStack() as declared:
        with _editing(store, CalendarClock()) as record:
            for tier, days in given.items():
                declared.enter_context(store.locks.shared(f"{tier}-{days}"))
                for lock in _declared(store, tier):
                    store.locks.forget_if_free(lock)
                _adopt_longest(store, record, tier)
                if record.days[tier] > days:
                    log.warning("Ignoring %s = %d: a running processor has %d", tier, days, record.days[tier])
        if unknown := [tier for tier in DEFAULT_DAYS if tier not in record.days]:
            log.warning(
                "The store has no record of %s, so it keeps those rows until that is set", ", ".join(unknown)
            )
        yield


def ensure_record(store: Store) -> None:
    """Create the retention record. Call this before storing rows: only an empty store gets the defaults."""
    if read_record(store.storage) is None:
        with _editing(store, CalendarClock()):
            pass


@contextmanager
def _editing(store: Store, clock: CalendarClock) -> Iterator[RetentionRecord]:
    with store.errors(), store.locks.exclusive("retention"):
        if (record := read_record(store.storage)) is None:
            if store.storage.get(RECORD_KEY) is not None:
                log.warning("Replacing the damaged %s", store.storage.address(RECORD_KEY))
            record = recover_record(store)
            for tier in DEFAULT_DAYS:
                _adopt_longest(store, record, tier)
        clock.advance(record.calendar)
        yield record
        put_json(store.storage, RECORD_KEY, record)


def _declared(store: Store, tier: Tier) -> dict[str, int]:
    """Return the days that each of the tier's locks declares. A stopped processor's lock may be listed."""
    named = ((lock, lock.removeprefix(f"{tier}-")) for lock in store.locks.names(f"{tier}-"))
    return {lock: int(days) for lock, days in named if days.isdecimal()}


def _adopt_longest(store: Store, record: RetentionRecord, tier: Tier) -> None:
    """Put the longest declared retention into the record."""
    before = record.days.get(tier)
    if (days := max(_declared(store, tier).values(), default=before)) and days != before:
        log.info("The store's %s is now %d; it was %s", tier, days, before or "not recorded")
        record.days[tier] = days


class Expiry:
    def __init__(self, store: Store, settings: RetentionSettings) -> None:
        self._store = store
        self._settings = settings
        self._clock = CalendarClock()
        self._warnings = Warnings(period_s=DAY.total_seconds())

    def expire(self, table: Table) -> None:
        """Drop the files that have expired both by the date and by the days that the store has run."""
        name, tier = table.spec.name, TIERS[table.spec.name]
        with _editing(self._store, self._clock) as record:
            table.refresh()
            files, rows_by_day = table.files(), Counter[date]()
            for file in files:
                rows_by_day[file.kept_from] += file.rows
            arrivals = record.arrivals.setdefault(name, Arrivals())
            arrivals.update(rows_by_day, record.calendar)
            if (days := record.days.get(tier)) is None:
                return
            # The record may have been restored from a backup, so never go below our own setting.
            days = max(days, getattr(self._settings, tier) or 0)
            ages = {day: record.calendar.days_run - one.days_run for day, one in arrivals.by_day.items()}
            due = self._due(ages, tier, days)
            due -= {file.kept_from for file in table.pending_files()}  # Their windows would be lost too.
            expired = [file for file in files if file.kept_from in due]
            if expired and drop_files(table, expired):  # After a conflict, the next round tries again.
                for day in due:
                    del arrivals.by_day[day]
                log.info(
                    "Expired %d rows in %d files of %s, which arrived from %s to %s: %s is %d",
                    *(sum(file.rows for file in expired), len(expired), name, min(due), max(due), tier, days),
                )

    def _due(self, ages_days: dict[date, int], tier: Tier, days: int) -> set[date]:
        now = datetime.fromtimestamp(time.time(), UTC)
        first_kept = (now - timedelta(days=days) - ON_TIME).date()
        past = {day for day in ages_days if day < first_kept}
        if early := [day for day in past if ages_days[day] <= days]:
            self._warnings.warn(
                tier,
                f"Keeping rows that arrived on {min(early)} beyond {tier} = {days}: the store has not run "
                "for that many days since, as after a pause or with a wrong clock",
            )
        # Files that a wrong clock dated in the future can only expire by the days that the store has run.
        future = {day for day, age in ages_days.items() if day > now.date() + DAY and age > days + 1}
        return past.difference(early) | future


def drop_files(table: Table, files: Sequence[DataFile]) -> bool:
    """Remove files from the table, or return False after a conflict. They stay on disk for another hour."""
    return table.commit(removals(files, changes_data=True), {})
