"""When a job was on a node, even if the node's clock was wrong for some or all of that time."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median_high, median_low
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.alerts.search import select_alerts
from rackpulse.analysis.clocks import read_clocks, reported_skew
from rackpulse.model import Alert
from rackpulse.model.liveness import STALE_AFTER, is_stale
from rackpulse.model.rows import Row

_ZERO = timedelta()


class Timing(NamedTuple):
    began_at: datetime
    seen_at: datetime
    last_ts: datetime
    """The timestamp of the allocation's last sample, by the node's clock."""
    has_wrong_dates: bool = False

    def without_skew(self, skew: timedelta) -> "Timing":
        """Return the timing corrected by `skew`, how far the node's clock was ahead at the last sample."""
        seen_at = self.last_ts - skew
        began_at = seen_at - (self.seen_at - self.began_at)
        return Timing(began_at, seen_at, self.last_ts, self.has_wrong_dates or bool(skew))


def timing_of(parts: Sequence[Row]) -> Timing:
    """Work out an allocation's timing from its windows, which have `began`, `seen` and `samples`.

    A job's age comes from the monotonic clock, so a step of the node's clock moves the start that its samples
    imply. This uses the start that most samples imply, and the greatest age.
    """
    in_order, counted = sorted(parts, key=lambda part: part["began"]), 0
    if in_order[-1]["began"] - in_order[0]["began"] <= STALE_AFTER:
        seen_at = max(part["seen"] for part in parts)
        return Timing(in_order[0]["began"], seen_at, seen_at)
    half = sum(part["samples"] for part in parts) / 2
    began_at = next(part["began"] for part in in_order if (counted := counted + part["samples"]) >= half)
    last = max(parts, key=lambda part: part["seen"] - part["began"])
    return Timing(began_at, began_at + (last["seen"] - last["began"]), last["seen"], has_wrong_dates=True)


class NodeClocks:
    """What is known of the nodes' clocks, now and earlier. It needs `clocks.VIEWS`."""

    def __init__(self, connection: DuckDBPyConnection, now: datetime) -> None:
        self._clocks = clocks = read_clocks(connection, now)
        skews = [clock.skew for clock in clocks.by_node.values()] or [_ZERO]
        self._usual_skew = min(median_low(skews), median_high(skews), key=abs)
        """A skew that most nodes share is not corrected: Slurm has it too, or our own clock is wrong."""
        self._now = now + clocks.reader_behind + self._usual_skew
        self._alerts: dict[str | None, list[Alert]] = defaultdict(list)
        for alert in select_alerts(connection, "rule = 'clock_skew' AND node NOTNULL"):
            self._alerts[alert.node].append(alert)

    def is_after_last_sample(self, node: str, ts: datetime) -> bool:
        """Whether this date is after the node's last sample, and so from a clock that was set back since."""
        return node in self._clocks.by_node and ts > self._clocks.by_node[node].last_seen

    def is_last_sample(self, node: str, ts: datetime, tick: timedelta) -> bool:
        """Whether `ts` is about the node's last sample. Receipts may be a flush ahead of the usage rollup."""
        clock = self._clocks.by_node.get(node)
        return clock is not None and not is_stale(ts, tick.total_seconds(), clock.last_seen)

    def corrected(self, node: str, timing: Timing, tick: timedelta) -> Timing:
        """Remove the node's skew at the allocation's last sample: its current one, or an alert's."""
        skew = self._skew_now(node)
        is_future = timing.last_ts - self._now > STALE_AFTER
        if self.is_last_sample(node, timing.last_ts, tick):
            if skew or self._clocks.by_node[node].agrees_with_processor:
                return timing.without_skew(skew)
        elif skew and is_future:
            return timing.without_skew(skew)
        for alert in self._alerts[node]:
            reported = reported_skew(alert)
            if abs(timing.seen_at - timing.last_ts - reported) <= STALE_AFTER:
                return timing.without_skew(_ZERO)  # The clock was put right while the job ran.
            since, until = alert.started_at - STALE_AFTER, alert.resolved_at or self._now
            # Once a clock that was ahead is right again, it gives the same dates a second time.
            if since <= timing.last_ts - reported <= until and (reported < _ZERO or skew or is_future):
                return timing.without_skew(reported)
        return timing

    def _skew_now(self, node: str) -> timedelta:
        skew = self._clocks.skew(node)
        return skew - self._usual_skew if skew and abs(skew - self._usual_skew) > STALE_AFTER else _ZERO
