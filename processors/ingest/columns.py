"""Turns packed messages into columns, in which impossible values become NULL and are counted.

Python handles each message and block, and NumPy all rows. A sample is known by its index in the batch.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.packed import NOT_MEASURED, Block, to_int64
from rackpulse.processors.ingest.devices import Devices
from rackpulse.processors.ingest.partition import Accepted
from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.tables.arrays import TEXT, Ints, new_ints, to_arrow
from rackpulse.sinks.tables.schemas.windows import FAMILY_COLUMN


class Readings(NamedTuple):
    """One family's readings in a batch. A sample's rows are side by side, but samples are in no order."""

    sample_index: Ints
    series: Ints
    """The id of the node's device that each reading is of."""
    epoch: Ints
    """An id that changes when the device's counters restart."""
    numbers: dict[str, Ints]
    """The fields that some reading has, and `invalid_values`. `NOT_MEASURED` stands for NULL."""
    texts: dict[str, pa.Array]


class _BlockInBatch(msgspec.Struct, gc=False):
    first_sample: int
    block: Block
    devices: Devices


def to_sample_rows(batch: Sequence[Accepted], first_sample_id: int) -> pa.Table:
    """Return one row for each sample. `sample_id` distinguishes it from all others in the same flush."""
    messages = [one.message for one in batch]
    ticks = np.array([message.ticks for message in messages], np.int64)
    of_message, tick = _expand(ticks)

    def numbers(values: list[int]) -> Ints:
        return np.array(values, np.int64)[of_message]

    def texts(values: list[str]) -> pa.Array:
        return pa.array(values, TEXT).take(of_message)

    tick_ms = numbers([message.tick_ms for message in messages])
    ts_us = numbers([message.ts_us for message in messages]) + tick * tick_ms * 1000
    return pa.table(
        {
            "sample_id": first_sample_id + np.arange(len(tick)),
            "partition_id": texts([one.partition_id for one in batch]),
            "offset": numbers([one.offset for one in batch]),
            "message_number": numbers([one.message_number for one in batch]) + tick,
            "ts": to_arrow(ts_us, kind=TIMESTAMP),
            "tick_ms": tick_ms,
            "slow_tick_ms": numbers([message.slow_tick_ms for message in messages]),
            "node": texts([message.node for message in messages]),
            "origin": texts([message.origin for message in messages]),
        }
    )


def to_readings(batch: Sequence[Accepted]) -> dict[Family, Readings]:
    """Return the readings of each family that has any."""
    # Blocks with the same fields and size have one shape, and NumPy reads them together.
    by_shape: dict[str, dict[tuple[bytes, int], list[_BlockInBatch]]] = defaultdict(lambda: defaultdict(list))
    first_sample = 0
    for one in batch:
        for block, devices in zip(one.message.blocks, one.devices, strict=True):
            alike = by_shape[block.family][block.fields, len(block.numbers)]
            alike.append(_BlockInBatch(first_sample + block.first_tick, block, devices))
        first_sample += one.message.ticks
    return {
        one: _readings(one, list(by_shape[one.name].values())) for one in FAMILIES if one.name in by_shape
    }


def to_rows(family: Family, readings: Readings, samples: pa.Table, derived: dict[str, pa.Array]) -> pa.Table:
    """Return the readings with their samples' columns. Those in `derived` replace fields of the same name."""
    samples = samples.take(readings.sample_index)
    columns = dict(zip(samples.column_names, samples.columns, strict=True))
    slow_tick_ms, count = columns.pop("slow_tick_ms"), samples.num_rows
    if family.is_slow:
        columns["tick_ms"] = slow_tick_ms
        columns[FAMILY_COLUMN] = pa.array([family.name], TEXT).take(np.zeros(count, int))
    columns |= dict.fromkeys(family.fields, pa.nulls(count, pa.int64())) | readings.texts
    for name in readings.numbers.keys() - derived.keys():
        columns[name] = to_column(readings.numbers[name])
    return pa.table(columns | derived | {"sample_index": readings.sample_index})


def to_column(numbers: Ints) -> pa.Array:
    return to_arrow(numbers, numbers != NOT_MEASURED)


def _readings(family: Family, by_shape: list[list[_BlockInBatch]]) -> Readings:
    blocks = list(chain.from_iterable(by_shape))
    device_counts = np.array([len(one.devices.labels) for one in blocks])
    of_block, row = _expand(device_counts * [one.block.ticks for one in blocks])
    tick, device = np.divmod(row, device_counts[of_block])
    labels, first_label_rows = _distinct_labels(blocks)
    label_row = first_label_rows[of_block] + device
    id_row = (np.cumsum(device_counts) - device_counts)[of_block] + device
    numbers, texts = _numbers(family, by_shape, len(row)), {}
    for index, name in enumerate(family.labels):
        # Slicing one flat list is much quicker than zip(*rows), which runs the garbage collector.
        values = labels[index :: len(family.labels)]
        if family.fields[name] is str:
            texts[name] = pa.array(values, TEXT).take(label_row)
        else:
            numbers[name] = _to_numbers(values)[label_row]
    numbers["invalid_values"] = _remove_invalid(family, numbers)
    series, epoch = np.frombuffer(b"".join([one.devices.ids for one in blocks]), "<i8").reshape(-1, 2).T
    sample_index = np.array([one.first_sample for one in blocks])[of_block] + tick
    return Readings(sample_index, series[id_row], epoch[id_row], numbers, texts)


def _distinct_labels(blocks: Sequence[_BlockInBatch]) -> tuple[list[Any], Ints]:
    """Return the devices' labels as one flat list, and the row in it of each block's first device.

    Blocks that have the same labels, as the ports of most nodes do, share their rows.
    """
    distinct = {one.block.labels: one.devices.labels for one in blocks}
    first_rows = dict(zip(distinct, accumulate(map(len, distinct.values()), initial=0), strict=False))
    flat = list(chain.from_iterable(chain.from_iterable(distinct.values())))
    return flat, np.array([first_rows[one.block.labels] for one in blocks])


def _numbers(family: Family, by_shape: list[list[_BlockInBatch]], rows: int) -> dict[str, Ints]:
    columns: dict[str, Ints] = {}
    start = 0
    for alike in by_shape:
        fields = alike[0].block.fields
        joined = np.frombuffer(b"".join([one.block.numbers for one in alike]), "<i8")
        by_block, end = joined.reshape(len(alike), len(fields), -1), start + len(joined) // len(fields)
        for index, position in enumerate(fields):
            if name := family.number_positions.get(position):  # A newer release may have more fields.
                if name not in columns:
                    columns[name] = new_ints(rows)
                    columns[name].fill(NOT_MEASURED)
                columns[name][start:end].reshape(len(alike), -1)[:] = by_block[:, index]
        start = end
    return columns


def _remove_invalid(family: Family, numbers: dict[str, Ints]) -> Ints:
    """Set the impossible values to `NOT_MEASURED`, and return how many each row had."""
    counts = np.zeros(len(numbers["monotonic_us"]), np.int64)
    for name, values in numbers.items():
        least, greatest = family.valid_range(name)
        if values.min() < least or values.max() > greatest:
            is_invalid = ((values < least) & (values != NOT_MEASURED)) | (values > greatest)
            if is_invalid.any():
                counts += is_invalid
                values[is_invalid] = NOT_MEASURED
    return counts


def _expand(counts: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes, return each member's group and its position in that group."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def _to_numbers(values: list[int | None]) -> Ints:
    try:
        return np.array(values, np.int64)
    except (TypeError, OverflowError):
        return np.array(to_int64(values), np.int64)
