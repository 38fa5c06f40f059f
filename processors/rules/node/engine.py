"""Runs the node rules over a batch.

Arrow finds the samples that trigger a rule, and only those are converted for Python. Each sample is judged on
its own and in stream order, so the alerts are the same wherever the stream is cut into batches.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from rackpulse.config.alerts import AlertSettings
from rackpulse.model.catalogue import Family
from rackpulse.model.readings.base import Origin
from rackpulse.model.rows import Row
from rackpulse.model.rules import RULES
from rackpulse.model.selections import read_selection
from rackpulse.model.timestamps import to_datetime
from rackpulse.model.units import MICRO
from rackpulse.processors.failures import Failures
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.rules.node.advice import align_advice
from rackpulse.processors.rules.node.batch import GroupBatch
from rackpulse.processors.rules.node.built_in import BUILT_IN_RULES
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.custom import custom_rule_group
from rackpulse.processors.rules.node.rule import RuleGroup
from rackpulse.processors.rules.node.state import NodeState
from rackpulse.processors.rules.node.xids import take_xid
from rackpulse.processors.rules.responses import Responses
from rackpulse.sinks.tables.arrays import Mask, to_codes, to_numpy, to_python

_GAP_US = 30 * MICRO
"""A silence of two ticks plus this long restarts every hold time."""


class NodeRules:
    def __init__(self, settings: AlertSettings, groups: Sequence[RuleGroup] = BUILT_IN_RULES) -> None:
        """Raises `RackpulseError` for a bad rule, silence or expectation. Later errors go to `failures`."""
        self.failures = Failures()
        self._built_in, self._groups = groups, list[RuleGroup]()
        self._configure(settings)
        self._responses = Responses(settings.silences)

    def _configure(self, settings: AlertSettings) -> None:
        for number, entry in enumerate(settings.expected, 1):
            read_selection(entry.nodes, f"expected entry {number}")
        of_rows = {name: rule for name, rule in settings.custom_rules.items() if not rule.needs_history}
        custom = [custom_rule_group(name, rule) for name, rule in of_rows.items()]
        for group in self._groups:  # A rule that was failing may have been fixed or removed.
            self.failures.clear(group.task)
        self._settings, self._groups = settings, [*self._built_in, *custom]
        self._limits, self._expected = settings.thresholds, settings.expected
        self._forget_after_us = self._limits.forget_after_s * MICRO
        self._names = {*RULES, *of_rows}
        encoded = msgspec.json.encode([self._limits, self._expected, of_rows])
        self._settings_digest = hashlib.sha256(encoded).hexdigest()[:16]

    def adopt(self, settings: AlertSettings, responses: Responses) -> None:
        """Use new settings, silences, acknowledgements and repairs. Then call `respond` for all nodes."""
        self._responses = responses
        if settings != self._settings:
            self._configure(settings)

    def respond(self, states: Mapping[str, NodeState], now_us: int) -> list[Revision]:
        """Apply the responses without waiting for samples, which a node under repair does not send."""
        actions, revisions = self._responses.actions, []
        for node, state in states.items():
            if (repair := actions.repairs.get(node)) and repair.number > state.last_action:
                state.episodes.repair(repair)
                # All rules judge the next sample, and the old part's errors no longer count.
                state.settings_digest, state.layouts, state.tallies = "", {}, {}
                state.last_action = repair.number
            for alert, is_published in state.episodes.take_revisions(state.ts_us, self._responses):
                revisions.append(Revision(replace(alert, updated_at=to_datetime(now_us)), is_published))
        return revisions

    @property
    def families(self) -> set[Family]:
        return {group.family for group in self._groups}

    def check(
        self,
        states: Sequence[dict[str, NodeState]],
        samples: pa.Table,
        readings: Mapping[Family, pa.Table],
        events: Mapping[int, Sequence[Row]],
        *,
        returning_samples: Collection[int] = (),
        with_imported: bool = False,
    ) -> Iterator[tuple[int, Revision]]:
        """Yield each new revision, with the index in `samples` of the sample that caused it.

        `readings` have that index as the column `sample_index`, and `states` and `events` are indexed by it.
        `returning_samples` are those at which a node comes back from another stream, with a stale state.
        """
        times_us, follows = to_numpy(samples["ts"]).tolist(), _follows(states, samples)
        batches = list(self._prepare(readings, follows))
        # A routine sample is the next tick of the same node, and has nothing new for any rule.
        is_routine = follows.copy()
        is_routine[[*events, *returning_samples]] = False
        for batch in batches:
            is_routine &= batch.is_routine
        # Each run is a sample that is not routine, and the routine ones after it.
        firsts = np.flatnonzero(~is_routine)
        first_rows = samples.select(["node", "tick_ms", "origin"]).take(firsts)
        nodes, ticks_ms, origins = (to_python(column) for column in first_rows.columns)
        runs = list(map(range, firsts.tolist(), [*firsts[1:].tolist(), len(states)]))
        before = [states[run.start].get(node) for run, node in zip(runs, nodes, strict=True)]
        batches = [batch for batch in batches if self._preload(batch, runs, before)]
        for run, node, tick_ms, origin in zip(runs, nodes, ticks_ms, origins, strict=True):
            if origin == "imported" and not with_imported:  # Nothing would ever resolve its alerts.
                continue
            for index in run:
                ts_us, state = times_us[index], states[index].get(node)
                if not state or index in returning_samples or ts_us - state.ts_us > self._forget_after_us:
                    state = states[index][node] = _fresh_state(state, ts_us)
                    state.last_action = self._responses.actions.last_number
                context = self._context(node, state, ts_us, tick_ms, origin)
                try:
                    revisions = self._judge_sample(context, batches, index, events.get(index, ()))
                except Exception as error:
                    self.failures.report_once("keep the node rules' alerts up to date", error)
                else:
                    yield from ((index, one) for one in revisions)
                if not state.episodes.open and not state.episodes.ended:  # The rest would change nothing.
                    state.ts_us = times_us[run[-1]]
                    break

    def _prepare(self, readings: Mapping[Family, pa.Table], follows: Mask) -> Iterator[GroupBatch]:
        """A group whose batch fails is left out: given no rows, its rules would find all devices gone."""
        for group in self._groups:
            if self.failures.is_due(group.task):  # A group that keeps failing is paused.
                try:
                    yield GroupBatch(group, readings.get(group.family), follows, self._limits)
                except Exception as error:
                    self.failures.report(group.task, error)

    def _preload(self, batch: GroupBatch, runs: Sequence[range], before: Sequence[NodeState | None]) -> bool:
        try:
            batch.preload(runs, before)
        except Exception as error:
            self.failures.report(batch.group.task, error)
            return False
        if batch.has_rows:
            self.failures.clear(batch.group.task)
        return True

    def _judge_sample(
        self, context: NodeContext, batches: Sequence[GroupBatch], index: int, events: Sequence[Row]
    ) -> list[Revision]:
        episodes = context.state.episodes
        if any(batch.has_rows_at(index) for batch in batches):
            for batch in batches:
                try:
                    self._judge_group(context, batch, index)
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
        return episodes.take_revisions(context.ts_us, self._responses)

    def _judge_group(self, context: NodeContext, batch: GroupBatch, index: int) -> None:
        group, state = batch.group, context.state
        if group.family.is_slow and not batch.has_rows_at(index):
            return
        if context.is_changed or batch.is_triggered(index, state):
            if batch.has_new_layout(index, state):
                state.layouts[group.family.name] = batch.layouts[index]
            rows = batch.rows_at(index, context.name)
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
        if has_new_settings := state.settings_digest != self._settings_digest:
            state.settings_digest = self._settings_digest
            state.episodes.close(lambda rule, _: rule not in self._names, ts_us, "its rule was removed")
        state.ts_us, state.tick_ms, state.origin = ts_us, tick_ms, origin
        is_snapshot = follows_gap and origin == "imported"
        return NodeContext(node, state, ts_us, self._limits, self._expected, is_snapshot, has_new_settings)


def _follows(states: Sequence[object], samples: pa.Table) -> Mask:
    """Whether each sample is the next tick of the one before it, from the same node and partition."""
    ts_us, tick_ms = to_numpy(samples["ts"]), to_numpy(samples["tick_ms"])
    alike = [np.fromiter(map(id, states), int), tick_ms, *map(to_codes, samples.select(["node", "origin"]))]
    follows = np.zeros(len(ts_us), np.bool_)
    follows[1:] = (np.diff(ts_us) == tick_ms[1:] * 1000) & ~np.diff(alike).any(axis=0)
    return follows


def _fresh_state(state: NodeState | None, ts_us: int) -> NodeState:
    """Close the node's old alerts and start over. The cluster rules would close them the same way."""
    if not state:
        return NodeState()
    state.episodes.expire(ts_us)
    state.episodes.close(lambda *_: True, ts_us, "the node was away")
    return NodeState(episodes=state.episodes)
