"""Works out a flush's minutes once, for the table of minutes and that of hours."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.sinks.engine import TIMESTAMP


class FlushWindows:
    """Each table asks for the rows that it lacks, which nearly always are the same for both."""

    def __init__(self, to_minutes: Callable[[pa.Table], pa.Table]) -> None:
        self._to_minutes = to_minutes
        self._last: tuple[pa.Table, pa.Table] | None = None

    def minutes(self, rows: pa.Table) -> pa.Table:
        if self._last is None or not self._last[0].equals(rows):
            self._last = rows, self._to_minutes(rows)
        return self._last[1]

    def hours(self, rows: pa.Table) -> pa.Table:
        """A minute's part is a part of its hour too."""
        minutes = self.minutes(rows)
        return minutes.set_column(0, "ts", floor(minutes["ts"], "hour"))


def floor(times: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    return pc.floor_temporal(times.cast(pa.timestamp("us")), unit=unit).cast(TIMESTAMP)
