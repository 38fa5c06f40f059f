"""Removes and restores empty columns. Most devices lack most metrics, and work is quicker without them."""

from collections.abc import Collection, Sequence

import pyarrow as pa


def without_empty(rows: pa.Table, but: Collection[str] = ()) -> pa.Table:
    columns = zip(rows.column_names, rows.columns, strict=True)
    return rows.select([name for name, column in columns if column.null_count < len(column) or name in but])


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables that may each lack some columns, without copying."""
    return pa.concat_tables(tables, promote_options="default")


def widened(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the rows with exactly the schema's columns. Those that the rows lack are filled with NULL."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    empty = {kind: pa.nulls(rows.num_rows, kind) for kind in set(schema.types)}
    arrays = [columns.get(name, empty[kind]) for name, kind in zip(schema.names, schema.types, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)
