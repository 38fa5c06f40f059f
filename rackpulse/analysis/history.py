"""The resolutions of the views, and the queries that read metrics over time."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.intervals import ceil_time, floor_time
from rackpulse.analysis.queries import time_sql
from rackpulse.model.catalogue import Family
from rackpulse.sinks.engine import identifier
from rackpulse.sinks.views.pruning import pruning_files

NEW_ERRORS = "new_errors"
"""The name of a computed column: the sum of the increases of a device's error counters."""
_MAX_GAP_STEPS = 1.5
"""Rows further apart than this many steps have a gap. Imported rows are not evenly spaced."""


class Resolution(NamedTuple):
    view_suffix: str
    label: str
    window_s: int
    samples_sql: str = "sum(samples)"
    """The aggregate that counts the samples in its rows."""
    seconds_sql: str = "samples * tick_s"
    """The time that one row's samples cover."""

    @property
    def least_step_s(self) -> int:
        return self.window_s or 1

    def view(self, family: Family) -> str:
        return family.name + self.view_suffix


RAW = Resolution("", "every sample", 0, "count(*)", "tick_s")
MINUTES = Resolution("_1m", "1-minute means", 60)
HOURS = Resolution("_1h", "1-hour means", 3600)
RESOLUTIONS = (RAW, MINUTES, HOURS)


def resolution_for(span: timedelta) -> Resolution:
    if span <= timedelta(minutes=15):
        return RAW
    return MINUTES if span <= timedelta(days=1) else HOURS


def hours_and_minutes_sql(hours: str, minutes: str, since: datetime, until: datetime) -> str:
    """Return SQL for the rows from `$since` to `$until`. Whole hours come from `hours`, which is smaller."""
    first, last = time_sql(ceil_time(since, HOURS.window_s)), time_sql(floor_time(until, HOURS.window_s))
    return f"""FROM {hours} WHERE ts >= {first} AND ts < {last}
        UNION ALL FROM {minutes} WHERE ts >= $since AND ts < $until AND (ts < {first} OR ts >= {last})"""


def new_errors_sql(family: Family) -> str:
    """Return SQL for `NEW_ERRORS`. It is NULL where none of the error counters was measured."""
    return f"list_sum([{', '.join(family.error_counters)}])::DOUBLE"


def _label_sql(family: Family) -> str:
    return DEVICES[family].label if family in DEVICES else "'node'"


def history_columns(family: Family, columns: Sequence[str], condition: str) -> str:
    """Return text that names every column that `node_history` reads."""
    errors = family.error_counters if NEW_ERRORS in columns else ()
    return " ".join(["tick_s", *columns, *errors, _label_sql(family), condition])


def node_history(
    connection: DuckDBPyConnection,
    family: Family,
    node: str,
    columns: Sequence[str],
    until: datetime,
    span: timedelta,
    condition: str,
    resolution: Resolution,
) -> pa.Table:
    """Return a table of `ts`, `device`, `stretch` and the columns."""
    values = [
        f"{new_errors_sql(family)} AS {name}" if name == NEW_ERRORS else identifier(name) for name in columns
    ]
    rows = f"""
        SELECT ts, {_label_sql(family)} AS device, greatest(tick_s, {resolution.window_s}) AS step_s,
            {", ".join(values)}
        FROM {resolution.view(family)}
        WHERE node = $node AND ts BETWEEN $since AND $until AND ({condition})"""
    since = until - span
    return select_lines(connection, rows, since, until, {"node": node, "since": since, "until": until})


def select_lines(
    connection: DuckDBPyConnection, rows: str, since: datetime, until: datetime, params: Mapping[str, object]
) -> pa.Table:
    """Run a query for `ts`, `device` and `step_s` on the period's files, and add each device's `stretch`."""
    rows = f"SELECT * EXCLUDE (step_s), {_MAX_GAP_STEPS} * step_s AS max_gap_s FROM ({rows})"
    query = f"{with_stretches(rows, 'PARTITION BY device')} ORDER BY device, ts"
    with pruning_files(connection, since, until):
        return connection.sql(query, params=params).to_arrow_table()


def with_stretches(rows: str, partition: str) -> str:
    """Replace `max_gap_s` with `stretch`, which numbers the gaps so that a chart draws no line across one."""
    series = f"WINDOW series AS ({partition} ORDER BY ts)"
    return f"""SELECT * EXCLUDE (max_gap_s, follows_gap), count(*) FILTER (follows_gap) OVER series AS stretch
        FROM (
            SELECT *, epoch(ts - lag(ts) OVER series) > greatest(max_gap_s, lag(max_gap_s) OVER series)
                AS follows_gap
            FROM ({rows}) {series}
        ) {series}"""
