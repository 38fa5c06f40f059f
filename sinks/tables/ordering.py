"""Sorts long tables without a second copy of them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Indices = NDArray[np.intp]


def sorted_indices(rows: pa.Table, by: Sequence[str]) -> Indices:
    """Ascending, with NULL last. Equal rows keep their order."""
    return np.lexsort(_ranks(rows, by)[::-1])


def sorted_pieces(rows: pa.Table, by: Sequence[str], piece_rows: int) -> Iterator[pa.Table]:
    """The sorted rows, in pieces of about that length. Rows that are equal `by` these columns share one."""
    ranks = _ranks(rows, by)
    order = np.lexsort(ranks[::-1])
    changes = np.flatnonzero(np.any([np.diff(column[order]) for column in ranks], axis=0)) + 1
    cuts = changes[np.diff(changes // piece_rows, prepend=0) > 0]
    return map(rows.take, np.split(order, cuts))


def _ranks(rows: pa.Table, names: Sequence[str]) -> list[NDArray[np.unsignedinteger]]:
    """Arrow's own sort compares the same few texts again and again."""
    ranks = []
    for name in names:
        coded = rows[name].combine_chunks().dictionary_encode(null_encoding="encode")
        narrowest = np.min_scalar_type(len(coded.dictionary))  # NumPy sorts 16 bits by radix.
        ranks.append(pc.rank(coded.dictionary).to_numpy().astype(narrowest)[coded.indices.to_numpy()])
    return ranks
