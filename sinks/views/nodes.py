"""The `nodes` view, which is computed from `node_devices`, the newer hourly files and the receipts."""

from collections.abc import Iterator

from rackpulse.sinks.tables.node_devices import SOURCES
from rackpulse.sinks.tables.schemas.catalogue import EVENTS, NODE_DEVICES, RECEIPTS
from rackpulse.sinks.tables.schemas.receipts import last_samples_query
from rackpulse.sinks.views.files import Files, NotInNodeDevices
from rackpulse.sinks.views.scans import columns_sql, pending_parts, scan_columns, scan_table

_IS_PLAUSIBLE = "ts__max <= now() + INTERVAL 24 HOURS"


def _parts(files: Files) -> Iterator[str]:
    """Yield queries whose rows each say that a device was seen from `ts__min` to `ts__max`."""
    yield f"FROM {scan_table(files, NODE_DEVICES)}"
    for hours, columns in SOURCES.items():
        if newer := files(NotInNodeDevices(hours), columns_sql(columns)):
            yield f"FROM {newer}"
        yield from (
            f"FROM ({rows}) AS pending({', '.join(columns.names)})"
            for rows in pending_parts(files, hours, columns)
        )


def _seen_times_query(files: Files) -> str:
    """Return SQL for when each node was first and last seen, including nodes with only imported events.

    Only receipts can tell which sample came last. A node without any, such as an imported one, uses its
    latest time. Times more than a day ahead are ignored if there are others, or one wrong clock reading would
    stay the latest.
    """
    seen = f"""node, min(ts__min) AS first_seen, max(ts__max) AS greatest_ts,
        max(ts__max) FILTER ({_IS_PLAUSIBLE}) AS plausible_ts,
        max(ts__max) FILTER ({_IS_PLAUSIBLE} AND origin__last = 'imported') AS imported_ts"""
    return f"""
        SELECT node, first_seen, is_sampled,
            CASE WHEN sent.last_seen ISNULL THEN coalesce(plausible_ts, greatest_ts)
                ELSE greatest(least(sent.last_seen, greatest_ts), imported_ts) END AS last_seen,
            CASE WHEN sent.last_seen BETWEEN coalesce(imported_ts, sent.last_seen) AND greatest_ts
                THEN received_at END AS received_at
        FROM (
            SELECT {seen}, true AS is_sampled FROM parts GROUP BY ALL
            UNION ALL
            SELECT {seen}, false FROM (
                SELECT node, ts AS ts__min, ts AS ts__max, origin AS origin__last
                FROM {scan_columns(files, EVENTS, ["node", "ts", "origin"])} WHERE origin = 'imported'
            ) GROUP BY ALL
        ) LEFT JOIN ({last_samples_query(scan_table(files, RECEIPTS))}) AS sent USING (node)
        QUALIFY row_number() OVER (PARTITION BY node ORDER BY is_sampled DESC) = 1"""


def nodes_query(files: Files) -> str:
    """Return SQL for the view. A device is counted if it reported during the node's last minute."""
    return f"""
        WITH parts AS ({" UNION ALL BY NAME ".join(_parts(files))}),
        seen_times AS ({_seen_times_query(files)}), hosts AS (
            SELECT node, arg_max(cores__max, ts__max) AS cores,
                arg_max(mem_total_bytes__max, ts__max) AS mem_total_bytes
            FROM parts JOIN seen_times USING (node) WHERE ts__min <= last_seen GROUP BY ALL
        ), devices AS (
            SELECT parts.node, count(DISTINCT uuid) AS gpus,
                count(DISTINCT device || '/' || port) AS rdma_ports, arg_max(origin__last, ts__max) AS origin
            FROM parts JOIN (
                SELECT node, last_seen, make_timestamptz(epoch_us(last_seen) - 60_000_000) AS since
                FROM seen_times
            ) AS minutes ON parts.node = minutes.node AND ts__max >= since AND ts__min <= last_seen
            GROUP BY ALL
        )
        SELECT node, first_seen, last_seen, cores, mem_total_bytes, coalesce(gpus, 0) AS gpus,
            coalesce(rdma_ports, 0) AS rdma_ports, if(is_sampled, origin, 'imported') AS origin, received_at
        FROM seen_times LEFT JOIN hosts USING (node) LEFT JOIN devices USING (node)"""
