"""A query's result, and the files that it can be downloaded as."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.presentation import table_files
from rackpulse.sinks.engine import shared_engine
from rackpulse.sql_sandbox.protocol import Cut, Heading

_WIDE_INTEGERS = {"HUGEINT", "UHUGEINT", "BIGNUM"}
_DAYS = range(*((date(year, 1, 2) - date(1970, 1, 1)).days for year in (1, 9999)))
_US_A_DAY = 86_400 * 10**6


@dataclass(frozen=True)
class Answer:
    rows: pa.Table
    """Numbers, truth values, dates, timestamps and text, under names that differ."""
    nested: dict[str, pa.ChunkedArray]
    """Lists, structs and maps, which are JSON text in `rows`."""
    cut: Cut | None
    """The limit at which the rows end, if the query had more."""
    elapsed_s: float

    def file_name(self, ending: str) -> str:
        """A file gets passed on without the page's warning, so its name tells of a cut."""
        return f"rackpulse{f'-first-{len(self.rows)}-rows' if self.cut else ''}.{ending}"

    def as_csv(self) -> bytes:
        return table_files.as_csv(self.rows)

    def as_parquet(self) -> bytes:
        columns = {name: self.nested.get(name, self.rows[name]) for name in self.rows.column_names}
        notes = {"rackpulse.cut": f"only the first {len(self.rows)} rows"} if self.cut else None
        return table_files.as_parquet(pa.table(columns, metadata=notes))


def read_answer(heading: Heading, stream: bytes, elapsed_s: float) -> Answer:
    columns = pa.ipc.open_stream(stream).read_all().columns
    described = zip(heading.names, heading.types, columns, strict=False)
    flat = {name: _usable(column, kind) for name, kind, column in described}
    nested = zip((heading.names[index] for index in heading.nested), columns[len(flat) :], strict=True)
    return Answer(pa.table(flat), dict(nested), heading.cut, elapsed_s)


def _usable(column: pa.ChunkedArray, kind: str) -> pa.ChunkedArray:
    if kind in _WIDE_INTEGERS:  # Every sum of integers is one, and nearly all of them are small.
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return _as_text(column) if pa.types.is_temporal(column.type) and not _fits_python(column) else column


def _fits_python(moments: pa.ChunkedArray) -> bool:
    """Infinity, for one, does not."""
    whole, per_day = (pa.int32(), 1) if pa.types.is_date(moments.type) else (pa.int64(), _US_A_DAY)
    return all((end or 0) // per_day in _DAYS for end in pc.min_max(moments.cast(whole)).as_py().values())


def _as_text(moments: pa.ChunkedArray) -> pa.ChunkedArray:
    with shared_engine().cursor() as cursor:
        cursor.execute("SET SESSION TimeZone = ?", [getattr(moments.type, "tz", None) or "UTC"])
        cursor.register("moments", pa.table({"moment": moments}))
        return cursor.sql("SELECT moment::VARCHAR FROM moments").to_arrow_table().column(0)
