"""The simulated clusters that the rules are tried on. A kind and a seed decide all of one."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from rackpulse.model import Sample
from rackpulse.model.units import MICRO, MINUTE_US
from rackpulse.simulator import look_alikes, workload
from rackpulse.simulator.faults.catalogue import FAULTS, inject
from rackpulse.simulator.faults.site import FaultLabel
from rackpulse.simulator.fleet import Fleet, node_name
from rackpulse.simulator.node import GPUS, Kind
from rackpulse.simulator.queue import QueueSpec
from rackpulse.simulator.timeline import TimeSpan, lasting

HEALTHY = "healthy"
START_US = 1_800_000_000 * MICRO
_JOB_SIZES = (1, 2, 2, 2, 3, 4)
_BYSTANDERS = 2
"""Without them, a silent node could not be told from a silent pipeline."""
_LIGHT_SHARE = 0.25
"""The share of jobs with light work, among those that hang on any kind of GPU."""
_RECOVERY_US = 3 * MINUTE_US
# The healthy cluster: the kind and number of nodes of each job; then nodes that two jobs share, nodes that
# serve models, and nodes without GPUs.
_HEALTHY_JOBS: list[tuple[Kind, int]] = [
    *(("h100", size) for size in (16, 8, 4, 4, 2, 2, 1, 1)),
    *((kind, size) for kind in ("l40s", "a4000", "t4") for size in (1, 2)),
    *(("gb10", size) for size in (2, 3)),
]
_SHARED_NODES, _MIG_NODES, _CPU_NODES = 4, 4, 4
HEALTHY_NODES = sum(size for _, size in _HEALTHY_JOBS) + _SHARED_NODES + _MIG_NODES + _CPU_NODES


class Scenario(NamedTuple):
    fleet: Fleet
    span: TimeSpan
    label: FaultLabel | None

    def ticks(self, tick_s: int) -> Iterator[tuple[int, list[Sample]]]:
        """Only once: the nodes move on."""
        return self.fleet.deliveries(self.span, tick_s * 1000)


def faulty(kind: str, seed: int) -> Scenario:
    """One training job, watched from a few minutes before its fault until a few minutes after."""
    rng, fault = random.Random(f"{seed}/{kind}"), FAULTS[kind]
    node_kind = rng.choice(fault.node_kinds)
    least_nodes = max(fault.least_nodes, 2 if len(GPUS[node_kind]) == 1 else 1)  # A job needs two ranks.
    job_size = min(max(rng.choice(_JOB_SIZES), least_nodes), fault.most_nodes)
    names = [node_name(number) for number in range(job_size + _BYSTANDERS)]
    rng.shuffle(names)
    workers, bystanders = sorted(names[:job_size]), sorted(names[job_size:])
    gpus = range(len(GPUS[node_kind]))
    if node_kind == "h100":
        gpus = rng.choice([gpus] * 4 + [range(4), range(4, 8)])
    profile = workload.any_training(rng, len(gpus), minutes=(240, 300))
    if len(fault.node_kinds) > 1 and rng.random() < _LIGHT_SHARE:
        profile = workload.light_training(rng, profile)
    kinds: dict[str, Kind] = {name: node_kind if name in workers else "cpu" for name in sorted(names)}
    specs = [
        QueueSpec("gpu", workers, [profile], gpus),
        QueueSpec("cpu", bystanders, workload.ON_MANY_CORES),
    ]

    # Mostly the job is older than the watch, so that its checkpoints come at any time.
    age_us = rng.choice([0, 1, 1]) * rng.randint(5 * 60, 60 * 60) * MICRO
    fleet = _aged_fleet(rng, kinds, specs, seed, START_US - age_us)
    start_up_s = profile.schedule.start_up_s if profile.schedule and not age_us else 0
    before = lasting(START_US, start_up_s + rng.uniform(180, 480))
    label = inject(kind, rng, fleet, fleet.queues[0], before.end_us)
    return Scenario(fleet, TimeSpan(START_US, label.span.end_us + _RECOVERY_US), label)


def healthy(seed: int, hours: float) -> Scenario:
    """Jobs of many sizes come and go, and the nodes of each meet a look-alike about every 45 minutes."""
    rng, span = random.Random(f"{seed}/{HEALTHY}"), lasting(START_US, 3600 * hours)
    kinds: dict[str, Kind] = {}

    def add_nodes(count: int, kind: Kind) -> list[str]:
        names = [node_name(len(kinds) + number) for number in range(count)]
        kinds.update(dict.fromkeys(names, kind))
        return names

    def training(nodes: list[str], gpus: range) -> QueueSpec:
        profiles = [workload.any_training(rng, len(gpus), minutes=(40, 150)) for _ in range(8)]
        profiles[::4] = [workload.light_training(rng, profile) for profile in profiles[::4]]
        return QueueSpec("gpu", nodes, profiles, gpus)

    specs = [training(add_nodes(size, kind), range(len(GPUS[kind]))) for kind, size in _HEALTHY_JOBS]
    shared = add_nodes(_SHARED_NODES, "h100")
    specs.append(training(shared, range(4)))
    troubled_count = len(specs)
    specs += [training([name], range(4, 8)) for name in shared]
    specs += [
        QueueSpec("mig", [name], workload.ON_MIG_GPUS, range(4)) for name in add_nodes(_MIG_NODES, "mig")
    ]
    specs.append(QueueSpec("cpu", add_nodes(_CPU_NODES, "cpu"), workload.ON_MANY_CORES))

    fleet = _aged_fleet(rng, kinds, specs, seed, START_US)
    for queue in fleet.queues[:troubled_count]:
        at_us = START_US + rng.randint(5 * 60, 45 * 60) * MICRO
        while at_us < span.end_us:
            rng.choice(look_alikes.LOOK_ALIKES)(rng, fleet, queue, at_us)
            at_us += rng.randint(20 * 60, 70 * 60) * MICRO
    return Scenario(fleet, span, None)


def _aged_fleet(
    rng: random.Random, kinds: dict[str, Kind], specs: list[QueueSpec], seed: int, boot_us: int
) -> Fleet:
    fleet = Fleet(kinds, specs, seed, boot_us)
    for node in fleet.nodes.values():
        look_alikes.age(rng, node)
    return fleet
