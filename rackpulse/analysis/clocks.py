"""Works out when each node last sent a sample, by the clock of the machine that reads the store.

Nodes put their own time on samples, and any clock may be wrong. So each node's clock is compared with those
of the processor, the other nodes and the reader, and with the skews that alerts report. Samples that are
stored late, as after an outage, are a backlog: their nodes are neither silent nor current.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from statistics import median_low
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.alerts.search import select_alerts
from rackpulse.analysis.queries import select
from rackpulse.model import Alert
from rackpulse.model.liveness import STALE_AFTER
from rackpulse.model.rows import Row
from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.views.pruning import pruning_files

VIEWS = ("_last_samples", "alerts")
_ZERO, _MICROSECOND = timedelta(), timedelta(microseconds=1)
_CLOCK_ALERTS = "state = 'firing' AND rule IN ('clock_skew', 'node_silent', 'pipeline_outage')"
_SCHEMA = pa.schema({"node": pa.string(), "last_seen": TIMESTAMP, "ahead_us": pa.int64()})


class Clock(NamedTuple):
    last_seen: datetime
    """The timestamp of the last sample that the node sent."""
    received_at: datetime | None
    """When that sample was stored, by the processor's clock. Store format 1 did not record it."""
    skew: timedelta = _ZERO
    """How far ahead the node's clock was at that sample. Zero unless it is known to be wrong."""
    is_estimated: bool = False
    """Whether `skew` is only an estimate, made because the sample is dated in the future."""

    @property
    def lead(self) -> timedelta | None:
        """How far the node's clock is ahead of the processor's, minus the sample's time in transit."""
        return self.last_seen - self.received_at if self.received_at else None

    @property
    def agrees_with_processor(self) -> bool:
        return self.lead is not None and abs(self.lead) <= STALE_AFTER


class Clocks(NamedTuple):
    by_node: Mapping[str, Clock]
    now: datetime
    reader_behind: timedelta = _ZERO
    """A lower bound on how far the reader's own clock is behind the cluster's."""

    def skew(self, node: str) -> timedelta:
        return self.by_node[node].skew if node in self.by_node else _ZERO

    def ahead(self, node: str) -> timedelta:
        """Return how far the node's clock is ahead of the reader's."""
        return self.skew(node) + self.reader_behind

    def corrected(self, node: str, ts: datetime) -> datetime:
        """Convert a node's timestamp to the reader's clock, capped at the time of its last sample."""
        clock = self.by_node.get(node)
        return (min(ts, clock.last_seen) if clock else ts) - self.ahead(node)

    def seen_at(self, node: str) -> datetime:
        return self.by_node[node].last_seen - self.ahead(node)

    def newest(self, nodes: Iterable[str] | None = None) -> datetime | None:
        """Return the newest sample's time. Nodes with wrong clocks count only once all others stop."""
        clocks = list(self.by_node.values()) if nodes is None else [self.by_node[node] for node in nodes]
        unskewed = [clock for clock in clocks if not clock.skew]
        times = [_taken_at(clock) for clock in unskewed]
        last = max((max(one.last_seen, one.received_at or one.last_seen) for one in unskewed), default=None)
        for clock in clocks:
            taken_at = clock.last_seen - clock.skew
            if clock.skew and (last is None or (taken_at - last > STALE_AFTER and not clock.is_estimated)):
                times.append(taken_at)
        return min(max(times) - self.reader_behind, self.now) if times else None


def read_clocks(connection: DuckDBPyConnection, now: datetime) -> Clocks:
    """Read the clocks from `VIEWS`. This is much cheaper than `nodes`, but omits nodes without receipts."""
    return compare_clocks(connection, select(connection, "FROM _last_samples"), now)


def read_all_clocks(connection: DuckDBPyConnection, now: datetime) -> Clocks:
    """Read the clocks from `nodes` and `alerts`. Imported nodes are omitted: they have no live agent."""
    query = "SELECT node, last_seen, received_at FROM nodes WHERE origin IS DISTINCT FROM 'imported'"
    return compare_clocks(connection, select(connection, query), now)


def compare_clocks(connection: DuckDBPyConnection, nodes: Iterable[Row], now: datetime) -> Clocks:
    """Find each node's skew, from its `node`, `last_seen` and `received_at`, and from the view `alerts`."""
    clocks = {row["node"]: Clock(row["last_seen"], row["received_at"]) for row in nodes}
    skews: dict[str, timedelta] = {}
    silent: dict[str, Alert] = {}
    may_be_skewed = not all(clock.agrees_with_processor for clock in clocks.values())
    for alert in select_alerts(connection, _CLOCK_ALERTS) if may_be_skewed else ():
        if alert.rule != "clock_skew":
            silent |= dict.fromkeys(alert.nodes, alert)
        elif alert.node:
            skews[alert.node] = reported_skew(alert)
    reader_behind = _reader_behind(list(clocks.values()), now)
    true_now = now + reader_behind
    usual = median_low([one.last_seen for node, one in clocks.items() if node not in skews] or [true_now])
    found = {
        node: _best_skew(clock, skews.get(node), silent.get(node), usual, true_now)
        for node, clock in clocks.items()
    }
    newest = max((clocks[node].last_seen for node, skew in found.items() if skew == _ZERO), default=true_now)
    for node, clock in clocks.items():
        if (skew := found[node]) is None:
            clocks[node] = clock._replace(skew=clock.last_seen - min(newest, true_now), is_estimated=True)
        elif skew:
            clocks[node] = clock._replace(skew=skew)
    return Clocks(clocks, now, reader_behind)


def reported_skew(alert: Alert) -> timedelta:
    """Return how far ahead a `clock_skew` alert says that its node's clock is."""
    return timedelta(seconds=alert.evidence.get("ahead_s", 0))


@contextmanager
def aligned(
    connection: DuckDBPyConnection, clocks: Clocks, since: datetime, until: datetime
) -> Iterator[None]:
    """Inside the block, the SQL from `aligned_rows` returns this period's rows, by the reader's clock."""
    table = [
        {"node": node, "last_seen": clock.last_seen, "ahead_us": clocks.ahead(node) // _MICROSECOND}
        for node, clock in clocks.by_node.items()
    ]
    connection.register("clocks", pa.Table.from_pylist(table, _SCHEMA))
    with pruning_files(connection, since, until, {_ZERO, *map(clocks.ahead, clocks.by_node)}):
        yield


def aligned_rows(rows: str, origin: str = "origin", times: Sequence[str] = ("ts",)) -> str:
    """Return SQL for `rows`, with the columns in `times` converted to the reader's clock.

    A row dated after its node's last sample comes from a clock that has since been set back. It is left out,
    because it would otherwise look like a new row once that time comes.
    """
    corrected = (
        f"if({origin} = 'imported' OR last_seen ISNULL, {name}, "
        f"make_timestamptz(epoch_us(least({name}, last_seen)) - ahead_us)) AS {name}"
        for name in times
    )
    bounds = " AND ".join(
        f"make_timestamptz(getvariable('periods_us'){end})" for end in ("[1][1]", "[-1][2]")
    )
    return f"""(
        SELECT * EXCLUDE (last_seen, ahead_us) REPLACE ({", ".join(corrected)})
        FROM (FROM {rows} WHERE ts BETWEEN {bounds}) LEFT JOIN clocks USING (node)
        WHERE {origin} = 'imported' OR coalesce(ts <= last_seen, true)
    )"""


def _taken_at(clock: Clock) -> datetime:
    """Return the last sample's time, less a skew too small to report, which would make others look late."""
    lead = clock.lead
    return clock.last_seen - lead if lead and _ZERO < lead <= STALE_AFTER else clock.last_seen


def _reader_behind(clocks: Sequence[Clock], now: datetime) -> timedelta:
    """The reader's clock counts as wrong if nodes that agree with the processor, or most nodes, are ahead."""
    future = [one for one in clocks if one.last_seen - now > STALE_AFTER]
    confirmed = [one for one in future if one.agrees_with_processor]
    if len(confirmed) > sum(abs(one.last_seen - now) <= STALE_AFTER for one in clocks):
        return max(map(_taken_at, confirmed)) - now
    if 2 * sum(one.received_at is None for one in future) > len(clocks):
        return median_low(one.last_seen for one in future) - now
    return _ZERO


def _best_skew(
    clock: Clock, reported: timedelta | None, silence: Alert | None, usual: datetime, now: datetime
) -> timedelta | None:
    """Choose the candidate skew that fits best. Return None if all leave the last sample in the future.

    A skew fits if it puts the last sample at the time when the node fell silent, or near the other nodes'
    last samples.
    """
    last_seen, lead, skews = clock.last_seen, clock.lead, [_ZERO]
    if not clock.agrees_with_processor:  # Otherwise the clock is right, though its alert may linger.
        # A sample dated before its arrival may just be delayed, so that needs an alert to count as a skew.
        skews += [lead] if lead and (reported or lead > _ZERO) else []
        skews += [reported] if reported else []
    if silence and lead is None and last_seen - silence.started_at > STALE_AFTER:
        is_of_this_sample = silence.evidence.get("last_sample_at") == last_seen.isoformat()
        skews += [last_seen - silence.started_at] if is_of_this_sample or last_seen > now else []
    possible = [skew for skew in skews if last_seen - skew - now <= STALE_AFTER]
    for moment in [silence.started_at, usual] if silence else [usual]:
        if fitting := [skew for skew in possible if abs(last_seen - skew - moment) <= STALE_AFTER]:
            return fitting[0]
    return min(possible, key=lambda skew: abs(last_seen - skew - now), default=None)


def is_delayed(clocks: Clocks, node: str) -> bool:
    """Whether the node's last sample was stored just now, but was already stale by then."""
    if not (clock := clocks.by_node.get(node)) or not clock.received_at:
        return False
    is_arriving = abs(clocks.now + clocks.reader_behind - clock.received_at) <= STALE_AFTER
    return is_arriving and clock.received_at - (clock.last_seen - clock.skew) > STALE_AFTER


def caught_up_to(clocks: Clocks) -> datetime | None:
    """Return the time of the newest stored sample if the whole cluster is catching up, and otherwise None."""
    newest = clocks.newest()
    if newest is None or clocks.now - newest <= STALE_AFTER:
        return None
    return newest if any(is_delayed(clocks, node) for node in clocks.by_node) else None


def without_backlog(clocks: Clocks) -> Clocks:
    """While the cluster catches up, shift each delayed node's clock so that its last sample counts as now.

    Pages can then show the latest figures that exist, under one notice of the delay.
    """
    if not caught_up_to(clocks):
        return clocks
    true_now = clocks.now + clocks.reader_behind
    by_node = {
        node: clock._replace(skew=clock.last_seen - true_now) if is_delayed(clocks, node) else clock
        for node, clock in clocks.by_node.items()
    }
    return clocks._replace(by_node=by_node)
