"""Turns raw counters into increases.

A device's baseline is its last reading from earlier batches. It is put in front of the new readings as if it
were one of them, so the result is the same wherever the stream is cut into batches.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter, Epoch

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

FORGET_AFTER_MESSAGES = 86_400
"""A device's baseline expires once this many of its node's messages have come without it."""
MAX_ABSENT_DEVICES, MAX_ENDED_JOBS = 4096, 256
"""How many baselines a node keeps for devices or jobs that its latest message did not have."""
_IDENTITY = ("series", "node", "epoch", "message_number", "monotonic_us")
_UNREAD = -1  # Counters and the monotonic clock are never negative.


class _Timeline(NamedTuple):
    """Baselines and readings together, each device's rows side by side in stream order."""

    rows: pa.Table
    partition_index: Ints
    clock_us: Ints
    comparable_from: Ints
    """For each row, the first row that it may be compared with."""
    reading_rows: Ints
    """The row index of each new reading."""
    baseline_rows: Ints
    """The index of the last row of each device that keeps a baseline."""


def add_increases(
    family: Family, readings: pa.Table, baselines: Sequence[pa.Table | None]
) -> tuple[pa.Table, list[pa.Table]]:
    """Return the readings as rows of the raw table, and each partition's next baselines.

    For the rules, rows also have `series`, which names the device, and for each error counter
    `<name>_growth`: the increase, or its lower bound when the counter has just saturated.
    """
    counters = family.of_kind(Counter)
    readings = readings.append_column("series", _joined(readings, ["node", *family.device_keys]))
    timeline = _arrange(family, readings, baselines)
    here = timeline.reading_rows
    has_previous = here > timeline.comparable_from[here]
    interval_us = timeline.clock_us[here] - timeline.clock_us[here - 1]
    invalid_values = _ints(readings["invalid_values"]).copy()

    columns = dict(zip(readings.column_names, readings.columns, strict=True))
    next_baselines = {name: timeline.rows[name].take(timeline.baseline_rows) for name in _IDENTITY}
    saturated, known_columns = _saturated_rows(readings), set(timeline.rows.column_names)
    for name, counter in counters.items():
        if name not in known_columns:  # Most devices lack most counters.
            growth_columns = [f"{name}_total", f"{name}_growth"] if counter.is_error else []
            columns |= dict.fromkeys(growth_columns, readings[name])
            continue
        values, read_us = _ints(timeline.rows[name]), _ints(timeline.rows[f"{name}_read_us"])
        last_read = np.maximum.accumulate(np.where(values != _UNREAD, np.arange(len(values)), -1))
        before = last_read[here - 1]
        comparable = has_previous & (before >= timeline.comparable_from[here]) & (values[here] != _UNREAD)
        elapsed_us = read_us[here] - read_us[before]
        growth, possible, impossible = _growth(counter, readings, values[here] - values[before], elapsed_us)
        invalid_values += comparable & impossible
        known = comparable & possible

        columns[name] = pa.array(growth, mask=~known | saturated.get(name, False))
        if counter.rate:
            columns[f"{name}_spans_gap"] = pa.array(known & (elapsed_us != interval_us))
        if counter.is_error:
            columns[f"{name}_total"] = readings[name]
            columns[f"{name}_growth"] = pa.array(growth, mask=~known)

        baseline = last_read[timeline.baseline_rows]
        unread = baseline < timeline.comparable_from[timeline.baseline_rows]
        next_baselines[name] = pa.array(values[baseline], mask=unread)
        next_baselines[f"{name}_read_us"] = pa.array(read_us[baseline], mask=unread)

    columns["interval_us"] = pa.array(interval_us, mask=~has_previous)
    columns["invalid_values"] = pa.array(invalid_values)
    kept = pa.table(next_baselines)
    bounds = np.searchsorted(timeline.partition_index[timeline.baseline_rows], range(len(baselines) + 1))
    return pa.table(columns), [kept[start:end] for start, end in pairwise(bounds)]


def _arrange(family: Family, readings: pa.Table, baselines: Sequence[pa.Table | None]) -> _Timeline:
    new = {name: readings[name] for name in ("series", "node", "message_number", "monotonic_us")}
    new["epoch"] = _joined(readings, ["boot_id", *family.of_kind(Epoch)])
    for name in family.of_kind(Counter):
        if readings[name].null_count < readings.num_rows:
            new |= {name: readings[name], f"{name}_read_us": readings["monotonic_us"]}
    # Matching by name lets baselines from another release lack counters, or have more.
    rows = pa.concat_tables([*filter(None, baselines), pa.table(new)], promote_options="default")
    baseline_partitions = np.repeat(np.arange(len(baselines)), [len(one or ()) for one in baselines])
    partition_index = np.append(baseline_partitions, readings["partition_index"])
    series = partition_index * len(partition_index) + _codes(rows["series"])
    order = np.argsort(series, kind="stable")
    rows, partition_index, series = rows.combine_chunks().take(order), partition_index[order], series[order]
    clock_us, number = _ints(rows["monotonic_us"]), _ints(rows["message_number"])

    is_new_device = np.diff(series, prepend=-1) != 0
    starts_run = is_new_device.copy()
    starts_run[1:] |= (
        (np.diff(_codes(rows["epoch"])) != 0)
        | (np.diff(clock_us) <= 0)
        | (np.diff(number) > FORGET_AFTER_MESSAGES)
    )
    nodes = _codes(rows["node"])
    nodes = partition_index * (nodes.max() + 1) + nodes
    latest_number = np.zeros(nodes.max() + 1, np.int64)
    np.maximum.at(latest_number, nodes, number)
    is_last = np.append(is_new_device[1:], True)
    absent_for = latest_number[nodes] - number
    kept = np.flatnonzero(is_last & (absent_for <= FORGET_AFTER_MESSAGES))
    max_absent = MAX_ENDED_JOBS if "job_id" in family.device_keys else MAX_ABSENT_DEVICES
    return _Timeline(
        rows,
        partition_index,
        clock_us,
        comparable_from=np.maximum.accumulate(np.where(starts_run, np.arange(len(order)), 0)),
        reading_rows=np.argsort(order)[-readings.num_rows :],
        baseline_rows=kept[_is_among_newest(nodes[kept], absent_for[kept], max_absent)],
    )


def _is_among_newest(nodes: Ints, absent_for: Ints, max_absent: int) -> Mask:
    """Which baselines to keep. Devices that vanished at once, as when a collector fails, stay together."""
    is_kept = np.ones(len(nodes), np.bool_)
    absent = np.flatnonzero(absent_for)
    if len(absent) > max_absent:
        groups = nodes[absent] * (FORGET_AFTER_MESSAGES + 1)
        order = np.sort(groups + absent_for[absent])
        newer = np.searchsorted(order, groups + absent_for[absent]) - np.searchsorted(order, groups)
        is_kept[absent] = newer < max_absent
    return is_kept


def _growth(counter: Counter, readings: pa.Table, change: Ints, elapsed_us: Ints) -> tuple[Ints, Mask, Mask]:
    """Return the growth, a mask of plausible values, and one of impossible values. A reset is in neither."""
    greatest = np.full(len(change), np.inf)
    if ceiling := counter.ceiling:
        basis = _ints(readings[ceiling.field])
        applies = basis > 0
        if ceiling.kind:
            applies &= pc.equal(readings["kind"], ceiling.kind).to_numpy()
        greatest = np.where(applies, basis * float(ceiling.per_us) * elapsed_us, np.inf)
    is_growth = change >= 0
    if counter.wraps_at:
        modulus = _ints(readings[counter.wraps_at])
        change = np.where(change < 0, change + modulus, change)
        # If the counter had time to wrap more than once, its growth is unknown.
        is_growth = (change >= 0) & (greatest <= modulus)
    impossible = is_growth & (change >= greatest)
    return change, is_growth & ~impossible, impossible


def _saturated_rows(readings: pa.Table) -> dict[str, Mask]:
    """For each counter that is saturated in some row, a mask of those rows."""
    if "saturated" not in readings.column_names:
        return {}
    lists = readings["saturated"].combine_chunks().dictionary_encode()
    names = [set(names.split(",")) for names in lists.dictionary.to_pylist()]
    return {
        counter: np.array([counter in some for some in names])[lists.indices.to_numpy()]
        for counter in set().union(*names) & set(readings.column_names)
    }


def _joined(table: pa.Table, names: list[str]) -> pa.ChunkedArray:
    # No node's name holds this separator, so one node cannot pose as a device of another.
    texts = [table[name].cast(pa.string()) for name in names]
    return pc.binary_join_element_wise(*texts, "\x1f", null_handling="replace")


def _codes(texts: pa.ChunkedArray) -> Ints:
    return np.asarray(texts.combine_chunks().dictionary_encode().indices.to_numpy(), np.int64)


def _ints(column: pa.ChunkedArray) -> Ints:
    return np.asarray((column.fill_null(_UNREAD) if column.null_count else column).to_numpy(), np.int64)
