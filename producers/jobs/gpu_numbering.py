"""Works out which card a scheduler means by an index.

A site may number its cards by PCI address or by their files under /dev; Slurm does either, depending on
gres.conf. The node cannot tell which, except by seeing on which cards the jobs' processes run.
"""

import math
import time
from collections.abc import Iterable, Sequence

from rackpulse.model import GpuInventory
from rackpulse.producers.gpu.backend import DriverCards

CardOrder = tuple[str | None, ...]  # Cards' UUIDs by index. None is a card that the agent does not read.

_RULED_OUT_S = 24 * 3600


def possible_orders(
    cards: Sequence[GpuInventory], driver: DriverCards | None, last_index: int
) -> set[CardOrder]:
    """Return the orders that the scheduler may use. None fits if it has given an index past the last card."""
    if not driver or None in driver.minors.values() or 0 < len(driver.minors) <= last_index:
        return set()
    if not driver.minors:
        by_index = {int(card.device): card.uuid for card in cards}
        return {tuple(map(by_index.get, range(max(by_index, default=-1) + 1)))}
    by_pci = {card.pci: card.uuid for card in cards}
    by_minor = sorted(driver.minors, key=lambda pci: driver.minors[pci] or 0)
    return {tuple(map(by_pci.get, addresses)) for addresses in (sorted(driver.minors), by_minor)}


def _cards_at(order: CardOrder, indexes: Iterable[int]) -> frozenset[str]:
    return frozenset(uuid for index in indexes if index < len(order) and (uuid := order[index]))


class GpuNumbering:
    def __init__(self) -> None:
        self._ruled_out_until_s: dict[CardOrder, float] = {}

    def check(self, orders: set[CardOrder], indexes: frozenset[int], used: set[str]) -> bool:
        """Rule out, for a day, each order in which the job would use others' cards. Say if any order fits."""
        unfit = [order for order in orders if not used <= _cards_at(order, indexes)]
        self._ruled_out_until_s |= dict.fromkeys(unfit, time.monotonic() + _RULED_OUT_S)
        return len(unfit) < len(orders)

    def cards(self, orders: set[CardOrder], indexes: frozenset[int]) -> frozenset[str] | None:
        """Return the cards at these indexes, or None unless the orders that are not ruled out agree."""
        now_s = time.monotonic()
        trusted = (order for order in orders if self._ruled_out_until_s.get(order, -math.inf) < now_s)
        answers = {_cards_at(order, indexes) for order in trusted}
        return answers.pop() if len(answers) == 1 else None
