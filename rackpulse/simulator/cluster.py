"""A seeded cluster, with a few faults to find."""

import random

from rackpulse.model.readings import MICRO
from rackpulse.simulator.node import Kind, SimulatedNode

_KINDS: tuple[Kind, ...] = ("h100", "h100", "mig", "cpu")
_MEMORY_FAILS_AFTER_US = 150 * 60 * MICRO


def build_cluster(node_count: int, seed: int, boot_us: int) -> list[SimulatedNode]:
    """The first node has a bad cable, a hot card and one whose memory fails. The seed says which."""
    nodes = [
        SimulatedNode(
            f"sim{number + 1:03}", _KINDS[number % len(_KINDS)], seed, boot_us, is_always_busy=not number
        )
        for number in range(node_count)
    ]
    chance = random.Random(seed)
    hot, failing = chance.sample(nodes[0].cards, 2)
    hot.runs_hot, failing.memory_fails_at_us = True, boot_us + _MEMORY_FAILS_AFTER_US
    chance.choice(nodes[0].ports[:-1]).has_bad_cable = True
    return nodes
