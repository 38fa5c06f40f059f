"""Which card Slurm means by an index.

With `AutoDetect=nvml` it counts as NVML does, by PCI address. Otherwise it follows gres.conf, which lists
`/dev/nvidiaN` in order. The node cannot tell which, except by where jobs' processes turn up.
"""

import math
import time
from collections.abc import Iterable, Sequence

from rackpulse.model import GpuInventory
from rackpulse.producers.gpu.nvidia.driver import Driver

Order = tuple[str | None, ...]
"""Cards' UUIDs by index. None stands for a card that the agent does not read."""

_DOUBT_S = 24 * 3600


def possible_orders(cards: Sequence[GpuInventory], driver: Driver | None, last_index: int) -> set[Order]:
    """There is none if Slurm has granted an index past the last card."""
    if not driver or None in driver.minors.values() or 0 < len(driver.minors) <= last_index:
        return set()
    if not driver.minors:
        by_index = {int(card.device): card.uuid for card in cards}
        return {tuple(map(by_index.get, range(max(by_index, default=-1) + 1)))}
    by_pci = {card.pci: card.uuid for card in cards}
    by_minor = sorted(driver.minors, key=lambda pci: driver.minors[pci] or 0)
    return {tuple(map(by_pci.get, addresses)) for addresses in (sorted(driver.minors), by_minor)}


def cards_at(order: Order, indexes: Iterable[int]) -> frozenset[str]:
    return frozenset(uuid for index in indexes if index < len(order) and (uuid := order[index]))


class Numbering:
    def __init__(self) -> None:
        self._doubted_until_s: dict[Order, float] = {}

    def check(self, orders: set[Order], indexes: frozenset[int], used: set[str]) -> bool:
        """Doubt each order by which a job would run on cards that are not its own. Say whether any fits."""
        unfit = [order for order in orders if not used <= cards_at(order, indexes)]
        self._doubted_until_s |= dict.fromkeys(unfit, time.monotonic() + _DOUBT_S)
        return len(unfit) < len(orders)

    def cards(self, orders: set[Order], indexes: frozenset[int]) -> frozenset[str] | None:
        """None unless the orders that are beyond doubt agree."""
        now_s = time.monotonic()
        trusted = (order for order in orders if self._doubted_until_s.get(order, -math.inf) < now_s)
        answers = {cards_at(order, indexes) for order in trusted}
        return answers.pop() if len(answers) == 1 else None
