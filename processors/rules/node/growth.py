"""Judges error counters by how much they grew within a window of time."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings.base import Severity
from rackpulse.model.rows import Row
from rackpulse.model.rules import most_severe
from rackpulse.presentation.formatting import duration_s
from rackpulse.processors.rules.episodes import Finding
from rackpulse.processors.rules.node.context import NodeContext


class Limit(NamedTuple):
    """More than `max_growth` within `window_s` has the severity `above`. Less growth has `below`."""

    above: Severity
    max_growth: float = 0
    window_s: float = 60
    below: Severity | None = None


def growth_columns(counters: Iterable[str]) -> list[str]:
    return [f"{name}_{figure}" for name in counters for figure in ("growth", "total")]


def judge_growth(
    context: NodeContext,
    rule: str,
    subject: str,
    row: Row,
    limits: Mapping[str, Limit],
    describe: Callable[..., Finding],
) -> dict[str, Finding | None]:
    """`describe` makes the finding from its severity, the growth in words, and the keyword `evidence`."""
    increases = dict(context.earlier(rule, subject).get("increases", {}))
    severities: list[Severity] = []
    for name, limit in limits.items():
        if growth := row[f"{name}_growth"]:
            recent = context.tally(f"{subject} {name}", growth, limit.window_s, row["interval_us"])
            severity = limit.above if recent > limit.max_growth else limit.below
            if severity or name in increases:
                amount = increases[name] + growth if name in increases else max(growth, round(recent))
                increases[name] = min(amount, INT64_MAX)
            severities += [severity] if severity else []
    if not severities:
        # An unreadable counter may still be growing, so it does not count as healthy.
        return {subject: None} if all(row[f"{name}_total"] is not None for name in increases) else {}
    saturated = (row.get("saturated") or "").split(",")
    words = ", ".join(
        f"{name} grew by {'at least ' if name in saturated else ''}{amount:,}"
        for name, amount in increases.items()
    )
    evidence = {
        "increases": increases,
        "totals": {name: row[f"{name}_total"] for name in increases},
        "limits": {
            name: f"{limits[name].max_growth:g} in {duration_s(limits[name].window_s)}"
            for name in increases
            if limits[name].max_growth
        },
    }
    finding = describe(most_severe(*severities), words, evidence=evidence)
    finding.gist, finding.clear_s = ",".join(increases), context.limits.quiet_after_s
    return {subject: finding}
