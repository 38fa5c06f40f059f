"""The `receipts` table, which records the sequence numbers that have arrived from each spool.

A missing number is a lost sample, whatever the cause. The numbers also show which of a node's samples was
sent last, even if its clock is wrong.
"""

from typing import Any

from rackpulse.model.packed import PackedSamples
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.sinks.engine import parse_schema

SCHEMA = parse_schema("""ts:datetime last_ts:datetime node spool_id run first_sequence:int revision:int
    boot_id received_at:datetime""")
"""One row for each unbroken run of numbers. `revision` is its last, which arrived at `received_at`."""


def to_row(last: PackedSamples, first_sequence: int, first_ts_us: int) -> dict[str, Any]:
    return {
        "ts": first_ts_us,
        "last_ts": last.last_ts_us,
        "node": last.node,
        "spool_id": last.spool_id,
        # A spool that is restored with the system image repeats its numbers after each boot.
        "run": f"{last.node}/{last.spool_id}/{last.boot_id}/{first_sequence}",
        "first_sequence": first_sequence,
        "revision": last.last_sequence,
        "boot_id": last.boot_id,
        "received_at": wall_clock_us(),
    }


def last_samples_query(receipts: str) -> str:
    """Return SQL for `node`, the time of the last sample that it sent as `last_seen`, and its `received_at`.

    Within one spool and boot, the last sample has the highest number. Among spools and boots, the latest
    arrival wins. If the arrival is in the future, or was not recorded (as by version 1), the sample's own
    time is used instead, unless that is in the future too.
    """
    limit = "now() + INTERVAL 1 MINUTE"
    return f"""SELECT node, last_ts AS last_seen, received_at FROM (
            SELECT node, arg_max(last_ts, revision) AS last_ts, arg_max(received_at, revision) AS received_at
            FROM {receipts} GROUP BY node, spool_id, boot_id
            QUALIFY boot_id NOTNULL OR max(revision) = max(max(revision)) OVER (PARTITION BY node, spool_id)
        )
        QUALIFY row_number() OVER (PARTITION BY node ORDER BY
            CASE WHEN received_at <= greatest({limit}, last_ts + INTERVAL 1 MINUTE) THEN received_at
                WHEN last_ts <= {limit} THEN last_ts END DESC NULLS LAST,
            last_ts DESC
        ) = 1"""


def gaps_query(receipts: str) -> str:
    """Return SQL for the `gaps` view.

    Runs can overlap after a replay without a checkpoint, so each is compared with all earlier ones.
    """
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
