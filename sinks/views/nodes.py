"""The `nodes` view, which is computed from the hourly tables and the receipts."""

from collections.abc import Callable

from rackpulse.model.catalogue import CPU, GPU, NIC
from rackpulse.sinks.tables.receipts import last_samples_query
from rackpulse.sinks.tables.schemas import EVENTS, RECEIPTS, TABLES_OF, TableSpec

Scan = Callable[[TableSpec, list[str]], str]
"""Returns SQL that reads the given columns of a table."""
_SEEN = ["node", "ts__min", "ts__max", "origin__last"]
_IS_PLAUSIBLE = "ts__max <= now() + INTERVAL 24 HOURS"


def _seen_times_query(scan: Scan) -> str:
    """Return SQL for when each node was first and last seen, including nodes with only imported events.

    Only receipts can tell which sample came last. A node without any, such as an imported one, uses its
    latest time. Times more than a day ahead are ignored if there are others, or one wrong clock reading would
    stay the latest.
    """
    parts = " UNION ALL ".join(f"FROM {scan(TABLES_OF[family].hours, _SEEN)}" for family in (CPU, GPU, NIC))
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
            SELECT {seen}, true AS is_sampled FROM ({parts}) GROUP BY ALL
            UNION ALL
            SELECT {seen}, false FROM (
                SELECT node, ts AS ts__min, ts AS ts__max, origin AS origin__last
                FROM {scan(EVENTS, ["node", "ts", "origin"])} WHERE origin = 'imported'
            ) GROUP BY ALL
        ) LEFT JOIN ({last_samples_query(scan(RECEIPTS, RECEIPTS.schema.names))}) AS sent USING (node)
        QUALIFY row_number() OVER (PARTITION BY node ORDER BY is_sampled DESC) = 1"""


def nodes_query(scan: Scan) -> str:
    """Return SQL for the view. A device is counted if it reported during the node's last minute."""
    cpu_hours = scan(TABLES_OF[CPU].hours, [*_SEEN, "cores__max", "mem_total_bytes__max"])
    gpu_hours = scan(TABLES_OF[GPU].hours, [*_SEEN, "uuid"])
    nic_hours = scan(TABLES_OF[NIC].hours, [*_SEEN, "device", "port"])
    return f"""
        WITH seen_times AS ({_seen_times_query(scan)}), hosts AS (
            SELECT node, arg_max(cores__max, ts__max) AS cores,
                arg_max(mem_total_bytes__max, ts__max) AS mem_total_bytes
            FROM {cpu_hours} JOIN seen_times USING (node) WHERE ts__min <= last_seen GROUP BY ALL
        ), devices AS (
            SELECT parts.node, count(DISTINCT uuid) AS gpus,
                count(DISTINCT device || '/' || port) AS rdma_ports, arg_max(origin__last, ts__max) AS origin
            FROM (
                SELECT {", ".join(_SEEN)} FROM {cpu_hours}
                UNION ALL BY NAME FROM {gpu_hours} UNION ALL BY NAME FROM {nic_hours}
            ) AS parts JOIN (
                SELECT node, last_seen, make_timestamptz(epoch_us(last_seen) - 60_000_000) AS since
                FROM seen_times
            ) AS minutes ON parts.node = minutes.node AND ts__max >= since AND ts__min <= last_seen
            GROUP BY ALL
        )
        SELECT node, first_seen, last_seen, cores, mem_total_bytes, coalesce(gpus, 0) AS gpus,
            coalesce(rdma_ports, 0) AS rdma_ports, if(is_sampled, origin, 'imported') AS origin, received_at
        FROM seen_times LEFT JOIN hosts USING (node) LEFT JOIN devices USING (node)"""
