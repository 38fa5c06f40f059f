"""The `nodes` view, from the hourly parts."""

from collections.abc import Callable

from rackpulse.model.catalogue import CPU, GPU, NIC
from rackpulse.sinks.schemas import EVENTS, TABLES_OF, TableSpec

Scan = Callable[[TableSpec, list[str]], str]
"""Gives SQL for a table with only these columns."""
_IS_AHEAD = "ts__max > now() + INTERVAL 24 HOURS"


def sightings_query(scan: Scan) -> str:
    """When each node was first and last seen. A node may have only imported events.

    Rows from over a day ahead count only for a node that has no others, or one such row would stay its last.
    """
    parts = " UNION ALL ".join(
        f"FROM {scan(TABLES_OF[family].hours, ['node', 'ts__min', 'ts__max'])}" for family in (CPU, GPU, NIC)
    )
    seen = f"node, {_IS_AHEAD} AS is_ahead, min(ts__min) AS first_seen, max(ts__max) AS last_seen"
    return f"""
        SELECT * FROM (
            SELECT {seen}, true AS is_sampled FROM ({parts}) GROUP BY ALL
            UNION ALL
            SELECT {seen}, false FROM (
                SELECT node, ts AS ts__min, ts AS ts__max FROM {scan(EVENTS, ["node", "ts", "origin"])}
                WHERE origin = 'imported'
            ) GROUP BY ALL
        )
        QUALIFY row_number() OVER (PARTITION BY node ORDER BY is_sampled DESC, is_ahead) = 1"""


def nodes_query(scan: Scan) -> str:
    """A device counts if it reported in the node's last minute, so only that minute's parts are grouped."""
    seen = ["node", "ts__max", "origin__last"]
    cpu_hours = scan(TABLES_OF[CPU].hours, [*seen, "cores__max", "mem_total_bytes__max"])
    gpu_hours = scan(TABLES_OF[GPU].hours, [*seen, "uuid"])
    nic_hours = scan(TABLES_OF[NIC].hours, [*seen, "device", "port"])
    return f"""
        WITH sightings AS ({sightings_query(scan)}), hosts AS (
            SELECT node, {_IS_AHEAD} AS is_ahead, arg_max(cores__max, ts__max) AS cores,
                arg_max(mem_total_bytes__max, ts__max) AS mem_total_bytes
            FROM {cpu_hours} GROUP BY ALL
        ), devices AS (
            SELECT parts.node, count(DISTINCT uuid) AS gpus,
                count(DISTINCT device || '/' || port) AS rdma_ports, arg_max(origin__last, ts__max) AS origin
            FROM (
                SELECT {", ".join(seen)} FROM {cpu_hours}
                UNION ALL BY NAME FROM {gpu_hours} UNION ALL BY NAME FROM {nic_hours}
            ) AS parts JOIN (
                SELECT node, last_seen, make_timestamptz(epoch_us(last_seen) - 60_000_000) AS since
                FROM sightings
            ) AS minutes ON parts.node = minutes.node AND ts__max BETWEEN since AND last_seen
            GROUP BY ALL
        )
        SELECT node, first_seen, last_seen, cores, mem_total_bytes, coalesce(gpus, 0) AS gpus,
            coalesce(rdma_ports, 0) AS rdma_ports, if(is_sampled, origin, 'imported') AS origin
        FROM sightings LEFT JOIN hosts USING (node, is_ahead) LEFT JOIN devices USING (node)"""
