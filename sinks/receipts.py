"""Which numbers have arrived from each spool, and so which have not, whatever destroyed them."""

from typing import Any

import pyarrow as pa

from rackpulse.model import Sample
from rackpulse.sinks.engine import TIMESTAMP

SCHEMA = pa.schema(
    {"ts": TIMESTAMP, "last_ts": TIMESTAMP}
    | dict.fromkeys(["node", "spool_id", "run"], pa.string())
    | dict.fromkeys(["first_sequence", "revision"], pa.int64())
)
"""A row for each unbroken run of numbers. The last number is its revision."""


def to_row(last: Sample, first_sequence: int, first_ts_us: int) -> dict[str, Any]:
    return {
        "ts": first_ts_us,
        "last_ts": last.ts_us,
        "node": last.node,
        "spool_id": last.spool_id,
        "run": f"{last.node}/{last.spool_id}/{first_sequence}",
        "first_sequence": first_sequence,
        "revision": last.sequence,
    }


def gaps_query(receipts: str) -> str:
    """Runs overlap after a replay without its checkpoint, hence the greatest of all earlier ones."""
    return f"""SELECT ts, node, arg_max(last_ts, last_sequence) OVER earlier AS since,
            first_sequence - 1 - coalesce(max(last_sequence) OVER earlier, -1) AS samples, spool_id
        FROM (
            SELECT node, spool_id, first_sequence, min(ts) AS ts, max(revision) AS last_sequence,
                arg_max(last_ts, revision) AS last_ts
            FROM {receipts} GROUP BY ALL
        )
        WINDOW earlier AS (
            PARTITION BY node, spool_id ORDER BY first_sequence
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        )
        QUALIFY samples > 0"""
