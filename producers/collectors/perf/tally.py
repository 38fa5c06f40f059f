"""Ever-growing counts, made of the increases of one interval after another."""

import secrets
from collections.abc import Mapping

MODULUS = 2**62


class Tally:
    def __init__(self) -> None:
        self._epoch = secrets.randbits(48)
        self._totals: dict[str, int] = {}
        self._interrupted: set[str] = set()

    def add(self, increases: Mapping[str, int]) -> dict[str, int]:
        """The epoch and the totals of these fields. A field's first interval is left out: it starts at 0."""
        totals = {
            field: self._totals[field] + increase if field in self._totals else 0
            for field, increase in increases.items()
        }
        # Processors compare a count with the last one given, as if the intervals without one were in it.
        if self._interrupted & totals.keys() or any(total >= MODULUS for total in totals.values()):
            self._epoch += 1
            self._interrupted.clear()
        else:
            self._interrupted |= self._totals.keys() - totals.keys()
        self._totals = {field: total % MODULUS for field, total in totals.items()}
        return {"epoch": self._epoch, **self._totals} if totals else {}
