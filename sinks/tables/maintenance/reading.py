"""Reads a table's Parquet files for maintenance, and tells a damaged file from other errors."""

import errno
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from rackpulse.sinks.storage.checksums import verify
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.s3_access import BucketError
from rackpulse.sinks.tables.maintenance.ordering import SortedInput, merged_pieces
from rackpulse.sinks.tables.schemas.catalogue import TableSpec
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.tables.table import Table
from rackpulse.system.errors import RackpulseError, describe

PIECE_CELLS = 4_500_000
"""About how many values a merge reads at once, which bounds its memory."""


class BadFileError(RackpulseError):
    """A table's Parquet file cannot be read."""

    def __init__(self, message: str, file: DataFile, is_damaged: bool) -> None:
        super().__init__(message)
        self.file = file
        self.is_damaged = is_damaged
        """True if the file is gone or its content is bad. False for a cause that may be temporary."""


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
        SortedInput(_batches(table, file, one, share), one.metadata.num_rows)
        for file, one in zip(files, opened, strict=True)
    ]
    order = table.spec.order
    return schema, merged_pieces(inputs, order, together=max(len(order) - 1, 1))


def check_file(table: Table, file: DataFile) -> None:
    """Read the whole file, and raise `BadFileError` if that fails."""
    for _ in read_in_order(table, [file])[1]:
        pass


def open_parquet(storage: Storage, spec: TableSpec, key: str) -> pq.ParquetFile:
    with storage.open_file(key) as opened:
        verify(key, opened)
        source = pa.OSFile(os.dup(opened.fileno()))  # Arrow reads this without the GIL.
    metadata = pq.read_metadata(source)
    schema = metadata.schema.to_arrow_schema()
    pa.unify_schemas([spec.schema, schema])  # This raises if a column's type is not the table's.
    return pq.ParquetFile(
        source,
        metadata=metadata,
        read_dictionary=[field.name for field in schema if field.type == pa.string()],
        pre_buffer=False,
        page_checksum_verification=True,
    )


def is_damage(error: BaseException) -> bool:
    """Whether a failed read shows that the file is gone or bad. Other causes may be temporary."""
    if isinstance(error, MemoryError | BucketError):  # Arrow's MemoryError is an ArrowException too.
        return False
    is_of_reading = isinstance(error, OSError | ValueError | pa.ArrowException)
    return is_of_reading and getattr(error, "errno", None) in (None, errno.ENOENT)


def _open(table: Table, file: DataFile) -> pq.ParquetFile:
    with _errors(table, file):
        return open_parquet(table.storage, table.spec, file.key)


def _batches(table: Table, file: DataFile, opened: pq.ParquetFile, share: float) -> Iterator[pa.Table]:
    """Yield batches that each hold this share of the file's rows. Asking for one too many raises."""
    with _errors(table, file):
        for batch in opened.iter_batches(math.ceil(share * opened.metadata.num_rows), use_threads=False):
            yield pa.Table.from_batches([batch])
        raise ValueError("it has fewer rows than its footer says")


@contextmanager
def _errors(table: Table, file: DataFile) -> Iterator[None]:
    try:
        yield
    except (MemoryError, BucketError):  # The file is not at fault.
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        table.storage.discard_copy(file.key)
        message = f"cannot read {table.storage.address(file.key)}: {describe(error)}"
        raise BadFileError(message, file, is_damage(error)) from error
