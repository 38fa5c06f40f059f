"""Finds the samples of a batch that a group of rules must see, and converts only their rows for Python."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.rows import Row
from rackpulse.processors.rules.node.rule import RuleGroup
from rackpulse.processors.rules.node.state import NodeState
from rackpulse.sinks.tables.arrays import Ints, Mask, to_codes, to_numpy, to_python, whole


class GroupBatch:
    """One rule group's rows in a batch. A sample is known by its index in the batch."""

    def __init__(
        self, group: RuleGroup, rows: pa.Table | None, follows: Mask, limits: AlertThresholds
    ) -> None:
        """`follows` marks each sample that is the next tick of the one before it."""
        samples, self.group, self.has_rows = len(follows), group, bool(rows)
        self.is_routine = np.ones(samples, np.bool_)
        """False where a rule's trigger holds, or the layout may differ from that of the sample before."""
        self.layouts = [""] * samples
        """For each sample, its *layout*: the values of the group's watched columns, as one text."""
        self._is_selected, self._counts = [False] * samples, [0] * samples
        self._converted: dict[int, list[Row]] = {}
        if not rows:
            return
        self._sample_of_row, self._nodes = to_numpy(rows["sample_index"]), rows["node"]
        self._rows = group.derive(rows)
        self._order = np.argsort(self._sample_of_row, kind="stable")
        counts = np.bincount(self._sample_of_row, minlength=samples)
        self._counts = counts.tolist()
        watched = [rows[name] for name in group.watched_columns]
        if watched and "interval_us" in group.columns:  # It is NULL in the first reading after a boot.
            watched.append(pc.is_null(rows["interval_us"]))
        has_changed = ~follows | self._differs(watched, counts)
        if watched:
            self.layouts = self._layouts(watched, counts, has_changed)
        self.is_routine = ~has_changed | (counts == 0 if group.family.is_slow else False)
        if masks := list(group.masks(self._rows, limits)):
            is_selected = np.zeros(samples, np.bool_)
            is_selected[self._sample_of_row[to_numpy(reduce(pc.or_kleene, masks))]] = True
            self.is_routine &= ~is_selected
            self._is_selected = is_selected.tolist()

    def _differs(self, columns: Sequence[pa.ChunkedArray], counts: Ints) -> Mask:
        """Whether each sample's rows differ from those of the one before, in number or in these columns."""
        differs: Mask = np.diff(counts, prepend=0) != 0
        earlier = np.empty_like(self._order)
        earlier[self._order] = self._order[np.arange(len(self._order)) - np.repeat(counts, counts)]
        for codes in map(to_codes, columns):
            differs[self._sample_of_row[codes != codes[earlier]]] = True
        return differs

    def _layouts(self, columns: Sequence[pa.ChunkedArray], counts: Ints, has_changed: Mask) -> list[str]:
        rows = self._order[np.repeat(has_changed, counts)]
        texts = [column.take(rows).cast(pa.string()) for column in columns]
        each = whole(pc.binary_join_element_wise(*texts, " ", null_handling="replace"))
        by_sample = pa.ListArray.from_arrays(np.append(0, np.cumsum(counts[has_changed])), each)
        layouts: list[str] = to_python(pc.binary_join(by_sample, "\n"))
        return list(map(layouts.__getitem__, (np.cumsum(has_changed) - 1).tolist()))

    def has_rows_at(self, index: int) -> bool:
        return self._counts[index] > 0

    def has_new_layout(self, index: int, state: NodeState) -> bool:
        group = self.group
        return bool(group.watched_columns) and state.layouts.get(group.family.name) != self.layouts[index]

    def has_open_episode(self, state: NodeState) -> bool:
        return bool(state.episodes.open) and not state.episodes.open.keys().isdisjoint(self.group.names)

    def is_triggered(self, index: int, state: NodeState) -> bool:
        return self._is_selected[index] or self.has_open_episode(state) or self.has_new_layout(index, state)

    def preload(self, runs: Sequence[range], states: Sequence[NodeState | None]) -> None:
        """Convert the rows that will probably be needed in one go, which is far cheaper than node by node.

        Only the first sample of each run is not routine. `states` has the state of each run's node.
        """
        if not self.has_rows:
            return
        is_wanted = np.zeros(len(self._counts), np.bool_)
        for run, state in zip(runs, states, strict=True):
            if not state or self.is_triggered(run.start, state):
                is_lasting = state and (self._is_selected[run.start] or self.has_open_episode(state))
                is_wanted[run.start : run.stop if is_lasting else run.start + 1] = True
        self._convert(is_wanted[self._sample_of_row])

    def rows_at(self, index: int, node: str) -> list[Row]:
        if self._counts[index] and index not in self._converted:
            # The node's later rows will probably be needed too.
            self._convert(to_numpy(pc.equal(self._nodes, node)) & (self._sample_of_row >= index))
        return self._converted.get(index, [])

    def _convert(self, is_wanted: Mask) -> None:
        if not len(numbers := np.flatnonzero(is_wanted)):
            return
        names = self.group.columns
        columns = map(to_python, self._rows.select(names).take(numbers).columns)
        rows = (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))
        converted: dict[int, list[Row]] = {}
        for index, row in zip(self._sample_of_row[numbers].tolist(), rows, strict=True):
            converted.setdefault(index, []).append(row)
        self._converted |= converted
