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

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter
from rackpulse.model.packed import NOT_MEASURED
from rackpulse.processors.ingest import baselines
from rackpulse.processors.ingest.baselines import Baselines
from rackpulse.processors.ingest.columns import Readings, to_column
from rackpulse.sinks.tables.arrays import Ints, Mask, new_ints, to_arrow, to_numpy


class Senders(NamedTuple):
    """Where each sample of a batch came from, by the sample's index."""

    partition_index: Ints
    node_id: Ints
    message_number: Ints


class _Timeline:
    """Lays out each device's baseline and then its readings, side by side in stream order."""

    def __init__(self, readings: Readings, senders: Senders, by_partition: Sequence[Baselines]) -> None:
        partition = senders.partition_index[readings.sample_index]
        order = np.lexsort((readings.sample_index, readings.series, partition))
        is_first = np.append(True, (np.diff(readings.series[order]) != 0) | (np.diff(partition[order]) != 0))
        first_readings, positions = order[is_first], np.arange(len(order)) + np.cumsum(is_first)
        self._length = len(order) + len(first_readings)
        self._positions = np.empty_like(order)
        """Each reading's position."""
        self._positions[order] = positions
        self.previous = self._positions - 1
        self._heads = positions[is_first] - 1
        """Each device's first position, which holds its baseline."""
        self.tails = np.append(self._heads[1:], self._length) - 1
        """Each device's last position."""

        bounds = np.searchsorted(partition[first_readings], range(len(by_partition) + 1))
        spans = zip(by_partition, pairwise(bounds), strict=True)
        self._owners = [(its, slice(start, stop)) for its, (start, stop) in spans if start < stop]
        series = readings.series[first_readings]
        self._stored = np.concatenate([its.get(series[span]) for its, span in self._owners])

        epoch = self.lay_out(readings.epoch, baselines.EPOCH)
        number = self.lay_out(senders.message_number[readings.sample_index], baselines.MESSAGE_NUMBER)
        self.clock_us = self.lay_out(readings.numbers["monotonic_us"], baselines.MONOTONIC_US)
        is_continued = (
            (epoch[1:] == epoch[:-1])
            & (self.clock_us[1:] > self.clock_us[:-1])
            & (np.diff(number) <= baselines.FORGET_AFTER_SAMPLES)
        )
        self._starts_run = np.append(True, ~is_continued)
        self._starts_run[self._heads] = True
        self.has_previous = ~self._starts_run[self._positions]

        self.next_baselines = self._stored.copy()
        has_restarted = np.add.reduceat(self._starts_run, self._heads, dtype=int) > 1
        self.next_baselines[has_restarted, baselines.FIRST_COUNTER :] = NOT_MEASURED
        nodes = senders.node_id[readings.sample_index[first_readings]]
        identity = [series, nodes, *(column[self.tails] for column in (epoch, number, self.clock_us))]
        self.next_baselines[:, : baselines.FIRST_COUNTER] = np.transpose(identity)

    def lay_out(self, values: Ints, baseline_column: int) -> Ints:
        """Lay out the readings' values, with one column of the baselines in front."""
        laid_out = np.empty(self._length, np.int64)
        laid_out[self._positions], laid_out[self._heads] = values, self._stored[:, baseline_column]
        return laid_out

    def last_measured(self, laid_out: Ints) -> Ints | slice:
        """Return an index that replaces each missing value with the last comparable one before it."""
        is_kept = (laid_out != NOT_MEASURED) | self._starts_run
        if is_kept.all():
            return slice(None)
        return np.maximum.accumulate(np.where(is_kept, np.arange(self._length), 0))

    def save(self) -> None:
        for its, span in self._owners:
            its.put(self.next_baselines[span])


def to_increases(
    family: Family, readings: Readings, senders: Senders, by_partition: Sequence[Baselines]
) -> dict[str, pa.Array]:
    """Return the raw table's columns that come from counters, and advance the baselines.

    For the rules, each error counter also gives `<name>_growth`: the increase, or its lower bound when the
    counter has just saturated.
    """
    timeline, index_of = _Timeline(readings, senders, by_partition), baselines.columns_of(family)
    clock_us, invalid_values = readings.numbers["monotonic_us"], readings.numbers["invalid_values"]
    interval_us = clock_us - timeline.clock_us[timeline.previous]
    columns = {"interval_us": to_arrow(interval_us, timeline.has_previous)}
    saturated, unmeasured = _saturated_rows(readings), pa.nulls(len(clock_us), pa.int64())
    for name, counter in family.of_kind(Counter).items():
        if (values := readings.numbers.get(name)) is None:  # Most devices lack most counters.
            if counter.is_error:
                columns[f"{name}_total"] = columns[f"{name}_growth"] = unmeasured
            continue
        laid_out = timeline.lay_out(values, index_of[name])
        measured = timeline.last_measured(laid_out)
        laid_out, elapsed_us = laid_out[measured], interval_us
        timeline.next_baselines[:, index_of[name]] = laid_out[timeline.tails]
        if read_index := index_of.get(f"{name}_read_us"):
            read_us = timeline.lay_out(clock_us, read_index)[measured]
            timeline.next_baselines[:, read_index] = read_us[timeline.tails]
            elapsed_us = clock_us - read_us[timeline.previous]
        before = laid_out[timeline.previous]
        is_comparable = timeline.has_previous & (before != NOT_MEASURED) & (values != NOT_MEASURED)
        growth, is_known = np.subtract(values, before, out=new_ints(len(values))), is_comparable
        if counter.ceiling:
            growth, is_possible, is_impossible = _limited(counter, readings, growth, elapsed_us)
            invalid_values += is_comparable & is_impossible
            is_known = is_comparable & is_possible
        is_known &= growth >= 0  # A counter that fell was reset.

        columns[name] = to_arrow(growth, is_known)
        if counter.rate:
            columns[f"{name}_spans_gap"] = to_arrow(is_known & (elapsed_us != interval_us))
        if counter.is_error:
            columns |= {f"{name}_total": to_column(values), f"{name}_growth": columns[name]}
        if name in saturated:
            columns[name] = to_arrow(growth, is_known & ~saturated[name])
    timeline.save()
    return columns


def _limited(counter: Counter, readings: Readings, change: Ints, elapsed_us: Ints) -> tuple[Ints, Mask, Mask]:
    """Return the growth, a mask of plausible values, and one of impossible values. A reset is in neither."""
    assert counter.ceiling
    ceiling, missing = counter.ceiling, np.full(len(change), NOT_MEASURED)
    basis = readings.numbers.get(ceiling.field, missing)
    applies = basis > 0
    if ceiling.kind:
        kinds = readings.texts["kind"]
        applies &= to_numpy(pc.equal(kinds.dictionary, ceiling.kind).take(kinds.indices))
    greatest = np.where(applies, basis * float(ceiling.per_us) * elapsed_us, np.inf)
    is_growth = change >= 0
    if counter.wraps_at:
        modulus = np.maximum(readings.numbers.get(counter.wraps_at, missing), -1)
        change = np.where(change < 0, change + modulus, change)
        # If the counter had time to wrap more than once, its growth is unknown.
        is_growth = (change >= 0) & (greatest <= modulus)
    is_impossible = is_growth & (change >= greatest)
    return change, is_growth & ~is_impossible, is_impossible


def _saturated_rows(readings: Readings) -> dict[str, Mask]:
    """For each counter that is saturated in some row, a mask of those rows."""
    if (lists := readings.texts.get("saturated")) is None:
        return {}
    names = [set(names.split(",")) for names in lists.dictionary.to_pylist()]
    return {
        counter: np.array([counter in some for some in names])[to_numpy(lists.indices)]
        for counter in set().union(*names) & readings.numbers.keys()
    }
