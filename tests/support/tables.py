"""A small table of numbered rows."""

import pyarrow as pa
from deltalake import DeltaTable

from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.tables.compaction import next_merge, replace_files
from rackpulse.sinks.tables.schemas import TableSpec
from rackpulse.sinks.tables.table import Slice, Table
from tests.support.samples import at

SPEC = TableSpec("numbers", pa.schema({"ts": TIMESTAMP, "number": pa.int64()}), order=("number",))


def open_table(folder, spec=SPEC):
    folder.mkdir(exist_ok=True)
    Table.prepare(folder, spec)
    return Table(folder, spec)


def numbered(start, end, partition="p0", **more):
    numbers = list(range(start, end))
    times = pa.array([at(number / 1000) for number in numbers], TIMESTAMP)
    return Slice(partition, end, pa.table({"offset": numbers, "ts": times, "number": numbers} | more))


def compact_once(table):
    """Do one merge, and say whether there was one to do."""
    if inputs := next_merge(table):
        replace_files(table, inputs)
    return bool(inputs)


def stored(folder, name="number"):
    """As deltalake's own reader sees it, in the order of the numbers."""
    rows = pa.table(DeltaTable(folder).to_pyarrow_table(engine="datafusion"))
    return rows.sort_by("number")[name].to_pylist()
