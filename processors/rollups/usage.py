"""Turns the raw rows of a flush into minutes of the usage rollup."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.model.catalogue import CPU, DISK, GPU, JOB_USAGE, NIC
from rackpulse.processors.rollups.minutes import floor
from rackpulse.processors.rollups.usage_sql import entries_sql
from rackpulse.sinks.engine import TIMESTAMP, shared_engine
from rackpulse.sinks.tables.schemas import TABLES_OF
from rackpulse.sinks.tables.sparse import widened
from rackpulse.sinks.tables.table import Slice
from rackpulse.sinks.tables.usage import SCHEMA

MESSAGES = "messages"
MESSAGE_SCHEMA = pa.schema(
    {"offset": pa.int64(), "ts": TIMESTAMP, "tick_s": pa.float64()}
    | dict.fromkeys(["partition_id", "node", "origin"], pa.string())
)
_INPUTS = {
    "cpu": TABLES_OF[CPU].raw,
    "gpu": TABLES_OF[GPU].raw,
    "nic": TABLES_OF[NIC].raw,
    "job_usage": TABLES_OF[JOB_USAGE].raw,
    "slow": TABLES_OF[DISK].raw,
}


def to_messages(envelopes: pa.Table, partition_ids: Sequence[str]) -> pa.Table:
    return (
        envelopes.select(["partition_index", "offset", "ts", "node", "origin"])
        .append_column("tick_s", pc.divide(envelopes["tick_ms"], 1e3))
        .append_column(
            "partition_id", pa.array(partition_ids, pa.string()).take(envelopes["partition_index"])
        )
    )


def usage_minutes(slices: Mapping[str, Sequence[Slice]], messages: pa.Table) -> pa.Table:
    """The rollup's minutes for `messages`, which may be only some of those that gave the rows."""
    has_jobs = bool(slices.get(_INPUTS["job_usage"].name))
    query = entries_sql(has_jobs=has_jobs)
    words = set(re.findall(r"\w+", query))
    with shared_engine().cursor() as cursor:
        minutes = floor(messages["ts"], "minute")
        cursor.register("messages", messages.append_column("minute", minutes).combine_chunks())
        for name, spec in _INPUTS.items():
            cursor.register(name, _joined(slices.get(spec.name, ()), spec.schema, words))
        # As a relation, the query would be bound twice, which is a third of its cost.
        entries = cursor.execute(f"CREATE TEMP TABLE entries AS {query}").table("entries").to_arrow_table()
    return widened(entries, SCHEMA)


def _joined(slices: Iterable[Slice], schema: pa.Schema, words: Collection[str]) -> pa.Table:
    """With only the columns that the query names, since planning costs by the column."""
    names = ["offset", *(name for name in schema.names if name in words)]
    empty = Slice("", 0, schema.append(pa.field("offset", pa.int64())).empty_table())
    return pa.concat_tables(
        rows.select(names).append_column("partition_id", pa.repeat(partition_id, rows.num_rows))
        for partition_id, _, rows in slices or [empty]
    ).combine_chunks()
