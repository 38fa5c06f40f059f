"""Sorts large Arrow tables without making a second copy of them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Indices = NDArray[np.intp]


def sorted_indices(rows: pa.Table, by: Sequence[str]) -> Indices:
    """Return the rows' indices in ascending order, with NULL last. Equal rows keep their order."""
    return np.lexsort(_ranks(rows, by)[::-1])


def sorted_pieces(rows: pa.Table, by: Sequence[str], piece_rows: int) -> Iterator[pa.Table]:
    """Yield the sorted rows in pieces of about `piece_rows`. Rows with equal keys stay in one piece."""
    ranks = _ranks(rows, by)
    order = np.lexsort(ranks[::-1])
    changes = np.flatnonzero(np.any([np.diff(column[order]) for column in ranks], axis=0)) + 1
    cuts = changes[np.diff(changes // piece_rows, prepend=0) > 0]
    return map(rows.take, np.split(order, cuts))


def _ranks(rows: pa.Table, names: Sequence[str]) -> list[NDArray[np.unsignedinteger]]:
    """Replace each column's values with their ranks. Sorting these is much quicker than comparing strings."""
    ranks = []
    for name in names:
        coded = rows[name].combine_chunks().dictionary_encode(null_encoding="encode")
        narrowest = np.min_scalar_type(len(coded.dictionary))  # NumPy uses radix sort for up to 16 bits.
        ranks.append(pc.rank(coded.dictionary).to_numpy().astype(narrowest)[coded.indices.to_numpy()])
    return ranks
