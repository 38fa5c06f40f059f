"""Adds up the increases of successive intervals into counters, which is what processors expect."""

import secrets
from collections.abc import Mapping

MODULUS = 2**62


class RunningTotals:
    def __init__(self) -> None:
        self._epoch = secrets.randbits(48)
        self._totals: dict[str, int] = {}
        self._interrupted: set[str] = set()

    def add(self, increases: Mapping[str, int]) -> dict[str, int]:
        """Return the epoch and these fields' totals. A field starts at 0, without its first interval."""
        totals = {
            field: self._totals[field] + increase if field in self._totals else 0
            for field, increase in increases.items()
        }
        # After a missed interval the epoch changes, or processors would spread the growth over it too.
        if self._interrupted & totals.keys() or any(total >= MODULUS for total in totals.values()):
            self._epoch += 1
            self._interrupted.clear()
        else:
            self._interrupted |= self._totals.keys() - totals.keys()
        self._totals = {field: total % MODULUS for field, total in totals.items()}
        return {"epoch": self._epoch, **self._totals} if totals else {}
