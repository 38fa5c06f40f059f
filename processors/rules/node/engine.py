"""Runs the node rules over a batch.

Arrow finds the samples that trigger a rule, and only those are converted for Python. Each sample is judged on
its own and in stream order, so the alerts are the same wherever the stream is cut into batches.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.analysis.selections import read_selection
from rackpulse.config.alerts import AlertSettings, AlertThresholds
from rackpulse.model.catalogue import Family
from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Origin
from rackpulse.model.rows import Row
from rackpulse.model.rules import RULES
from rackpulse.processors.failures import Failures
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.rules.node.advice import align_advice
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.custom import custom_rule_group
from rackpulse.processors.rules.node.gpus import GPU_RULES
from rackpulse.processors.rules.node.hosts import HOST_RULES
from rackpulse.processors.rules.node.ports import PORT_RULES
from rackpulse.processors.rules.node.rule import RuleGroup
from rackpulse.processors.rules.node.state import NodeState
from rackpulse.processors.rules.node.xids import take_xid
from rackpulse.processors.rules.silences import Silences

_GAP_US = 30 * MICRO
"""A silence of two ticks plus this long restarts every hold time."""
BUILT_IN_RULES = (*HOST_RULES, GPU_RULES, PORT_RULES)
"""In the order in which they run. The hosts' come first: the others need the node's sources and jobs."""


class _Batch:
    """One rule group's rows. `place` is the position of a sample in the batch."""

    def __init__(
        self, group: RuleGroup, rows: pa.Table | None, samples: int, limits: AlertThresholds
    ) -> None:
        self.group = group
        self.bounds, self.is_selected = [0] * (samples + 1), [False] * samples
        self.layouts: list[str] = [""] * samples
        self._converted: dict[int, Row] = {}
        if rows is None or not rows.num_rows:
            return
        bounds = np.searchsorted(rows["place"].to_numpy(), np.arange(samples + 1))
        self.bounds, self._nodes, self._rows = bounds.tolist(), rows["node"], group.derive(rows)
        if masks := list(group.masks(self._rows, limits)):
            mask = reduce(pc.or_kleene, masks).fill_null(False).to_numpy(zero_copy_only=False)
            self.is_selected = (np.diff(np.append(0, np.cumsum(mask))[bounds]) > 0).tolist()
        if group.watched_columns:
            texts = [rows[name].cast(pa.string()) for name in group.watched_columns]
            if "interval_us" in group.columns:  # It is NULL in the first reading after a boot.
                texts.append(pc.is_null(rows["interval_us"]).cast(pa.string()))
            each = pc.binary_join_element_wise(*texts, " ", null_handling="replace").combine_chunks()
            self.layouts = pc.binary_join(pa.ListArray.from_arrays(bounds, each), "\n").to_pylist()

    def has_rows_at(self, place: int) -> bool:
        return self.bounds[place] < self.bounds[place + 1]

    def has_new_layout(self, place: int, state: NodeState) -> bool:
        return (
            bool(self.group.watched_columns)
            and state.layouts.get(self.group.family.name) != self.layouts[place]
        )

    def is_triggered(self, place: int, state: NodeState) -> bool:
        has_open_episode = bool(state.episodes.open) and not state.episodes.open.keys().isdisjoint(
            self.group.names
        )
        return has_open_episode or self.is_selected[place] or self.has_new_layout(place, state)

    def preload(self, states: Sequence[NodeState | None]) -> None:
        """Convert the triggered rows for Python in one go, which is far cheaper than node by node."""
        wanted = [not state or self.is_triggered(place, state) for place, state in enumerate(states)]
        self._convert(np.flatnonzero(np.repeat(wanted, np.diff(self.bounds))).tolist())

    def rows_at(self, place: int, node: str) -> list[Row]:
        span = range(self.bounds[place], self.bounds[place + 1])
        if span and span[0] not in self._converted:  # Its later samples will probably be needed too.
            self._convert(pc.indices_nonzero(pc.equal(self._nodes, node)).to_pylist())
        return [self._converted[number] for number in span]

    def _convert(self, numbers: list[int]) -> None:
        if numbers:
            rows = self._rows.select(self.group.columns).take(numbers).to_pylist()
            self._converted.update(zip(numbers, rows, strict=True))


class NodeRules:
    def __init__(self, settings: AlertSettings, groups: Sequence[RuleGroup] = BUILT_IN_RULES) -> None:
        """Raises `RackpulseError` for a bad rule, silence or expectation. Later errors go to `failures`."""
        self.failures = Failures()
        for number, entry in enumerate(settings.expected, 1):
            read_selection(entry.nodes, f"expected entry {number}")
        self._limits, self._expected = settings.thresholds, settings.expected
        self._silences = Silences(settings.silences)
        self._forget_after_us = self._limits.forget_after_days * 86_400 * MICRO
        custom = (custom_rule_group(name, rule) for name, rule in settings.custom_rules.items())
        self._groups = [*groups, *custom]
        self._names = {*RULES, *settings.custom_rules}
        shaping = msgspec.json.encode([self._limits, self._expected, settings.custom_rules])
        self._digest = hashlib.sha256(shaping).hexdigest()[:16]

    @property
    def families(self) -> set[Family]:
        return {group.family for group in self._groups}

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

        Readings have that `place` as a column and are sorted by it; `states` and `events` are indexed by it.
        `returns` has the places at which a node comes back from another stream, so that its state is stale.
        """
        before = [its.get(node) for its, node in zip(states, envelopes["node"].to_pylist(), strict=True)]
        batches = []
        for group in self._groups:
            if self.failures.is_due(group.task):  # A group that keeps failing is paused.
                batches += self._prepare(group, readings.get(group.family), before)
        columns = [envelopes["ts"].cast(pa.int64()), *envelopes.select(["node", "tick_ms", "origin"])]
        samples = zip(*(column.to_pylist() for column in columns), strict=True)
        for place, (ts_us, node, tick_ms, origin) in enumerate(samples):
            if origin == "imported" and not with_imported:  # Nothing would ever resolve its alerts.
                continue
            state = states[place].get(node)
            if not state or place in returns or ts_us - state.ts_us > self._forget_after_us:
                state = states[place][node] = _fresh_state(state, ts_us)
            context = self._context(node, state, ts_us, tick_ms, origin)
            try:
                revisions = self._judge_sample(context, batches, place, events.get(place, ()))
            except Exception as error:
                self.failures.report_once("keep the node rules' alerts up to date", error)
            else:
                yield from ((place, one) for one in revisions)

    def _prepare(
        self, group: RuleGroup, rows: pa.Table | None, before: Sequence[NodeState | None]
    ) -> list[_Batch]:
        """The group's batch, or none if that fails: given no rows, its rules would miss every device."""
        try:
            batch = _Batch(group, rows, len(before), self._limits)
            batch.preload(before)
        except Exception as error:
            self.failures.report(group.task, error)
            return []
        if rows is not None:
            self.failures.clear(group.task)
        return [batch]

    def _judge_sample(
        self, context: NodeContext, batches: Sequence[_Batch], place: int, events: Sequence[Row]
    ) -> list[Revision]:
        episodes = context.state.episodes
        if any(batch.has_rows_at(place) for batch in batches):
            for batch in batches:
                try:
                    self._judge(context, batch, place)
                except Exception as error:
                    self.failures.report_once(f"prepare to {batch.group.task}", error)
        for event in events:
            try:
                take_xid(context, event)
            except Exception as error:
                self.failures.report_once("run the rule xid", error)
        if not episodes.open and not episodes.ended:
            return []
        episodes.expire(context.ts_us)
        episodes.forget(context.ts_us)
        align_advice(episodes)
        return episodes.take_revisions(context.ts_us, self._silences)

    def _judge(self, context: NodeContext, batch: _Batch, place: int) -> None:
        group, state = batch.group, context.state
        if group.family.is_slow and not batch.has_rows_at(place):
            return
        if context.is_changed or batch.is_triggered(place, state):
            if batch.has_new_layout(place, state):
                state.layouts[group.family.name] = batch.layouts[place]
            rows = batch.rows_at(place, context.name)
            group.remember(context, rows)
            for rule in group.rules:
                try:
                    state.episodes.observe(rule.name, rule.judge(context, rows), context.ts_us)
                except Exception as error:
                    self.failures.report_once(f"run the rule {rule.name}", error)
                if not group.family.is_slow:
                    state.episodes.drop_pending(rule.name, context.ts_us - _GAP_US)

    def _context(self, node: str, state: NodeState, ts_us: int, tick_ms: int, origin: Origin) -> NodeContext:
        follows_gap = not 0 <= ts_us - state.ts_us <= _GAP_US + 2000 * max(tick_ms, state.tick_ms)
        if follows_gap:
            state.episodes.interrupt(ts_us)
        if has_new_settings := state.settings_digest != self._digest:
            state.settings_digest = self._digest
            state.episodes.close(lambda rule, _: rule not in self._names, ts_us, "its rule was removed")
        state.ts_us, state.tick_ms, state.origin = ts_us, tick_ms, origin
        is_snapshot = follows_gap and origin == "imported"
        return NodeContext(node, state, ts_us, self._limits, self._expected, is_snapshot, has_new_settings)


def _fresh_state(state: NodeState | None, ts_us: int) -> NodeState:
    """Close the node's old alerts and start over. The cluster rules would close them the same way."""
    if not state:
        return NodeState()
    state.episodes.expire(ts_us)
    state.episodes.close(lambda *_: True, ts_us, "the node was away")
    return NodeState(episodes=state.episodes)
