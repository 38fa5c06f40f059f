"""A small table of numbered rows."""

from datetime import date
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.tables.maintenance.compaction import next_merge, replace_files
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.tables.schemas.catalogue import TABLES, TableSpec
from rackpulse.sinks.tables.snapshots import DataFile, take_snapshot
from rackpulse.sinks.tables.table import Table
from tests.support.samples import at

SPEC = TableSpec("numbers", pa.schema({"ts": TIMESTAMP, "number": pa.int64()}), order=("number",))
SPECS = {spec.name: spec for spec in (SPEC, *TABLES)}


def storage_of(folder):
    """The storage that holds the table in this folder."""
    return FolderStorage(folder.parents[1])


def folder_of(table):
    return Path(table.storage.address(table.spec.key))


def open_table(folder, spec=SPEC):
    """For `SPEC`, give it the fixture `table_folder`."""
    assert folder.match(spec.key)
    folder.mkdir(parents=True, exist_ok=True)
    Table.prepare(storage_of(folder), spec)
    return Table(storage_of(folder), spec)


def stored_files(folder):
    """The files of the table in this folder, as a reader lists them."""
    return take_snapshot(storage_of(folder), SPECS[folder.name]).files()


def numbered(start, end, partition="p0", **more):
    numbers = list(range(start, end))
    times = pa.array([at(number / 1000) for number in numbers], TIMESTAMP)
    return pa.table(
        {"partition_id": [partition] * len(numbers), "offset": numbers, "ts": times, "number": numbers} | more
    )


def append(table, *parts):
    """Each part has the rows of one partition, as `numbered` gives them."""
    ends = {part["partition_id"][0].as_py(): part["offset"][-1].as_py() + 1 for part in parts}
    table.append(pa.concat_tables(parts), ends)


def compact_all(store, *names):
    """Roll everything up, and leave these tables with one file each."""
    roll_up_store(store)
    for table in map(store.open_tables().get, names):
        assert replace_files(table, table.files())


def compact_once(table):
    """Do one merge, and say whether there was one to do."""
    if inputs := next_merge(table):
        replace_files(table, inputs)
    return bool(inputs)


def stored(folder, name="number"):
    """As deltalake's own reader sees it, in the order of the numbers."""
    rows = pa.table(DeltaTable(folder).to_pyarrow_table(engine="datafusion"))
    return rows.sort_by("number")[name].to_pylist()


def listed_file(name, span_us):
    return DataFile(name, date.min, 0, 0, 0, name, name, span_us=span_us)
