"""The demo's cluster: wasteful jobs, some faults in its history, and more that unfold while one watches."""

import random
from collections.abc import Iterator, Mapping
from itertools import cycle

from rackpulse.model import Sample
from rackpulse.model.units import MICRO, MINUTE_US
from rackpulse.simulator import workload
from rackpulse.simulator.faults import gpus
from rackpulse.simulator.faults.catalogue import inject
from rackpulse.simulator.faults.site import FaultLabel, any_site
from rackpulse.simulator.fleet import Fleet, node_name
from rackpulse.simulator.node import Kind
from rackpulse.simulator.queue import Queue, QueueSpec
from rackpulse.simulator.timeline import TimeSpan

HISTORY_S = 3 * 3600
WORN_ERRORS_PER_S = 1 / 15
_KINDS: tuple[Kind, ...] = ("h100", "h100", "mig", "cpu")
_AMD_PLACES, _RACK_NODES = (10, 14), 16
"""In each rack, these nodes have AMD's GPUs in place of MIG."""
_AMD_FAULT_S = -600
# When each fault starts, in seconds from the end of the history.
_PAST_S = {"port_flapping": -8400, "oom_kill": -6600, "straggler_heat": -3900, "hang_dead_rank": -2400}
_LIVE_S = {"hang_idle_rank": 10, "straggler_power_limit": 5, "port_degraded": 45, "xid_48_memory": 90}
_RECURRING = (
    "hang_all_alike",
    "hang_dead_rank",
    "straggler_heat",
    "straggler_clock",
    "port_flapping",
    "symbol_errors",
    "power_brake",
    "oom_kill",
)
"""These faults end by themselves, so a long demo does not run out of healthy nodes."""
_RECURRENCE_US = 20 * MINUTE_US
_BEFORE_US, _AFTER_US = 5 * MINUTE_US, 12 * MINUTE_US
"""How long a job runs around the start of its fault."""


class DemoCluster:
    def __init__(self, node_count: int, seed: int, boot_us: int, live_us: int) -> None:
        """The history ends at `live_us`. The seed decides where faults occur."""
        kinds = {node_name(number): _kind(number) for number in range(node_count)}
        self.fleet, self._rng = Fleet(kinds, _specs(kinds), seed, boot_us), random.Random(seed)
        self._boot_us, self._next_fault_us = boot_us, live_us + _RECURRENCE_US
        self.nodes = list(self.fleet.nodes.values())
        self.labels: list[FaultLabel] = []
        first, *others = (queue for queue in self.fleet.queues if queue.spec.partition == "gpu")
        self._victims = others or [first]
        self._wear_out(first, live_us)
        # A small cluster needs its hours to show the wasteful jobs, and gets only as many faults as fit.
        pairs = [queue for queue in others if len(queue.spec.nodes) > 1]
        for (kind, after_s), queue in [
            *zip(_PAST_S.items(), cycle(pairs[1:])),
            *zip(_LIVE_S.items(), self._victims, strict=False),
        ]:
            if (start_us := live_us + after_s * MICRO) >= boot_us:
                self._inject(kind, queue, start_us)
        self._hang_amd_gpu(seed, live_us + _AMD_FAULT_S * MICRO)

    def samples(self, ts_us: int, tick_ms: int) -> list[Sample]:
        """One sample of every node. This also plans the next recurring fault."""
        while self._next_fault_us < ts_us + _RECURRENCE_US // 2:
            kind, queue = self._rng.choice(_RECURRING), self._rng.choice(self._victims)
            if not queue.is_held:
                self._inject(kind, queue, self._next_fault_us)
            self._next_fault_us += _RECURRENCE_US
        return [node.sample(ts_us, tick_ms) for node in self.nodes]

    def _inject(self, kind: str, queue: Queue, start_us: int) -> None:
        start_us = max(start_us, self._boot_us + 2 * MINUTE_US)  # Past the job's start-up.
        queue.book(
            workload.TRAINING, TimeSpan(max(start_us - _BEFORE_US, self._boot_us), start_us + _AFTER_US)
        )
        self.labels.append(inject(kind, self._rng, self.fleet, queue, start_us))

    def _hang_amd_gpu(self, seed: int, start_us: int) -> None:
        """This fault has its own random generator, so that it changes no other fault."""
        queue = next((one for one in self.fleet.queues if one.spec.partition == "amd"), None)
        if queue and start_us - _BEFORE_US >= self._boot_us:
            queue.book(workload.TRAINING, TimeSpan(start_us - _BEFORE_US, start_us + _AFTER_US))
            site = any_site(random.Random(seed), self.fleet, queue, TimeSpan(start_us, start_us + MINUTE_US))
            self.labels.append(gpus.amd_hang_and_reset(site)._replace(kind="amd_hang_and_reset"))

    def _wear_out(self, queue: Queue, live_us: int) -> None:
        """The first node has a bad cable and a hot GPU throughout, and a GPU whose memory fails."""
        always = any_site(self._rng, self.fleet, queue, TimeSpan(self._boot_us))
        always.port.counters.grow(always.span, symbol_errors=WORN_ERRORS_PER_S)
        self.worn_device = always.port.facts.device
        gpus.overheat(always, speed=0.85)
        if (failure_us := live_us - 30 * MINUTE_US) > self._boot_us:
            failure = TimeSpan(failure_us, failure_us + MINUTE_US)
            gpus.memory_xids(any_site(self._rng, self.fleet, queue, failure))


def _kind(number: int) -> Kind:
    return "mi300x" if number % _RACK_NODES in _AMD_PLACES else _KINDS[number % len(_KINDS)]


def _specs(kinds: Mapping[str, Kind]) -> Iterator[QueueSpec]:
    """The first node always trains, so that its faults show."""
    whole, cpu = ([name for name in kinds if kinds[name] == kind] for kind in ("h100", "cpu"))
    yield QueueSpec("gpu", whole[:1], [workload.TRAINING], range(8))
    for n in range(1, len(whole), 2):
        yield QueueSpec("gpu", whole[n : n + 2], workload.ON_WHOLE_GPUS, range(8))
    for name, kind in kinds.items():
        if kind == "mig":
            yield QueueSpec("mig", [name], workload.ON_MIG_GPUS, range(4))
        elif kind == "mi300x":
            yield QueueSpec("amd", [name], [workload.TRAINING], range(8))
    yield from (QueueSpec("cpu", cpu[n : n + 2], workload.ON_MANY_CORES) for n in range(0, len(cpu), 2))
    yield from (QueueSpec("cpu", [name], workload.ON_FEWER_CORES) for name in cpu)
