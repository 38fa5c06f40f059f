"""One node's metrics over time."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.devices import DEVICES
from rackpulse.model.catalogue import Family
from rackpulse.sinks.engine import identifier
from rackpulse.sinks.views.pruning import pruning_files

NEW_ERRORS = "new_errors"
"""Stands for the sum of a device's error counters' increases, among the columns of `node_history`."""
_LATE_BY_STEPS = 1.5
"""Imported rows are not evenly spaced."""


class Resolution(NamedTuple):
    view_suffix: str
    label: str
    window_s: int


RAW = Resolution("", "every sample", 0)
MINUTES = Resolution("_1m", "1-minute means", 60)
HOURS = Resolution("_1h", "1-hour means", 3600)
RESOLUTIONS = (RAW, MINUTES, HOURS)


def resolution_for(span: timedelta) -> Resolution:
    if span <= timedelta(minutes=15):
        return RAW
    return MINUTES if span <= timedelta(days=1) else HOURS


def new_errors_sql(family: Family) -> str:
    """NULL where none of the family's error counters is measured."""
    return f"list_sum([{', '.join(family.error_counters)}])::DOUBLE"


def history_columns(family: Family, columns: Sequence[str], condition: str = "true") -> str:
    """Names all that `node_history` reads."""
    errors = family.error_counters if NEW_ERRORS in columns else ()
    labels = DEVICES[family].columns if family in DEVICES else ()
    return " ".join(["tick_s", *columns, *errors, *labels, condition])


def node_history(
    connection: DuckDBPyConnection,
    family: Family,
    node: str,
    columns: Sequence[str],
    until: datetime,
    span: timedelta,
    condition: str = "true",
    resolution: Resolution | None = None,
) -> pa.Table:
    """`ts`, `device` and the columns. `stretch` changes at each gap, so that no line is drawn across one."""
    resolution = resolution or resolution_for(span)
    values = [
        f"{new_errors_sql(family)} AS {name}" if name == NEW_ERRORS else identifier(name) for name in columns
    ]
    label = DEVICES[family].label if family in DEVICES else "'node'"
    rows = f"""
        SELECT ts, {label} AS device, greatest(tick_s, {resolution.window_s}) AS step_s,
            {", ".join(values)}
        FROM {family.name}{resolution.view_suffix}
        WHERE node = $node AND ts BETWEEN $since AND $until AND ({condition})"""
    bounds = {"node": node, "since": until - span, "until": until}
    with pruning_files(connection, until - span, until):
        return connection.sql(with_stretches(rows), params=bounds).to_arrow_table()


def with_stretches(rows: str) -> str:
    """For a query with `ts`, `device` and `step_s`, the same with a `stretch` that changes at each gap."""
    return f"""WITH gaps AS (
            SELECT *,
                epoch(ts - lag(ts) OVER w) > {_LATE_BY_STEPS} * greatest(step_s, lag(step_s) OVER w)
                    AS follows_gap
            FROM ({rows}) WINDOW w AS (PARTITION BY device ORDER BY ts)
        )
        SELECT * EXCLUDE (step_s, follows_gap),
            count(*) FILTER (follows_gap) OVER (PARTITION BY device ORDER BY ts) AS stretch
        FROM gaps ORDER BY device, ts"""
