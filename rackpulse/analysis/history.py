"""The nodes, and one node's metrics over time."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.model.catalogue import CPU, GPU, NIC, Family
from rackpulse.sinks.engine import identifier


class Resolution(NamedTuple):
    view_suffix: str
    label: str
    step_s: str
    """SQL for the time from one row to the next when none is missing."""


_DEVICE_LABELS = {
    CPU: "'node'",
    GPU: "'GPU ' || coalesce(device, uuid)",
    NIC: "concat_ws(' port ', device, port)",
}


def resolution_for(span: timedelta) -> Resolution:
    if span <= timedelta(minutes=15):
        return Resolution("", "every sample", "tick_s")
    if span <= timedelta(days=1):
        return Resolution("_1m", "1-minute means", "60")
    return Resolution("_1h", "1-hour means", "3600")


def list_nodes(connection: DuckDBPyConnection) -> pa.Table:
    """The `nodes` view in natural order (n2 before n10), with the number of firing alerts."""
    return connection.sql(
        r"""SELECT nodes.*, (SELECT count(*) FROM alerts WHERE alerts.node = nodes.node AND state = 'firing')
            AS firing_alerts
        FROM nodes
        ORDER BY list_transform(
            regexp_extract_all(node, '\d+|\D+'), lambda part: if(part ~ '\d+', lpad(part, 20, '0'), part)
        ), node"""
    ).to_arrow_table()


def node_history(
    connection: DuckDBPyConnection,
    family: Family,
    node: str,
    columns: Sequence[str],
    until: datetime,
    span: timedelta,
) -> pa.Table:
    """`ts`, `device` and the columns. `stretch` changes at each gap, so that no line is drawn across one."""
    resolution = resolution_for(span)
    return connection.sql(
        f"""WITH rows AS (
            SELECT ts, {_DEVICE_LABELS[family]} AS device, {resolution.step_s} AS step_s,
                {", ".join(map(identifier, columns))}
            FROM {family.name}{resolution.view_suffix} WHERE node = $node AND ts BETWEEN $since AND $until
        ), gaps AS (
            SELECT *, epoch(ts - lag(ts) OVER w) > greatest(step_s, lag(step_s) OVER w) AS follows_gap
            FROM rows WINDOW w AS (PARTITION BY device ORDER BY ts)
        )
        SELECT * EXCLUDE (step_s, follows_gap),
            count(*) FILTER (follows_gap) OVER (PARTITION BY device ORDER BY ts) AS stretch
        FROM gaps ORDER BY device, ts""",
        params={"node": node, "since": until - span, "until": until},
    ).to_arrow_table()
