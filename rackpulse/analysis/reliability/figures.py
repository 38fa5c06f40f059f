"""The figures of reliability, from rows like those of the view `incidents`.

A failure counts in the period in which it starts. Its downtime is divided among the periods that it covers.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

from rackpulse.model.rows import Row

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
BURST_WITHIN = timedelta(minutes=5)


class Span(NamedTuple):
    since: datetime
    until: datetime

    def within(self, other: "Span") -> timedelta:
        return max(min(self.until, other.until) - max(self.since, other.since), timedelta())


class Figures(NamedTuple):
    """A figure is None if nothing has happened that it could be measured on."""

    since: datetime
    until: datetime
    node_days: float
    failures: int
    failures_per_1000_node_days: float | None
    mtbf_node_days: float | None
    cluster_mtbf_hours: float | None
    unrepaired: int
    mean_repair_hours: float | None
    median_repair_hours: float | None
    longest_repair_hours: float | None
    outages: int
    """A node's failures that overlap are one outage."""
    down_node_days: float
    mttf_node_days: float | None
    availability_pct: float | None
    down_gpu_hours: float | None
    stopped_jobs: int
    stopped_gpu_hours: float | None
    most_failures_in_5_min: int
    most_nodes_down: int


def measure(incidents: Sequence[Row], period: Span, in_service: Iterable[Span]) -> Figures:
    """`in_service` has each node's time in the cluster, including those that have never failed."""
    node_days = sum(one.within(period) / DAY for one in in_service)
    new = started_in(incidents, period)
    repairs_h = [(one["ended_at"] - one["started_at"]) / HOUR for one in new if one["ended_at"]]
    outages = [
        one for one in _outages(incidents, period) if one.until >= period.since and one.since < period.until
    ]
    down_days = sum(one.within(period) / DAY for one in outages)
    new_outages = sum(one.since >= period.since for one in outages)
    return Figures(
        *period,
        node_days=node_days,
        failures=len(new),
        failures_per_1000_node_days=_ratio(1000 * len(new), node_days),
        mtbf_node_days=_ratio(node_days, len(new)),
        cluster_mtbf_hours=_ratio((period.until - period.since) / HOUR, len(new)),
        unrepaired=len(new) - len(repairs_h),
        mean_repair_hours=fmean(repairs_h) if repairs_h else None,
        median_repair_hours=median(repairs_h) if repairs_h else None,
        longest_repair_hours=max(repairs_h, default=None),
        outages=new_outages,
        down_node_days=down_days,
        mttf_node_days=_ratio(node_days - down_days, new_outages),
        availability_pct=_ratio(100 * (node_days - down_days), node_days),
        down_gpu_hours=_whole_sum([_gpu_hours_in(one, period) for one in incidents]),
        stopped_jobs=sum(len(one["stopped_jobs"]) for one in new),
        stopped_gpu_hours=_whole_sum([one["stopped_gpu_hours"] for one in new]),
        most_failures_in_5_min=_most_within(sorted(one["started_at"] for one in new)),
        most_nodes_down=_most_at_once(outages),
    )


def started_in(incidents: Iterable[Row], period: Span) -> list[Row]:
    return [one for one in incidents if period.since <= one["started_at"] < period.until]


def downtime(incident: Row, period: Span) -> Span:
    """One that still lasts reaches to the period's end."""
    return Span(incident["started_at"], incident["back_at"] or max(period.until, incident["started_at"]))


def ranked(incidents: Iterable[Row], key: str) -> list[tuple[str, list[Row]]]:
    """Group the incidents by a column, the most frequent first, and then the latest."""
    groups = defaultdict(list)
    for incident in sorted(incidents, key=lambda one: one["started_at"]):
        if incident[key] is not None:
            groups[incident[key]].append(incident)
    return sorted(groups.items(), key=lambda group: (len(group[1]), group[1][-1]["started_at"]), reverse=True)


def causes_in_words(incidents: Iterable[Row]) -> str:
    counts = Counter(one["cause"] for one in incidents).most_common()
    return ", ".join(f"{cause} ({count:,})" if count > 1 else cause for cause, count in counts)


def has_changed(before: Figures, now: Figures) -> bool:
    """Whether the rates differ by over two standard deviations, if failures came by chance at one rate."""
    failures, share = before.failures + now.failures, now.node_days / (before.node_days + now.node_days)
    # The half is Yates's correction, without which a few failures would be called a change.
    return abs(now.failures - failures * share) - 0.5 > 2 * math.sqrt(failures * share * (1 - share))


def _gpu_hours_in(incident: Row, period: Span) -> float | None:
    """An incident's loss is spread evenly over its time."""
    hours = downtime(incident, period).within(period) / HOUR
    if not hours or not incident["down_gpu_hours"]:
        return incident["down_gpu_hours"] if hours else 0
    return float(incident["down_gpu_hours"] * min(hours / incident["down_hours"], 1))


def _outages(incidents: Iterable[Row], period: Span) -> Iterator[Span]:
    for _, of_node in ranked(incidents, "node"):
        current, *later = (downtime(one, period) for one in of_node)
        for span in later:
            if span.since >= current.until:
                yield current
                current = span
            else:
                current = Span(current.since, max(current.until, span.until))
        yield current


def _most_within(starts: Sequence[datetime]) -> int:
    return max(
        (bisect_right(starts, start + BURST_WITHIN) - index for index, start in enumerate(starts)), default=0
    )


def _most_at_once(spans: Iterable[Span]) -> int:
    changes = sorted(change for span in spans for change in [(span.since, 1), (span.until, -1)])
    return max(accumulate((step for _, step in changes), initial=0))


def _ratio(amount: float, per: float) -> float | None:
    return amount / per if per else None


def _whole_sum(values: Sequence[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values))
