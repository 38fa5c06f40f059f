"""Infers a retention record from the files of a store that has none. When in doubt, rows are kept."""

import time
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.config.retention import MAX_DAYS
from rackpulse.model.catalogue import CPU
from rackpulse.model.units import DAY
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.reading import open_parquet
from rackpulse.sinks.tables.maintenance.retention_record import (
    DEFAULT_DAYS,
    Calendar,
    RetentionRecord,
    Tier,
)
from rackpulse.sinks.tables.parquet import ON_TIME
from rackpulse.sinks.tables.schemas.catalogue import LOGS, SAMPLE_TABLES, TABLES_OF, TableSpec
from rackpulse.sinks.tables.snapshots import DataFile, take_snapshot

_LONGEST_PAUSE = timedelta(days=31)
"""Files from before a longer pause may have been dated by a wrong clock, so their age counts from now."""


def recover_record(store: Store) -> RetentionRecord:
    """Infer each tier's retention from its expired days: those that the hourly table has and the tier lacks.

    A tier without such days gets no retention, so all of its rows are kept.
    """
    specs = [LOGS, *(spec for one in SAMPLE_TABLES for spec in (one.raw, one.minutes, one.hours))]
    files = {spec: take_snapshot(store.storage, spec).files() for spec in specs}
    now = datetime.fromtimestamp(time.time(), UTC)
    if not any(files.values()):
        return RetentionRecord(dict(DEFAULT_DAYS.items()), Calendar(now.date()))
    run_on = {file.kept_from for spec in specs if spec.period == "day" for file in files[spec]}
    newest, cpu = max(run_on, default=now.date()), TABLES_OF[CPU]
    sampled = _days_in(store, cpu.hours, files[cpu.hours])
    tiers: dict[Tier, TableSpec] = {"keep_raw_days": cpu.raw, "keep_minutes_days": cpu.minutes}
    days: dict[str, int] = {}
    for tier, spec in tiers.items():
        expired = {day for day in sampled - {file.period for file in files[spec]} if day < newest}
        oldest = min((file.kept_from for file in files[spec]), default=newest)
        # A tier that holds more days than the default has a setting, and we cannot tell its present value.
        if expired and (newest - oldest).days <= DEFAULT_DAYS[tier] + 1:
            at_most = (max((now - ON_TIME).date(), newest - DAY) - max(expired)).days - 1
            days[tier] = min(max(DEFAULT_DAYS[tier], at_most), MAX_DAYS)
    return RetentionRecord(days, _calendar(run_on, now.date()))


def _days_in(store: Store, spec: TableSpec, files: Iterable[DataFile]) -> set[date]:
    days = set()
    for file in files:
        try:
            times = open_parquet(store.storage, spec, file.key).read([spec.time_column])[0]
        except (OSError, pa.ArrowException):  # Skipping a file can only make us keep more rows.
            continue
        days.update(pc.unique(times.cast(pa.timestamp("us")).cast(pa.date32())).to_pylist())
    return days


def _calendar(run_on: Iterable[date], today: date) -> Calendar:
    past = sorted(day for day in run_on if day <= today) or [today]
    calendar = Calendar(past[0])
    for day in past:
        if day - calendar.today > _LONGEST_PAUSE:
            calendar = Calendar(day)
        calendar.advance_to(day)
    return calendar
