"""A node's latest samples as rows of the views, read from the store or computed from live samples.

`top` runs on nodes without Arrow or DuckDB, so `LiveRows` repeats the views' arithmetic in plain Python. A
test checks that both give the same rows.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import asdict

from rackpulse.analysis.queries import select, select_between
from rackpulse.model import Sample
from rackpulse.model.catalogue import CPU, GPU, NIC, SOURCE, Family
from rackpulse.model.gpus.xids import FAULT_KINDS, event_columns
from rackpulse.model.liveness import STALE_AFTER
from rackpulse.model.metrics import Counter, Epoch, Flags, Text
from rackpulse.model.rows import Row
from rackpulse.model.timestamps import to_datetime

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

RECENT_TICKS = 120
_XIDS_WITHIN = timedelta(hours=1)
_SHOWN_FAMILIES = (CPU, GPU, NIC, SOURCE)
VIEWS = ("nodes", "alerts", "events", *(f"_distinct_{family.name}" for family in _SHOWN_FAMILIES))
_STEADY_FOR, _STEADY_WITHIN = timedelta(seconds=10), timedelta(seconds=3)


class RecentRows(NamedTuple):
    node: str
    ts: datetime
    """The time of the latest sample."""
    tick_s: float
    origin: str
    rows: dict[Family, list[Row]]
    """Each family's rows, oldest first."""
    xids: list[Row]
    ahead: timedelta = timedelta()
    """How far the node's clock is ahead of the reader's. Zero unless it is known to be wrong."""


def stored_recent(connection: DuckDBPyConnection, node: str, now: datetime) -> RecentRows | None:
    from rackpulse.analysis.clocks import compare_clocks  # It needs Arrow.

    nodes = select(connection, "SELECT node, last_seen, received_at, origin FROM nodes")
    if not (seen := next((row for row in nodes if row["node"] == node), None)):
        return None
    clocks = compare_clocks(connection, (row for row in nodes if row["origin"] != "imported"), now)
    until = seen["last_seen"]
    ticks = " UNION ".join(f"SELECT node, ts, tick_s FROM _distinct_{one.name}" for one in (CPU, GPU, NIC))
    query = f"SELECT max(tick_s) AS tick_s FROM ({ticks}) WHERE node = $node AND ts BETWEEN $since AND $until"
    tick_s = select_between(connection, query, until, until, node=node)[0]["tick_s"] or 1
    between = "WHERE node = $node AND ts > $since AND ts <= $until"
    since = until - timedelta(seconds=RECENT_TICKS * tick_s)
    rows = {
        family: select_between(
            connection, f"FROM _distinct_{family.name} {between} ORDER BY ts", since, until, node=node
        )
        for family in _SHOWN_FAMILIES
    }
    query = f"FROM events WHERE node = $node AND ts > $since AND kind IN {FAULT_KINDS} ORDER BY ts"
    xids = select(connection, query, node=node, since=until - _XIDS_WITHIN)
    return RecentRows(node, until, tick_s, seen["origin"], rows, xids, clocks.ahead(node))


class _Baseline(NamedTuple):
    epoch: tuple[object, ...]
    read_us: int
    counts: dict[str, tuple[int, int]]
    """Each counter's last value, and when that was read."""


class LiveRows:
    def __init__(self) -> None:
        self._ticks: deque[tuple[datetime, dict[Family, list[Row]]]] = deque(maxlen=RECENT_TICKS)
        self._baselines: dict[tuple[object, ...], _Baseline] = {}
        self._xids: deque[Row] = deque(maxlen=1000)
        self._last: Sample | None = None
        self._leads: deque[tuple[datetime, timedelta]] = deque()
        """When the latest samples arrived, and how far their dates were ahead of that."""

    def add(self, sample: Sample) -> None:
        if self._last and _is_resend(sample, self._last):
            return
        self._last = sample
        ts = to_datetime(sample.ts_us)
        while self._ticks and self._ticks[-1][0] >= ts:  # The clock was set back.
            self._ticks.pop()
        self._ticks.append((ts, {family: list(self._rows(family, sample)) for family in _SHOWN_FAMILIES}))
        faults = (event for event in sample.events if event.kind in FAULT_KINDS)
        self._xids += (event_columns(event) | {"ts": to_datetime(event.ts_us)} for event in faults)

    def note_arrival(self, now: datetime) -> None:
        """Record when the last sample arrived from another machine, to estimate its clock's skew."""
        if self._last:
            self._leads.append((now, to_datetime(self._last.ts_us) - now))
        while len(self._leads) > 2 and now - self._leads[1][0] >= _STEADY_FOR:
            self._leads.popleft()

    def recent(self) -> RecentRows | None:
        if not (last := self._last):
            return None
        ts = to_datetime(last.ts_us)
        since = ts - timedelta(milliseconds=RECENT_TICKS * last.tick_ms)
        ticks = [tick for its_ts, tick in self._ticks if its_ts > since]
        rows = {family: [row for tick in ticks for row in tick[family]] for family in _SHOWN_FAMILIES}
        xids = [xid for xid in self._xids if xid["ts"] > ts - _XIDS_WITHIN]
        return RecentRows(last.node, ts, last.tick_ms / 1000, last.origin, rows, xids, self._ahead())

    def _ahead(self) -> timedelta:
        """Old samples count as a skew only if their delay is steady. A backlog's delay shrinks or grows."""
        if not self._leads or abs(lead := self._leads[-1][1]) <= STALE_AFTER:
            return timedelta()
        is_steady = self._leads[-1][0] - self._leads[0][0] >= _STEADY_FOR and all(
            abs(earlier - lead) <= _STEADY_WITHIN for _, earlier in self._leads
        )
        return lead if is_steady or lead > timedelta() else timedelta()

    def _rows(self, family: Family, sample: Sample) -> Iterator[Row]:
        for reading in getattr(sample, family.name):
            fields = {name: family.if_valid(name, value) for name, value in asdict(reading).items()}
            row: dict[str, Any] = {"ts": to_datetime(sample.ts_us)}
            for name, metric in family.stored.items():
                if not isinstance(metric, Counter):
                    row[metric.column or name] = _view_value(metric, fields[name])
            yield row | self._counters(family, sample.boot_id, fields)

    def _counters(self, family: Family, boot_id: str, fields: dict[str, Any]) -> dict[str, Any]:
        device = (family.name, *(fields[key] for key in family.device_keys))
        epoch, now_us = (boot_id, *(fields[name] for name in family.of_kind(Epoch))), fields["monotonic_us"]
        before = self._baselines.get(device)
        if not before or before.epoch != epoch or before.read_us >= now_us:
            before = _Baseline(epoch, now_us, {})
        columns = {}
        for name, counter in family.of_kind(Counter).items():
            increase = rate = None
            if fields[name] is not None:
                if name in before.counts and name not in fields.get("saturated", "").split(","):
                    count, read_us = before.counts[name]
                    increase = _increase(counter, fields, fields[name] - count, now_us - read_us)
                    if counter.rate and increase is not None and read_us == before.read_us:
                        rate = increase / (now_us - read_us) * counter.rate.factor
                before.counts[name] = fields[name], now_us
            columns[counter.column or name] = _view_value(counter, increase)
            if counter.rate:
                columns[counter.rate.column] = rate
            if counter.is_error:
                columns[f"{name}_total"] = fields[name]
        self._baselines[device] = before._replace(read_us=now_us)
        return columns


def _is_resend(sample: Sample, last: Sample) -> bool:
    is_same_sender = (sample.spool_id, sample.boot_id) == (last.spool_id, last.boot_id)
    return bool(sample.spool_id) and is_same_sender and sample.sequence <= last.sequence


def _increase(counter: Counter, fields: dict[str, Any], change: int, elapsed_us: int) -> int | None:
    """Return a counter's increase, or None if it is impossible, or the counter may have wrapped unseen."""
    greatest = float("inf")
    if (ceiling := counter.ceiling) and fields[ceiling.field] and ceiling.kind in (None, fields.get("kind")):
        greatest = fields[ceiling.field] * ceiling.per_us * elapsed_us
    if counter.wraps_at:
        modulus = fields[counter.wraps_at] or -1
        if greatest > modulus:
            return None
        change += modulus if change < 0 else 0
    return change if 0 <= change < greatest else None


def _view_value(metric: Any, value: Any) -> Any:
    match metric:
        case _ if value is None:
            return None
        case Flags():
            return metric.in_words(value)
        case Text(is_list=True):
            return value.split(",") if value else []
    return value if metric.per == 1 else value / metric.per
