"""Totals over rows of efficiency figures."""

from collections.abc import Sequence

from rackpulse.model.rows import Row


def known_sum(rows: Sequence[Row], name: str) -> float | None:
    """The sum of the values that are known. None if there are none."""
    known = [row[name] for row in rows if row[name] is not None]
    return sum(known) if known else None


def overall_efficiency_pct(rows: Sequence[Row], unit: str, label: str) -> float | None:
    """The rows' `<label>_efficiency_pct`, each weighted by its `measured_<unit>_hours`."""
    pairs = [(row[f"{label}_efficiency_pct"] or 0, row[f"measured_{unit}_hours"] or 0) for row in rows]
    measured_hours = sum(hours for _, hours in pairs)
    return sum(pct * (hours / measured_hours) for pct, hours in pairs) if measured_hours else None
