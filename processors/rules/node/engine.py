"""Runs the node rules over a batch.

Arrow picks the samples that need a look, and Python sees only those. Each sample is decided on its own and
in stream order, so alerts are the same wherever the stream is cut into batches.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.analysis.selections import read_selection
from rackpulse.config.alerts import AlertSettings
from rackpulse.model.catalogue import Family
from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Origin
from rackpulse.model.rows import Row
from rackpulse.model.rules import RULES
from rackpulse.processors.failures import Failures
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.rules.node.advice import align_advice
from rackpulse.processors.rules.node.custom import own_check
from rackpulse.processors.rules.node.gpus import GPU_CHECK
from rackpulse.processors.rules.node.hosts import CPU_CHECK, JOB_CHECK, SOURCE_CHECK, disk_check
from rackpulse.processors.rules.node.ports import NIC_CHECK
from rackpulse.processors.rules.node.state import Check, Look, NodeState
from rackpulse.processors.rules.node.xids import take_xid
from rackpulse.processors.rules.silences import Silences

_GAP_US = 30 * MICRO
"""Beyond two ticks, a longer silence breaks every hold."""


class _Batch:
    """One check's rows, by the place of their sample in the batch."""

    def __init__(self, check: Check, rows: pa.Table | None, samples: int) -> None:
        self.check = check
        self.bounds, self.is_suspect = [0] * (samples + 1), [False] * samples
        self.layouts: list[str] = [""] * samples
        self._converted: dict[int, Row] = {}
        if rows is None or not rows.num_rows:
            return
        bounds = np.searchsorted(rows["place"].to_numpy(), np.arange(samples + 1))
        self.bounds, self._nodes, self._rows = bounds.tolist(), rows["node"], check.derive(rows)
        if masks := list(check.suspect(self._rows)):
            mask = reduce(pc.or_kleene, masks).fill_null(False).to_numpy(zero_copy_only=False)
            self.is_suspect = (np.diff(np.append(0, np.cumsum(mask))[bounds]) > 0).tolist()
        if check.layout:
            texts = [rows[name].cast(pa.string()) for name in check.layout]
            if "interval_us" in check.columns:  # A first reading tells of a new boot.
                texts.append(pc.is_null(rows["interval_us"]).cast(pa.string()))
            each = pc.binary_join_element_wise(*texts, " ", null_handling="replace").combine_chunks()
            self.layouts = pc.binary_join(pa.ListArray.from_arrays(bounds, each), "\n").to_pylist()

    def has_rows_at(self, place: int) -> bool:
        return self.bounds[place] < self.bounds[place + 1]

    def has_new_layout(self, place: int, state: NodeState) -> bool:
        return bool(self.check.layout) and state.layouts.get(self.check.family.name) != self.layouts[place]

    def needs_look(self, place: int, state: NodeState) -> bool:
        is_awaited = bool(state.episodes.open) and not self.check.rules.keys().isdisjoint(state.episodes.open)
        return is_awaited or self.is_suspect[place] or self.has_new_layout(place, state)

    def foresee(self, states: Sequence[NodeState | None]) -> None:
        """Convert at once the rows that these states will ask for, which is far cheaper than node by node."""
        wanted = [not state or self.needs_look(place, state) for place, state in enumerate(states)]
        self._convert(np.flatnonzero(np.repeat(wanted, np.diff(self.bounds))).tolist())

    def rows_at(self, place: int, node: str) -> list[Row]:
        span = range(self.bounds[place], self.bounds[place + 1])
        if span and span[0] not in self._converted:  # A node that needs one look mostly needs more.
            self._convert(pc.indices_nonzero(pc.equal(self._nodes, node)).to_pylist())
        return [self._converted[number] for number in span]

    def _convert(self, numbers: list[int]) -> None:
        if numbers:
            rows = self._rows.select(self.check.columns).take(numbers).to_pylist()
            self._converted.update(zip(numbers, rows, strict=True))


class NodeRules:
    def __init__(self, settings: AlertSettings) -> None:
        """Raises `RackpulseError` for a bad rule, silence or expectation. Later errors go to `failures`."""
        self.failures = Failures()
        for number, entry in enumerate(settings.expected, 1):
            read_selection(entry.nodes, f"expected entry {number}")
        self._limits, self._expected = settings.thresholds, settings.expected
        self._silences = Silences(settings.silences)
        self._forget_after_us = self._limits.forget_after_days * 86_400 * MICRO
        own = [own_check(name, rule) for name, rule in settings.custom_rules.items()]
        self._checks = [
            SOURCE_CHECK,
            JOB_CHECK,
            CPU_CHECK,
            GPU_CHECK,
            NIC_CHECK,
            disk_check(self._limits),
            *own,
        ]
        self._names = {*RULES, *settings.custom_rules}
        shaping = msgspec.json.encode([self._limits, self._expected, settings.custom_rules])
        self._digest = hashlib.sha256(shaping).hexdigest()[:16]

    @property
    def families(self) -> set[Family]:
        return {check.family for check in self._checks}

    def check(
        self,
        states: Sequence[dict[str, NodeState]],
        envelopes: pa.Table,
        readings: Mapping[Family, pa.Table],
        events: Mapping[int, Sequence[Row]],
        *,
        returns: Collection[int] = (),
        with_imported: bool = False,
    ) -> Iterator[tuple[int, Revision]]:
        """Each new revision, with the place among the envelopes of the sample that caused it.

        Readings have that `place`, and are in its order; `states` and `events` go by it too.
        `returns` are the places at which a node is back from another stream, whose rules went on without us.
        """
        before = [its.get(node) for its, node in zip(states, envelopes["node"].to_pylist(), strict=True)]
        batches = []
        for check in self._checks:
            if self.failures.is_due(check.task):  # One that keeps running out of time must not slow storing.
                batches += self._prepare(check, readings.get(check.family), before)
        columns = [envelopes["ts"].cast(pa.int64()), *envelopes.select(["node", "tick_ms", "origin"])]
        samples = zip(*(column.to_pylist() for column in columns), strict=True)
        for place, (ts_us, node, tick_ms, origin) in enumerate(samples):
            if origin == "imported" and not with_imported:  # An episode in a file would never end.
                continue
            state = states[place].get(node)
            if not state or place in returns or ts_us - state.ts_us > self._forget_after_us:
                state = states[place][node] = _afresh(state, ts_us)
            look = self._look(node, state, ts_us, tick_ms, origin)
            try:
                revisions = self._check_sample(look, batches, place, events.get(place, ()))
            except Exception as error:
                self.failures.report_once("keep the node rules' alerts up to date", error)
            else:
                yield from ((place, one) for one in revisions)

    def _prepare(
        self, check: Check, rows: pa.Table | None, before: Sequence[NodeState | None]
    ) -> list[_Batch]:
        """Empty if it fails, since a check that is shown no rows would find all devices missing."""
        try:
            batch = _Batch(check, rows, len(before))
            batch.foresee(before)
        except Exception as error:
            self.failures.report(check.task, error)
            return []
        if rows is not None:
            self.failures.clear(check.task)
        return [batch]

    def _check_sample(
        self, look: Look, batches: Sequence[_Batch], place: int, events: Sequence[Row]
    ) -> list[Revision]:
        episodes = look.state.episodes
        if any(batch.has_rows_at(place) for batch in batches):
            for batch in batches:
                try:
                    self._judge(look, batch, place)
                except Exception as error:
                    self.failures.report_once(f"prepare to {batch.check.task}", error)
        for event in events:
            try:
                take_xid(look, event)
            except Exception as error:
                self.failures.report_once("run the rule xid", error)
        if not episodes.open and not episodes.ended:
            return []
        episodes.expire(look.ts_us)
        episodes.forget(look.ts_us)
        align_advice(episodes)
        return episodes.take_revisions(look.ts_us, self._silences)

    def _judge(self, look: Look, batch: _Batch, place: int) -> None:
        check, state = batch.check, look.state
        if check.family.is_slow and not batch.has_rows_at(place):
            return
        if look.is_changed or batch.needs_look(place, state):
            if batch.has_new_layout(place, state):
                state.layouts[check.family.name] = batch.layouts[place]
            rows = batch.rows_at(place, look.name)
            check.remember(look, rows)
            for name, rule in check.rules.items():
                try:
                    state.episodes.observe(name, rule(look, rows), look.ts_us)
                except Exception as error:
                    self.failures.report_once(f"run the rule {name}", error)
                if not check.family.is_slow:
                    state.episodes.drop_pending(name, look.ts_us - _GAP_US)

    def _look(self, node: str, state: NodeState, ts_us: int, tick_ms: int, origin: Origin) -> Look:
        follows_gap = not 0 <= ts_us - state.ts_us <= _GAP_US + 2000 * max(tick_ms, state.tick_ms)
        if follows_gap:
            state.episodes.interrupt(ts_us)
        if has_new_settings := state.settings_digest != self._digest:
            state.settings_digest = self._digest
            state.episodes.close(lambda rule, _: rule not in self._names, ts_us, "its rule was removed")
        state.ts_us, state.tick_ms, state.origin = ts_us, tick_ms, origin
        is_snapshot = follows_gap and origin == "imported"
        return Look(node, state, ts_us, self._limits, self._expected, is_snapshot, has_new_settings)


def _afresh(state: NodeState | None, ts_us: int) -> NodeState:
    """The cluster's rules may have closed the same alerts already. That gives the same revisions."""
    if not state:
        return NodeState()
    state.episodes.expire(ts_us)
    state.episodes.close(lambda *_: True, ts_us, "the node was away")
    return NodeState(episodes=state.episodes)
