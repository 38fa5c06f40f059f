"""Turns a table into a CSV or Parquet file to download."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from rackpulse.system.formats import write_csv


def as_csv(table: pa.Table) -> bytes:
    text = io.StringIO()
    write_csv([table.column_names], text)
    for batch in table.to_batches():
        write_csv(zip(*(column.to_pylist() for column in batch.columns), strict=True), text)
    return text.getvalue().encode()


def as_parquet(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd")
    return file.getvalue()
