"""The figures of reliability, from rows like those of the view `incidents`.

A failure counts in the period in which it starts. Its downtime is divided among the periods that it covers.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from statistics import fmean, median
from typing import NamedTuple

from rackpulse.analysis.arithmetic import divide, whole_sum
from rackpulse.analysis.intervals import Interval, open_counts
from rackpulse.model.rows import Row
from rackpulse.model.units import DAY, HOUR

_BURST_WITHIN = timedelta(minutes=5)


class Figures(NamedTuple):
    """A period's figures. One that is undefined, such as the mean repair time without a repair, is None."""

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


def measure(incidents: Sequence[Row], period: Interval, in_service: Iterable[Interval]) -> Figures:
    """`in_service` has an interval for each node of the cluster, whether or not it has ever failed."""
    node_days = sum(one.overlap(period) / DAY for one in in_service)
    new = started_in(incidents, period)
    repairs_h = [(one["ended_at"] - one["started_at"]) / HOUR for one in new if one["ended_at"]]
    outages = [one for one in _outages(incidents, period) if touches(one, period)]
    down_days = sum(one.overlap(period) / DAY for one in outages)
    new_outages = sum(one.since >= period.since for one in outages)
    return Figures(
        *period,
        node_days=node_days,
        failures=len(new),
        failures_per_1000_node_days=divide(1000 * len(new), node_days),
        mtbf_node_days=divide(node_days, len(new)),
        cluster_mtbf_hours=divide(period.length / HOUR, len(new)),
        unrepaired=len(new) - len(repairs_h),
        mean_repair_hours=fmean(repairs_h) if repairs_h else None,
        median_repair_hours=median(repairs_h) if repairs_h else None,
        longest_repair_hours=max(repairs_h, default=None),
        outages=new_outages,
        down_node_days=down_days,
        mttf_node_days=divide(node_days - down_days, new_outages),
        availability_pct=divide(100 * (node_days - down_days), node_days),
        down_gpu_hours=whole_sum((_gpu_hours_in(one, period) for one in incidents), if_empty=0),
        stopped_jobs=sum(len(one["stopped_jobs"]) for one in new),
        stopped_gpu_hours=whole_sum((one["stopped_gpu_hours"] for one in new), if_empty=0),
        most_failures_in_5_min=_largest_burst(sorted(one["started_at"] for one in new)),
        most_nodes_down=max((count for count, _ in open_counts(outages)), default=0),
    )


def started_in(incidents: Iterable[Row], period: Interval) -> list[Row]:
    return [one for one in incidents if period.since <= one["started_at"] < period.until]


def downtime(incident: Row, period: Interval) -> Interval:
    """Return when the node was down. If it still is, that lasts until the period's end."""
    return Interval(incident["started_at"], incident["back_at"] or max(period.until, incident["started_at"]))


def touches(down: Interval, period: Interval) -> bool:
    return down.until >= period.since and down.since < period.until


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


def _gpu_hours_in(incident: Row, period: Interval) -> float | None:
    """Return the GPU-hours that an incident cost in the period, or None if the node's GPUs are unknown."""
    if incident["down_gpus"] is None:
        return None if downtime(incident, period).overlap(period) else 0
    return math.fsum(
        part["gpus"] * (Interval(part["since"], part["until"]).overlap(period) / HOUR)
        for part in incident["down_gpus"]
    )


def _outages(incidents: Iterable[Row], period: Interval) -> Iterator[Interval]:
    """Yield each node's downtimes, joining those that overlap."""
    for _, of_node in ranked(incidents, "node"):
        current, *later = (downtime(one, period) for one in of_node)
        for span in later:
            if span.since >= current.until:
                yield current
                current = span
            else:
                current = Interval(current.since, max(current.until, span.until))
        yield current


def _largest_burst(starts: Sequence[datetime]) -> int:
    return max(
        (bisect_right(starts, start + _BURST_WITHIN) - index for index, start in enumerate(starts)), default=0
    )
