"""Sorts rows, and merges sorted files of any size in bounded memory."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rackpulse.sinks.tables.arrays import to_ranks
from rackpulse.sinks.tables.sparse import concatenated

_Key = tuple[tuple[bool, Any], ...]


def sorted_indices(rows: pa.Table, by: Sequence[str]) -> NDArray[np.intp]:
    """Return the rows' indices in ascending order, with NULL last. Equal rows keep their order."""
    return np.lexsort([to_ranks(rows[name])[0] for name in reversed(by) if name in rows.column_names])


def sorted_rows(rows: pa.Table, by: Sequence[str]) -> pa.Table:
    indices = sorted_indices(rows, by)
    return rows.combine_chunks() if (indices[1:] > indices[:-1]).all() else rows.take(indices)


class SortedInput:
    """The rows of a sorted file that have been read but not yet taken."""

    def __init__(self, batches: Iterable[pa.Table], total_rows: int) -> None:
        self._batches = iter(batches)
        self.held = next(self._batches)
        self._batch_rows = self.held.num_rows
        self.unread_rows = total_rows - self.held.num_rows

    def last_key(self, by: Sequence[str]) -> _Key:
        return _key_of_row(self.held, by)(self.held.num_rows - 1)

    def take_before(self, bound: _Key, by: Sequence[str]) -> pa.Table:
        """Take the rows that sort before `bound`. Read another batch if few are left, or ours ends there."""
        is_bound_ours = bool(self.unread_rows) and self.last_key(by) == bound
        count = bisect_left(range(self.held.num_rows), bound, key=_key_of_row(self.held, by))
        taken, self.held = self.held[:count], self.held[count:]
        if self.unread_rows and (is_bound_ours or 2 * self.held.num_rows <= self._batch_rows):
            batch = next(self._batches)
            self.held, self.unread_rows = pa.concat_tables([self.held, batch]), self.unread_rows - len(batch)
        return taken


def merged_pieces(inputs: Sequence[SortedInput], order: Sequence[str], together: int) -> Iterator[pa.Table]:
    """Yield all rows in order, in pieces. Rows that agree in the first `together` columns share a piece."""
    by = order[:together]
    while unfinished := [one for one in inputs if one.unread_rows]:
        bound = min(one.last_key(by) for one in unfinished)  # No unread row sorts before this.
        if piece := concatenated([one.take_before(bound, by) for one in inputs]):
            yield sorted_rows(piece, order)
    yield sorted_rows(concatenated([one.held for one in inputs]), order)


def _key_of_row(rows: pa.Table, by: Sequence[str]) -> Callable[[int], _Key]:
    columns = [rows[name] if name in rows.schema.names else pa.nulls(rows.num_rows) for name in by]
    return lambda row: tuple(((value := column[row].as_py()) is None, value) for column in columns)
