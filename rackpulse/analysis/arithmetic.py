"""Sums, ratios and rounding. None stands for a value that was not measured."""

import math
from collections.abc import Iterable, Sequence

from rackpulse.model.rows import Row

WASTE_COLUMNS = ("unused_core_hours", "unused_gpu_hours", "unused_kwh", "hung_core_hours", "hung_gpu_hours")
"""These add up over any allocations and runs."""


def known_sum(rows: Sequence[Row], column: str) -> float | None:
    """Return the sum of the column's known values, or None if it has none."""
    known = [row[column] for row in rows if row[column] is not None]
    return sum(known) if known else None


def whole_sum(values: Iterable[float | None], if_empty: float | None = None) -> float | None:
    """Return the sum, or None unless all values are known."""
    if not (listed := list(values)):
        return if_empty
    return None if None in listed else sum(filter(None, listed))


def greatest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def spread(values: Iterable[float | None]) -> float | None:
    """Return how far the lowest value is below the highest, as a share of the highest."""
    known = [value for value in values if value is not None]
    return None if not known else 1 - min(known) / max(known) if max(known) else 0


def divide(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None


def percent_of(part: float | None, whole: float | None) -> float | None:
    return divide(part and 100 * part, whole)


def round_up(value: float, step: int) -> int:
    """Round up to a multiple of `step`, and to at least one step."""
    return max(math.ceil(value / step), 1) * step


def overall_efficiency_pct(rows: Sequence[Row], unit: str, label: str) -> float | None:
    """Return the mean of the rows' `<label>_efficiency_pct`, weighted by their `measured_<unit>_hours`."""
    pairs = [(row[f"{label}_efficiency_pct"] or 0, row[f"measured_{unit}_hours"] or 0) for row in rows]
    measured_hours = sum(hours for _, hours in pairs)
    return sum(pct * (hours / measured_hours) for pct, hours in pairs) if measured_hours else None
