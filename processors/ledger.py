"""Enters a flush's messages in the ledger."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.model.catalogue import CPU, DISK, GPU, JOB_USAGE, NIC
from rackpulse.processors.ledger_sql import entries_sql
from rackpulse.sinks.engine import TIMESTAMP, shared_engine
from rackpulse.sinks.ledger import (
    SCHEMA,
)
from rackpulse.sinks.schemas import TABLES_OF
from rackpulse.sinks.table import Slice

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


def to_messages(envelopes: pa.Table, partition_id: str) -> pa.Table:
    return (
        envelopes.select(["offset", "ts", "node", "origin"])
        .append_column("tick_s", pc.divide(envelopes["tick_ms"], 1e3))
        .append_column("partition_id", pa.repeat(partition_id, envelopes.num_rows))
    )


class LedgerEntries:
    """Gives the ledger's rows for any of a flush's messages. Its two tables nearly always lack the same."""

    def __init__(self, slices: Mapping[str, Sequence[Slice]]) -> None:
        self._slices = slices
        self._last: tuple[pa.Table, pa.Table] | None = None

    def minutes(self, messages: pa.Table) -> pa.Table:
        if self._last is None or not self._last[0].equals(messages):
            self._last = messages, self._enter(messages)
        return self._last[1]

    def hours(self, messages: pa.Table) -> pa.Table:
        minutes = self.minutes(messages)
        return minutes.set_column(0, "ts", _floor(minutes["ts"], "hour"))

    def _enter(self, messages: pa.Table) -> pa.Table:
        has_jobs = bool(self._slices.get(_INPUTS["job_usage"].name))
        query = entries_sql(has_jobs=has_jobs)
        words = set(re.findall(r"\w+", query))
        with shared_engine().cursor() as cursor:
            cursor.register("messages", messages.append_column("minute", _floor(messages["ts"], "minute")))
            for name, spec in _INPUTS.items():
                cursor.register(name, _joined(self._slices.get(spec.name, ()), spec.schema, words))
            # As a relation, the query would be bound twice, which is a third of its cost.
            entries = (
                cursor.execute(f"CREATE TEMP TABLE entries AS {query}").table("entries").to_arrow_table()
            )
        return pa.concat_tables([SCHEMA.empty_table(), _typed(entries)], promote_options="default")


def _floor(times: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    return pc.floor_temporal(times.cast(pa.timestamp("us")), unit=unit).cast(TIMESTAMP)


def _typed(entries: pa.Table) -> pa.Table:
    return entries.cast(pa.schema([SCHEMA.field(name) for name in entries.column_names]))


def _joined(slices: Iterable[Slice], schema: pa.Schema, words: Collection[str]) -> pa.Table:
    """With only the columns that the query names, since planning costs by the column."""
    names = ["offset", *(name for name in schema.names if name in words)]
    empty = Slice("", 0, schema.append(pa.field("offset", pa.int64())).empty_table())
    return pa.concat_tables(
        rows.select(names).append_column("partition_id", pa.repeat(partition_id, rows.num_rows))
        for partition_id, _, rows in slices or [empty]
    )
