"""Turns samples into Arrow columns, in which impossible values become NULL and are counted."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple

from rackpulse.model import Sample
from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import INT64_MAX
from rackpulse.sinks.engine import ARROW_TYPES, TIMESTAMP
from rackpulse.sinks.tables.windows import FAMILY_COLUMN


class AcceptedSample(NamedTuple):
    offset: int
    message_number: int
    """How many of the node's samples have been accepted. The age of a baseline is measured in these."""
    sample: Sample
    has_returned: bool
    """Whether the node has just come back from sending through another stream."""


def to_envelopes(batches: Sequence[Sequence[AcceptedSample]]) -> pa.Table:
    """One row for each sample. `partition_index` is its index in `batches`, and `place` that of the row."""
    batch = list(chain.from_iterable(batches))
    samples = [accepted.sample for accepted in batch]
    return pa.table(
        {
            "partition_index": np.repeat(np.arange(len(batches)), list(map(len, batches))),
            "place": np.arange(len(batch)),
            "offset": pa.array([accepted.offset for accepted in batch], pa.int64()),
            "message_number": pa.array([accepted.message_number for accepted in batch], pa.int64()),
            "ts": pa.array([sample.ts_us for sample in samples], TIMESTAMP),
            "tick_ms": pa.array([sample.tick_ms for sample in samples], pa.int64()),
            "slow_tick_ms": pa.array([sample.slow_tick_ms for sample in samples], pa.int64()),
            "node": pa.array([sample.node for sample in samples], pa.string()),
            "origin": pa.array([sample.origin for sample in samples], pa.string()),
            "boot_id": pa.array([sample.boot_id for sample in samples], pa.string()),
        }
    )


def to_readings(batch: Sequence[AcceptedSample], envelopes: pa.Table) -> dict[Family, pa.Table]:
    """One row per reading in stream order, for each family that has any."""
    samples = [accepted.sample for accepted in batch]
    tables = {}
    for family in FAMILIES:
        readings = [getattr(sample, family.name) for sample in samples]
        if any(readings):
            table = envelopes.take(np.repeat(np.arange(len(samples)), list(map(len, readings))))
            # Slicing one flat list is much quicker than zip(*rows), which runs the garbage collector.
            values = list(chain.from_iterable(map(astuple, chain.from_iterable(readings))))
            width = len(family.fields)
            tables[family] = _with_fields(table, family, (values[index::width] for index in range(width)))
    return tables


def _with_fields(table: pa.Table, family: Family, columns: Iterable[Sequence[int | str | None]]) -> pa.Table:
    arrays = dict(zip(table.column_names, table.columns, strict=True))
    if family.is_slow:
        arrays |= {"tick_ms": arrays["slow_tick_ms"], FAMILY_COLUMN: pa.repeat(family.name, table.num_rows)}
    invalid_values = np.zeros(table.num_rows, np.int64)
    for (name, kind), values in zip(family.fields.items(), columns, strict=True):
        if values[0] is None and values.count(None) == len(values):  # Most devices lack most metrics.
            arrays[name] = pa.nulls(len(values), ARROW_TYPES[kind])
            continue
        if kind is str:
            arrays[name] = pa.array(values, pa.string())
            continue
        least, greatest = family.valid_range(name)
        array = _to_int64(values)
        extremes = pc.min_max(array).as_py()
        if extremes["min"] is not None and not least <= extremes["min"] <= extremes["max"] <= greatest:
            invalid = pc.or_(pc.less(array, least), pc.greater(array, greatest)).fill_null(False)
            invalid_values += invalid.to_numpy(zero_copy_only=False)
            array = pc.if_else(invalid, None, array)
        arrays[name] = array
    return pa.table(arrays | {"invalid_values": invalid_values})


def _to_int64(values: Sequence[int | str | None]) -> pa.Array:
    try:
        return pa.array(values, pa.int64())
    except OverflowError:
        # Messages can carry unsigned 64-bit values, and Delta cannot. The substitute fails every range check.
        too_large = -INT64_MAX
        return pa.array(
            [too_large if isinstance(v, int) and v > INT64_MAX else v for v in values], pa.int64()
        )
