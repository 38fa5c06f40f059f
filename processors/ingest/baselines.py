"""Each device's last counter readings, from which its next increases are computed."""

from functools import cache

import numpy as np
import pyarrow as pa

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import Counter
from rackpulse.model.packed import NOT_MEASURED
from rackpulse.processors.ingest.devices import id_of
from rackpulse.sinks.tables.arrays import Ints, Mask, to_arrow, to_numpy

FORGET_AFTER_SAMPLES = 86_400
"""A device's baseline expires once this many of its node's samples have come without it."""
MAX_ABSENT_DEVICES, MAX_ENDED_JOBS = 4096, 256
"""How many baselines a node keeps for devices or jobs that its latest sample did not have."""
SERIES, NODE, EPOCH, MESSAGE_NUMBER, MONOTONIC_US, FIRST_COUNTER = range(6)
"""The columns that every baseline starts with."""


@cache
def columns_of(family: Family) -> dict[str, int]:
    """Return the index of each of a baseline's numbers. `<counter>_read_us` is when it was last read."""
    counters = family.of_kind(Counter)
    timed = (f"{name}_read_us" for name, counter in counters.items() if counter.rate or counter.ceiling)
    names = ["series", "node", "epoch", "message_number", "monotonic_us", *counters, *timed]
    return {name: index for index, name in enumerate(names)}


class Baselines:
    """One family's baselines in one partition: a row of numbers for each device, sorted by series."""

    def __init__(self, family: Family, saved: pa.Table | None = None) -> None:
        """Columns are matched by name, so that what another release saved may lack counters, or have more."""
        self._family, self._columns = family, columns_of(family)
        rows = np.full((saved.num_rows if saved else 0, len(self._columns)), NOT_MEASURED)
        for name in self._columns.keys() & set(saved.column_names if saved else ()):
            assert saved
            if saved[name].type == pa.string():  # Format 1 saved the texts that ids are now made from.
                rows[:, self._columns[name]] = list(map(id_of, saved[name].to_pylist()))
            else:
                rows[:, self._columns[name]] = to_numpy(saved[name], null_as=NOT_MEASURED)
        self._keep(rows[np.argsort(rows[:, SERIES])])

    def __len__(self) -> int:
        return len(self._rows)

    def to_table(self) -> pa.Table:
        known = self._rows != NOT_MEASURED
        is_used = known.any(axis=0)
        names = [name for name, index in self._columns.items() if is_used[index]]
        return pa.table(list(map(to_arrow, self._rows.T[is_used], known.T[is_used])), names)

    def get(self, series: Ints) -> Ints:
        """Return the rows of these series. An unknown series gets a row of `NOT_MEASURED`."""
        positions, is_known = self._find(series)
        if is_known.all():
            return self._rows[positions]
        rows = np.full((len(series), len(self._columns)), NOT_MEASURED)
        rows[is_known] = self._rows[positions[is_known]]
        return rows

    def put(self, rows: Ints) -> None:
        """Add or replace rows, which must be sorted by series."""
        positions, is_known = self._find(rows[:, SERIES])
        self._rows[positions[is_known]] = rows[is_known]
        if not is_known.all():
            grown = np.insert(self._rows, positions[~is_known], rows[~is_known], axis=0)
            is_kept = self._is_recent(grown)
            self._keep(grown if is_kept.all() else grown[is_kept])

    def forget_node(self, node: str) -> None:
        self._keep(self._rows[self._rows[:, NODE] != id_of(node)])

    def _keep(self, rows: Ints) -> None:
        self._rows, self._series = rows, rows[:, SERIES].copy()

    def _find(self, series: Ints) -> tuple[Ints, Mask]:
        positions = np.searchsorted(self._series, series)
        return positions, positions < np.searchsorted(self._series, series, side="right")

    def _is_recent(self, rows: Ints) -> Mask:
        """Which rows to keep. Devices that vanished at once, as when a collector fails, stay together."""
        _, nodes = np.unique(rows[:, NODE], return_inverse=True)
        latest_number = np.zeros(nodes.max() + 1, np.int64)
        np.maximum.at(latest_number, nodes, rows[:, MESSAGE_NUMBER])
        absent_for = latest_number[nodes] - rows[:, MESSAGE_NUMBER]
        is_kept = absent_for <= FORGET_AFTER_SAMPLES
        absent = np.flatnonzero(is_kept & (absent_for > 0))
        groups = nodes[absent] * (FORGET_AFTER_SAMPLES + 1)
        order = np.sort(groups + absent_for[absent])
        newer = np.searchsorted(order, groups + absent_for[absent]) - np.searchsorted(order, groups)
        max_absent = MAX_ENDED_JOBS if "job_id" in self._family.device_keys else MAX_ABSENT_DEVICES
        is_kept[absent] = newer < max_absent
        return is_kept
