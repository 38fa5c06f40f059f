"""Holds the rows of all partitions until the next flush."""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from rackpulse.sinks.tables.schemas.catalogue import RECEIPTS, TABLES, TableSpec
from rackpulse.sinks.tables.sparse import concatenated, without_empty

SAMPLES = "samples"
"""The name of the buffer's table that has one row for each sample."""
RECORD_COLUMNS = pa.schema({"partition_id": pa.string(), "offset": pa.int64()})
"""They name the record that a row came from."""
_SPECS = {spec.name: spec for spec in TABLES}
_Row = dict[str, Any]


class RowBuffer:
    def __init__(self) -> None:
        self.row_count = self.sample_count = 0
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
        self._rows: dict[str, list[_Row]] = defaultdict(list)
        self._receipts: dict[tuple[str, str], _Row] = {}

    def add_samples(self, samples: pa.Table) -> None:
        self._tables[SAMPLES].append(samples)
        self.sample_count += samples.num_rows
        self.row_count += samples.num_rows

    def add_readings(self, spec: TableSpec, rows: pa.Table) -> None:
        wanted = {*spec.schema.names, *RECORD_COLUMNS.names, "sample_id"}
        stored = rows.select([name for name in rows.column_names if name in wanted])
        self._tables[spec.name].append(without_empty(stored, but=spec.order))
        self.row_count += rows.num_rows

    def add_row(self, table_name: str, row: _Row, partition_id: str, offset: int) -> None:
        self._rows[table_name].append(row | {"partition_id": partition_id, "offset": offset})
        self.row_count += 1

    def set_receipt(self, row: _Row, partition_id: str, offset: int) -> None:
        """A later receipt for the same run of numbers replaces this one."""
        row["partition_id"], row["offset"] = partition_id, offset
        self._receipts[partition_id, row["run"]] = row

    def take(self) -> dict[str, pa.Table]:
        """Empty the buffer, and return its rows by table name."""
        if self._receipts:
            self._rows[RECEIPTS.name] = list(self._receipts.values())
        taken = {
            name: pa.Table.from_pylist(rows, pa.unify_schemas([_SPECS[name].schema, RECORD_COLUMNS]))
            for name, rows in self._rows.items()
        }
        taken |= {name: concatenated(tables) for name, tables in self._tables.items()}
        for buffered in (self._receipts, self._rows, self._tables):
            buffered.clear()
        self.row_count = self.sample_count = 0
        return taken
