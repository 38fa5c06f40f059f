"""Moves columns between NumPy and Arrow. Arrow's own conversions are several times slower with NULLs."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
TEXT = pa.dictionary(pa.int32(), pa.string())
"""How text is held in memory, since nearly all of it repeats from row to row."""


def new_ints(count: int) -> Ints:
    """Return an uninitialised array in Arrow's memory pool, which reuses what a flush has freed."""
    return np.frombuffer(pa.allocate_buffer(8 * count), np.int64)


def to_arrow(values: NDArray[Any], known: Mask | None = None, kind: pa.DataType | None = None) -> pa.Array:
    """Wrap the values without copying them. Those that are not `known` become NULL."""
    validity = None if known is None or known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(
        kind or pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)]
    )


def to_numpy(column: pa.Array | pa.ChunkedArray, null_as: float = 0) -> NDArray[Any]:
    """Return numbers or flags as they are, and times as microseconds."""
    array = whole(column)
    if pa.types.is_timestamp(array.type):
        array = array.view(pa.int64())
    if array.null_count:
        array = array.fill_null(pa.scalar(null_as).cast(array.type))
    return np.asarray(array.to_numpy(zero_copy_only=False))


def to_python(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    array = whole(column)
    values: list[Any] = (array.dictionary_decode() if array.type == TEXT else array).to_pylist()
    return values


def known_in(column: pa.Array | pa.ChunkedArray) -> Mask | None:
    """Return a mask of the values that are not NULL, or None if the column has no NULL."""
    return to_numpy(column.is_valid()) if column.null_count else None


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the column as one array, which copies it only if it has several chunks."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_codes(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Return numbers that are equal exactly where the column's values are."""
    array = whole(column)
    if pa.types.is_integer(array.type) or pa.types.is_timestamp(array.type):
        return to_numpy(array, null_as=np.iinfo(np.int64).min)
    return to_numpy(array.dictionary_encode().indices, null_as=-1)


def to_ranks(column: pa.Array | pa.ChunkedArray) -> tuple[NDArray[Any], pa.Array]:
    """Return each value's rank, and the sorted distinct values that the ranks index. NULL ranks last."""
    coded = whole(column).dictionary_encode()
    order, count = pc.sort_indices(coded.dictionary).to_numpy(), len(coded.dictionary)
    ranks = np.full(count + 1, count, np.min_scalar_type(count))  # NumPy uses radix sort for up to 16 bits.
    ranks[order] = np.arange(count)
    return ranks[to_numpy(coded.indices, null_as=count)], coded.dictionary.take(order)


def without_unused_texts(column: pa.Array) -> pa.Array:
    """Drop the dictionary's unused entries. A slice keeps them all, and Parquet would store them."""
    if not pa.types.is_dictionary(column.type) or len(column.dictionary) < 2:
        return column
    indices = to_numpy(column.indices)
    is_used = np.zeros(len(column.dictionary), np.bool_)
    is_used[indices] = True
    if is_used.all():
        return column
    renumbered = to_arrow((np.cumsum(is_used, dtype=np.int32) - 1)[indices], known_in(column))
    return pa.DictionaryArray.from_arrays(renumbered, column.dictionary.filter(is_used), safe=False)
