"""A node's latest samples as rows of the views, whether they come from the store or straight from samples.

`top` runs on nodes that have neither Arrow nor DuckDB, so `LiveRows` follows the catalogue a row at a time.
A test holds it to the views' own results.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import asdict

from rackpulse.analysis.queries import Row, select, select_between
from rackpulse.model import Event, Sample
from rackpulse.model.catalogue import CPU, GPU, NIC, SOURCE, Family
from rackpulse.model.metrics import Counter, Epoch, Flags, Text
from rackpulse.model.moments import moment
from rackpulse.model.xids import XID_KINDS, event_columns
from rackpulse.sinks.narrowing import narrowed

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

RECENT_TICKS = 120
XIDS_WITHIN = timedelta(hours=1)
_SHOWN_FAMILIES = (CPU, GPU, NIC, SOURCE)
VIEWS = ("nodes", "events", *(family.name for family in _SHOWN_FAMILIES))


class Recent(NamedTuple):
    node: str
    ts: datetime
    """The latest tick."""
    tick_s: float
    origin: str
    rows: dict[Family, list[Row]]
    """Oldest first."""
    xids: list[Row]


def stored_recent(connection: DuckDBPyConnection, node: str) -> Recent | None:
    of_node = partial(select, connection, node=node)
    if not (seen := of_node("SELECT last_seen, origin FROM nodes WHERE node = $node")):
        return None
    until = seen[0]["last_seen"]
    ticks = " UNION ALL ".join(f"SELECT node, ts, tick_s FROM {family.name}" for family in (CPU, GPU, NIC))
    last_tick = f"SELECT coalesce(max(tick_s), 1) AS tick_s FROM ({ticks}) WHERE node = $node AND ts = $until"
    with narrowed(connection, until, until):
        tick_s = of_node(last_tick, until=until)[0]["tick_s"]
    between = "WHERE node = $node AND ts > $since AND ts <= $until"
    since = until - timedelta(seconds=RECENT_TICKS * tick_s)
    rows = {
        family: select_between(
            connection, f"FROM {family.name} {between} ORDER BY ts", since, until, node=node
        )
        for family in _SHOWN_FAMILIES
    }
    xids = of_node(
        f"FROM events WHERE node = $node AND ts > $since AND kind IN {XID_KINDS} ORDER BY ts",
        since=until - XIDS_WITHIN,
    )
    return Recent(node, until, tick_s, seen[0]["origin"], rows, xids)


class _Baseline(NamedTuple):
    epoch: tuple[object, ...]
    read_us: int
    counts: dict[str, tuple[int, int]]
    """Each counter's last value, and when that was read."""


class LiveRows:
    def __init__(self) -> None:
        self._ticks: deque[dict[Family, list[Row]]] = deque(maxlen=RECENT_TICKS)
        self._baselines: dict[tuple[object, ...], _Baseline] = {}
        self._xids: deque[Row] = deque(maxlen=1000)
        self._last: Sample | None = None

    def add(self, sample: Sample) -> None:
        last = self._last
        is_same_sender = (
            last and sample.spool_id and (last.spool_id, last.boot_id) == (sample.spool_id, sample.boot_id)
        )
        if last and is_same_sender and sample.sequence <= last.sequence:
            return  # A resend.
        self._last = sample
        self._ticks.append({family: list(self._rows(family, sample)) for family in _SHOWN_FAMILIES})
        self._xids += (_xid_row(event) for event in sample.events if event.kind in XID_KINDS)

    def recent(self) -> Recent | None:
        if not (last := self._last):
            return None
        ts = moment(last.ts_us)
        rows = {family: [row for tick in self._ticks for row in tick[family]] for family in _SHOWN_FAMILIES}
        xids = [xid for xid in self._xids if xid["ts"] > ts - XIDS_WITHIN]
        return Recent(last.node, ts, last.tick_ms / 1000, last.origin, rows, xids)

    def _rows(self, family: Family, sample: Sample) -> Iterator[Row]:
        for reading in getattr(sample, family.name):
            fields = {name: _believable(family, name, value) for name, value in asdict(reading).items()}
            row: dict[str, Any] = {"ts": moment(sample.ts_us)}
            for name, metric in family.stored.items():
                if not isinstance(metric, Counter):
                    row[metric.column or name] = _shown(metric, fields[name])
            yield row | self._counters(family, sample.boot_id, fields)

    def _counters(self, family: Family, boot_id: str, fields: dict[str, Any]) -> dict[str, Any]:
        device = (family.name, *(fields[key] for key in family.device_keys))
        epoch, now_us = (boot_id, *(fields[name] for name in family.of_kind(Epoch))), fields["monotonic_us"]
        before = self._baselines.get(device)
        if not before or before.epoch != epoch or before.read_us >= now_us:
            before = _Baseline(epoch, now_us, {})
        columns = {}
        for name, counter in family.of_kind(Counter).items():
            growth = rate = None
            if fields[name] is not None:
                if name in before.counts and name not in fields.get("saturated", "").split(","):
                    count, read_us = before.counts[name]
                    growth = _growth(counter, fields, fields[name] - count, now_us - read_us)
                    if counter.rate and growth is not None and read_us == before.read_us:
                        rate = growth / (now_us - read_us) * counter.rate.factor
                before.counts[name] = fields[name], now_us
            columns[counter.column or name] = _shown(counter, growth)
            if counter.rate:
                columns[counter.rate.column] = rate
            if counter.is_error:
                columns[f"{name}_total"] = fields[name]
        self._baselines[device] = before._replace(read_us=now_us)
        return columns


def _growth(counter: Counter, fields: dict[str, Any], change: int, elapsed_us: int) -> int | None:
    greatest = float("inf")
    if (ceiling := counter.ceiling) and fields[ceiling.field] and ceiling.kind in (None, fields.get("kind")):
        greatest = fields[ceiling.field] * ceiling.per_us * elapsed_us
    if counter.wraps_at:
        modulus = fields[counter.wraps_at] or -1
        if greatest > modulus:
            return None
        change += modulus if change < 0 else 0
    return change if 0 <= change < greatest else None


def _believable(family: Family, name: str, value: object) -> object:
    least, greatest = family.valid_range(name)
    return None if isinstance(value, int) and not least <= value <= greatest else value


def _shown(metric: Any, value: Any) -> Any:
    match metric:
        case _ if value is None:
            return None
        case Flags():
            return metric.in_words(value)
        case Text(is_list=True):
            return value.split(",") if value else []
    return value if metric.per == 1 else value / metric.per


def _xid_row(event: Event) -> Row:
    return event_columns(event) | {"ts": moment(event.ts_us)}
