"""Reads a table's Parquet files for maintenance, and tells a damaged file from other errors."""

import errno
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from rackpulse.sinks.tables.ordering import SortedInput, merged_pieces
from rackpulse.sinks.tables.table import DataFile, Table
from rackpulse.system.errors import RackpulseError, describe

PIECE_CELLS = 4_500_000
"""About how many values a merge reads at once, which bounds its memory."""


class BadFileError(RackpulseError):
    """A table's Parquet file cannot be read."""

    def __init__(self, message: str, file: DataFile, is_damaged: bool) -> None:
        super().__init__(message)
        self.file = file
        self.is_damaged = is_damaged
        """True if the file is gone or its content is bad. Other causes, such as permissions, may pass."""


def read_in_order(table: Table, files: Sequence[DataFile]) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the columns that the files have, and their rows in sorted pieces that never split a device.

    The columns come from the files and not from our schema, to keep those of a newer release.
    """
    opened = [_open(table, file) for file in files]
    schemas = [one.schema_arrow for one in opened]
    in_all = set.intersection(*(set(one.names) for one in schemas))
    schema = pa.schema(
        one if one.name in in_all else one.with_nullable(True) for one in pa.unify_schemas(schemas)
    )
    share = PIECE_CELLS / (len(schema) * sum(one.metadata.num_rows for one in opened))
    inputs = [
        SortedInput(
            _batches(table, file, one, math.ceil(share * one.metadata.num_rows)), one.metadata.num_rows
        )
        for file, one in zip(files, opened, strict=True)
    ]
    order = table.spec.order
    return schema, merged_pieces(inputs, order, together=max(len(order) - 1, 1))


def complete_columns(schema: pa.Schema) -> set[str]:
    return {field.name for field in schema if not field.nullable}


def check_file(table: Table, file: DataFile) -> None:
    """Read the whole file, and raise `BadFileError` if that fails."""
    for _ in read_in_order(table, [file])[1]:
        pass


def _open(table: Table, file: DataFile) -> pq.ParquetFile:
    with _errors(table, file):
        metadata = pq.read_metadata(table.folder / file.path)
        schema = metadata.schema.to_arrow_schema()
        pa.unify_schemas([table.spec.schema, schema])  # This raises if a column's type is not the table's.
        return pq.ParquetFile(
            table.folder / file.path,
            metadata=metadata,
            read_dictionary=[field.name for field in schema if field.type == pa.string()],
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _batches(table: Table, file: DataFile, opened: pq.ParquetFile, rows: int) -> Iterator[pa.Table]:
    with _errors(table, file):
        for batch in opened.iter_batches(rows, use_threads=False):
            yield pa.Table.from_batches([batch])
        raise ValueError("it has fewer rows than its footer says")  # Nobody asks for more than those.


@contextmanager
def _errors(table: Table, file: DataFile) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's MemoryError is an ArrowException too, but the file is not at fault.
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        is_damaged = getattr(error, "errno", None) in (None, errno.ENOENT)
        raise BadFileError(
            f"cannot read {table.folder / file.path}: {describe(error)}", file, is_damaged
        ) from error
