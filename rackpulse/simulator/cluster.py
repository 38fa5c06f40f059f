"""A seeded cluster, with a few faults to find."""

import random
from collections.abc import Iterator, Mapping, Sequence

from rackpulse.model.readings import MICRO
from rackpulse.simulator import workload
from rackpulse.simulator.node import Kind, SimulatedNode
from rackpulse.simulator.queue import Queue

_KINDS: tuple[Kind, ...] = ("h100", "h100", "mig", "cpu")
_MEMORY_FAILS_AFTER_US = 150 * 60 * MICRO


def build_cluster(node_count: int, seed: int, boot_us: int) -> list[SimulatedNode]:
    """The first node has a bad cable, a hot card and one whose memory fails. The seed says which."""
    kinds = {f"sim{number + 1:03}": _KINDS[number % len(_KINDS)] for number in range(node_count)}
    queues = [Queue(number, *lane, seed, boot_us) for number, lane in enumerate(_lanes(kinds))]
    nodes = [
        SimulatedNode(name, kind, seed, boot_us, [queue for queue in queues if name in queue.nodes])
        for name, kind in kinds.items()
    ]
    chance = random.Random(seed)
    hot, failing = chance.sample(nodes[0].cards, 2)
    hot.runs_hot, failing.memory_fails_at_us = True, boot_us + _MEMORY_FAILS_AFTER_US
    chance.choice(nodes[0].ports[:-1]).has_bad_cable = True
    return nodes


def _lanes(kinds: Mapping[str, Kind]) -> Iterator[tuple[str, list[str], Sequence[workload.Habit]]]:
    """Each queue's partition, nodes and habits. The first node always trains, so that its faults show."""
    whole, mig, cpu = ([name for name in kinds if kinds[name] == kind] for kind in ("h100", "mig", "cpu"))
    yield "gpu", whole[:1], [workload.TRAINING]
    yield from (("gpu", whole[n : n + 2], workload.ON_WHOLE_CARDS) for n in range(1, len(whole), 2))
    yield from (("mig", [name], workload.ON_MIG_CARDS) for name in mig)
    yield from (("cpu", cpu[n : n + 2], workload.ON_MANY_CORES) for n in range(0, len(cpu), 2))
    yield from (("cpu", [name], workload.ON_FEWER_CORES) for name in cpu)
