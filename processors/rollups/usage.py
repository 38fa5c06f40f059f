"""Turns the raw rows of a flush into minutes of the usage rollup."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.model.catalogue import CPU, DISK, GPU, JOB_USAGE, NIC
from rackpulse.processors.rollups.usage_sql import entries_sql
from rackpulse.sinks.engine import shared_engine
from rackpulse.sinks.tables.maintenance.parts import in_windows
from rackpulse.sinks.tables.schemas.catalogue import TABLES_OF
from rackpulse.sinks.tables.sparse import widened
from rackpulse.sinks.views.scans import words_of

_INPUTS = [TABLES_OF[family].raw for family in (CPU, GPU, NIC, JOB_USAGE, DISK)]


def usage_minutes(raw_rows: Mapping[str, pa.Table], samples: pa.Table) -> pa.Table:
    """The rollup's minutes for `samples`, which may be only some of those that gave the rows."""
    query = entries_sql(has_jobs=JOB_USAGE.name in raw_rows)
    words = words_of(query)
    samples = samples.append_column("minute", in_windows(samples, 60)["ts"])
    samples = samples.append_column("tick_s", pc.divide(samples["tick_ms"], 1e3)).drop("tick_ms")
    with shared_engine().cursor() as cursor:
        cursor.register("samples", samples)
        for spec in _INPUTS:
            # Only the columns that the query names are offered, since planning costs by the column.
            fields = [pa.field("sample_id", pa.int64()), *(one for one in spec.schema if one.name in words)]
            # The schema also turns long dictionaries into plain text, with which DuckDB is quicker.
            cursor.register(spec.name, widened(raw_rows.get(spec.name, pa.table({})), pa.schema(fields)))
        # As a relation, the query would be bound twice, which is a third of its cost.
        return cursor.execute(f"CREATE TEMP TABLE entries AS {query}").table("entries").to_arrow_table()
