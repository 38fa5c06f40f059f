"""The simulated clusters that the rules are tried on. A kind and a seed decide all of one."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from rackpulse.model import Sample
from rackpulse.model.readings import MICRO
from rackpulse.simulator import look_alikes, workload
from rackpulse.simulator.faults.catalogue import FAULTS, inject
from rackpulse.simulator.faults.site import Label
from rackpulse.simulator.fleet import Fleet, node_name
from rackpulse.simulator.node import CARDS, Kind
from rackpulse.simulator.queue import Lane
from rackpulse.simulator.timeline import MINUTE_US, Span, lasting

HEALTHY = "healthy"
START_US = 1_800_000_000 * MICRO
_JOB_SIZES = (1, 2, 2, 2, 3, 4)
_BYSTANDERS = 2
"""Without them, a silent node could not be told from a silent pipeline."""
_LIGHT_SHARE = 0.25
"""The share of jobs with light work, among those that hang on any kind of card."""
_RECOVERY_US = 3 * MINUTE_US
# The healthy cluster: the kind and number of nodes of each job; then nodes that two jobs share, nodes that
# serve models, and nodes without cards.
_HEALTHY_JOBS: list[tuple[Kind, int]] = [
    *(("h100", size) for size in (16, 8, 4, 4, 2, 2, 1, 1)),
    *((kind, size) for kind in ("l40s", "a4000", "t4") for size in (1, 2)),
    *(("gb10", size) for size in (2, 3)),
]
_SHARED_NODES, _MIG_NODES, _CPU_NODES = 4, 4, 4
HEALTHY_NODES = sum(size for _, size in _HEALTHY_JOBS) + _SHARED_NODES + _MIG_NODES + _CPU_NODES


class Scenario(NamedTuple):
    fleet: Fleet
    span: Span
    label: Label | None

    def ticks(self, tick_s: int) -> Iterator[tuple[int, list[Sample]]]:
        """Only once: the nodes move on."""
        return self.fleet.deliveries(self.span, tick_s * 1000)


def faulty(kind: str, seed: int) -> Scenario:
    """One training job, watched from a few minutes before its fault until a few minutes after."""
    chance, fault = random.Random(f"{seed}/{kind}"), FAULTS[kind]
    node_kind = chance.choice(fault.node_kinds)
    least_nodes = max(fault.least_nodes, 2 if len(CARDS[node_kind]) == 1 else 1)  # A job needs two ranks.
    job_size = min(max(chance.choice(_JOB_SIZES), least_nodes), fault.most_nodes)
    names = [node_name(number) for number in range(job_size + _BYSTANDERS)]
    chance.shuffle(names)
    workers, bystanders = sorted(names[:job_size]), sorted(names[job_size:])
    cards = range(len(CARDS[node_kind]))
    if node_kind == "h100":
        cards = chance.choice([cards] * 4 + [range(4), range(4, 8)])
    habit = workload.any_training(chance, len(cards), minutes=(240, 300))
    if len(fault.node_kinds) > 1 and chance.random() < _LIGHT_SHARE:
        habit = workload.light_training(chance, habit)
    kinds: dict[str, Kind] = {name: node_kind if name in workers else "cpu" for name in sorted(names)}
    lanes = [Lane("gpu", workers, [habit], cards), Lane("cpu", bystanders, workload.ON_MANY_CORES)]

    # Mostly the job is older than the watch, so that its checkpoints come at any time.
    age_us = chance.choice([0, 1, 1]) * chance.randint(5 * 60, 60 * 60) * MICRO
    fleet = _aged_fleet(chance, kinds, lanes, seed, START_US - age_us)
    start_up_s = habit.rhythm.start_up_s if habit.rhythm and not age_us else 0
    before = lasting(START_US, start_up_s + chance.uniform(180, 480))
    label = inject(kind, chance, fleet, fleet.queues[0], before.end_us)
    return Scenario(fleet, Span(START_US, label.span.end_us + _RECOVERY_US), label)


def healthy(seed: int, hours: float) -> Scenario:
    """Jobs of many sizes come and go, and the nodes of each meet a look-alike about every 45 minutes."""
    chance, span = random.Random(f"{seed}/{HEALTHY}"), lasting(START_US, 3600 * hours)
    kinds: dict[str, Kind] = {}

    def add_nodes(count: int, kind: Kind) -> list[str]:
        names = [node_name(len(kinds) + number) for number in range(count)]
        kinds.update(dict.fromkeys(names, kind))
        return names

    def training(nodes: list[str], cards: range) -> Lane:
        habits = [workload.any_training(chance, len(cards), minutes=(40, 150)) for _ in range(8)]
        habits[::4] = [workload.light_training(chance, habit) for habit in habits[::4]]
        return Lane("gpu", nodes, habits, cards)

    lanes = [training(add_nodes(size, kind), range(len(CARDS[kind]))) for kind, size in _HEALTHY_JOBS]
    shared = add_nodes(_SHARED_NODES, "h100")
    lanes.append(training(shared, range(4)))
    troubled_count = len(lanes)
    lanes += [training([name], range(4, 8)) for name in shared]
    lanes += [Lane("mig", [name], workload.ON_MIG_CARDS, range(4)) for name in add_nodes(_MIG_NODES, "mig")]
    lanes.append(Lane("cpu", add_nodes(_CPU_NODES, "cpu"), workload.ON_MANY_CORES))

    fleet = _aged_fleet(chance, kinds, lanes, seed, START_US)
    for queue in fleet.queues[:troubled_count]:
        at_us = START_US + chance.randint(5 * 60, 45 * 60) * MICRO
        while at_us < span.end_us:
            chance.choice(look_alikes.LOOK_ALIKES)(chance, fleet, queue, at_us)
            at_us += chance.randint(20 * 60, 70 * 60) * MICRO
    return Scenario(fleet, span, None)


def _aged_fleet(
    chance: random.Random, kinds: dict[str, Kind], lanes: list[Lane], seed: int, boot_us: int
) -> Fleet:
    fleet = Fleet(kinds, lanes, seed, boot_us)
    for node in fleet.nodes.values():
        look_alikes.age(chance, node)
    return fleet
