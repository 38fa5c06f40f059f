"""The demo's scheduler, and its nodes' checks. Drains and repairs take effect on the simulated nodes."""

import threading
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from rackpulse.config.alerts import AlertSettings
from rackpulse.model import NodeStateRecord, PendingJob, Sample
from rackpulse.model.actions import Actions
from rackpulse.model.jobs.node_states import DRAINED, DRAINING, REPEAT_S
from rackpulse.model.readings.base import Origin
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.model.units import MICRO
from rackpulse.operations.checks import CheckResult
from rackpulse.operations.health import JUDGED_SOURCES, Snapshot, judge
from rackpulse.producers.runtime.health import Health
from rackpulse.simulator.fleet import Fleet

RESET_S = 15
"""After a repair, a node's GPUs cannot be read for this long."""


class SimulatedController:
    """Implements `NodeControl` and `NodeChecks`, which any thread may call. The feed calls the rest."""

    origin: Origin = "simulated"
    need_idle_node = False

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._lock = fleet, threading.Lock()
        self._drains: dict[str, tuple[str, int]] = {}
        """By node, the reason and its time."""
        self._latest: dict[str, Sample] = {}
        self._sent: dict[str, NodeStateRecord] = {}
        self._listed_us = 0
        self._last_action: int | None = None

    def read_states(self) -> dict[str, NodeStateRecord]:
        with self._lock:
            return {node: self._state_of(node) for node in self._fleet.nodes}

    def drain(self, node: str, reason: str) -> None:
        with self._lock:
            self._drains[node] = reason, wall_clock_us()

    def undrain(self, node: str) -> None:
        with self._lock:
            self._drains.pop(node, None)

    def run(self, node: str, repaired_s_ago: float | None) -> Iterator[CheckResult]:
        """Apply the rules of `rackpulse health` to the node's latest simulated sample."""
        if repaired_s_ago is not None and repaired_s_ago < RESET_S:
            yield CheckResult("health", False, "cannot tell: the GPUs are being reset")
            return
        sample = self._latest[node]
        snapshot = Snapshot(
            [sample], dict.fromkeys(JUDGED_SOURCES, Health(has_values=True)), bool(sample.gpu)
        )
        fitness = judge(snapshot, node, AlertSettings(), None)
        yield CheckResult("health", fitness.verdict == "fit", str(fitness))

    def prepare_tick(self, at_us: int, actions: Actions) -> None:
        """Carry out the repairs since the last tick, and hold the drained nodes' queues."""
        if self._last_action is not None:
            for node in actions.repairs.keys() & self._fleet.nodes.keys():
                if actions.repairs[node].number > self._last_action:
                    self._fleet.nodes[node].repair()
        self._last_action = actions.last_number
        for queue in self._fleet.queues:
            queue.hold(at_us, any(node in self._drains for node in queue.spec.nodes))

    def report(self, samples: list[Sample]) -> None:
        """Note the tick's samples, and add node states and pending jobs to the first, as a poller does."""
        for sample in samples:
            earlier = self._latest.get(sample.node, sample)
            self._latest[sample.node] = replace(sample, filesystem=sample.filesystem or earlier.filesystem)
        first, states = samples[0], self.read_states()
        if first.ts_us - self._listed_us >= REPEAT_S * MICRO:
            self._sent = {}
        first.node_states = [
            replace(state, may_have_returned=True)
            for node, state in states.items()
            if state != self._sent.get(node)
        ]
        if first.node_states:
            self._listed_us = self._listed_us if self._sent else first.ts_us
            first.pending_jobs = [PendingJob(self._listed_us), *self._pending(states)]
        self._sent = states

    def _state_of(self, node: str) -> NodeStateRecord:
        has_jobs = node in self._latest and bool(self._latest[node].job_usage)
        usual = "allocated" if has_jobs else "idle"
        if node not in self._drains:
            return NodeStateRecord(node, usual, usual)
        reason, since_us = self._drains[node]
        return NodeStateRecord(
            node, DRAINING if has_jobs else DRAINED, f"{usual}+drain", reason, "slurm", since_us
        )

    def _pending(self, states: Mapping[str, NodeStateRecord]) -> Iterator[PendingJob]:
        for queue in self._fleet.queues:
            if queue.spec.partition == "gpu":
                is_held = any(states[node].reason for node in queue.spec.nodes)
                yield queue.waiting_job(self._listed_us, "ReqNodeNotAvail" if is_held else "Resources")
