"""A query's result, and the files that it can be downloaded as."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.model.units import DAY_US
from rackpulse.presentation import table_files
from rackpulse.sinks.engine import shared_engine
from rackpulse.sql_sandbox.protocol import Cut, ResultHeader

_WIDE_INTEGERS = {"HUGEINT", "UHUGEINT", "BIGNUM"}
_PYTHON_DAYS = range(*((date(year, 1, 2) - date(1970, 1, 1)).days for year in (1, 9999)))


@dataclass(frozen=True)
class QueryResult:
    rows: pa.Table
    """The columns have unique names, and hold only numbers, booleans, dates, timestamps and text."""
    nested: dict[str, pa.ChunkedArray]
    """The original form of the list, struct and map columns, which are JSON text in `rows`."""
    cut: Cut | None
    """Which limit cut the result short, if any did."""
    elapsed_s: float

    def file_name(self, ending: str) -> str:
        """A download's name. It says if the rows were cut, as files get passed on without the warning."""
        return f"rackpulse{f'-first-{len(self.rows)}-rows' if self.cut else ''}.{ending}"

    def as_csv(self) -> bytes:
        return table_files.as_csv(self.rows)

    def as_parquet(self) -> bytes:
        columns = {name: self.nested.get(name, self.rows[name]) for name in self.rows.column_names}
        notes = {"rackpulse.cut": f"only the first {len(self.rows)} rows"} if self.cut else None
        return table_files.as_parquet(pa.table(columns, metadata=notes))


def read_result(header: ResultHeader, stream: bytes, elapsed_s: float) -> QueryResult:
    columns = pa.ipc.open_stream(stream).read_all().columns
    described = zip(header.names, header.types, columns, strict=False)
    flat = {name: _usable_column(column, kind) for name, kind, column in described}
    nested = zip((header.names[index] for index in header.nested), columns[len(flat) :], strict=True)
    return QueryResult(pa.table(flat), dict(nested), header.cut, elapsed_s)


def _usable_column(column: pa.ChunkedArray, kind: str) -> pa.ChunkedArray:
    """Turn wide integers from text back into numbers, and times that Python cannot hold into text."""
    if kind in _WIDE_INTEGERS:  # Every sum of integers is a HUGEINT, but nearly all fit in 64 bits.
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return _as_text(column) if pa.types.is_temporal(column.type) and not _fits_python(column) else column


def _fits_python(times: pa.ChunkedArray) -> bool:
    """Whether Python's datetime can hold all these dates or times. It cannot hold infinity, for example."""
    whole, per_day = (pa.int32(), 1) if pa.types.is_date(times.type) else (pa.int64(), DAY_US)
    return all(
        (end or 0) // per_day in _PYTHON_DAYS for end in pc.min_max(times.cast(whole)).as_py().values()
    )


def _as_text(times: pa.ChunkedArray) -> pa.ChunkedArray:
    with shared_engine().cursor() as cursor:
        cursor.execute("SET SESSION TimeZone = ?", [getattr(times.type, "tz", None) or "UTC"])
        cursor.register("times", pa.table({"value": times}))
        return cursor.sql("SELECT value::VARCHAR FROM times").to_arrow_table().column(0)
