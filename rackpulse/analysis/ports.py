"""Lists the cluster's ports, each with its current state and its troubles, and sums them up by fabric."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from statistics import median_low
from typing import Literal, NamedTuple, get_args

import pyarrow as pa
from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis import clocks
from rackpulse.analysis.alerts.search import by_urgency, needs_attention, select_alerts
from rackpulse.analysis.nodes import GROWTH_WITHIN
from rackpulse.analysis.queries import select
from rackpulse.model import Alert
from rackpulse.model.catalogue import NIC
from rackpulse.model.liveness import is_stale
from rackpulse.model.readings.nic import LINK_ERRORS, UP_STATES
from rackpulse.model.rows import Row
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.catalogue import TABLES_OF, TableSpec
from rackpulse.sinks.views.create import scan_current
from rackpulse.sinks.views.scans import words_of

VIEWS = ("_distinct_nic", *clocks.VIEWS)
LOOK_BACK = timedelta(days=7)
_ETHERNET = "Ethernet"
UNCONFIGURED_STATES = ("INIT", "ARMED")
LINK_TROUBLE = (*LINK_ERRORS, "carrier_changes")
"""The counters that blame the link itself. The others point to congestion, another link or a program."""
Trouble = Literal["down", "slow", "link errors", "alert", "stale", "stuck counters", "other errors"]
TROUBLES: tuple[Trouble, ...] = get_args(Trouble)
"""In order, the most severe first."""

_TRAFFIC_WITHIN = timedelta(minutes=1)
_KEYS = "node, kind, device, port"
_GROWTH = ", ".join(f"{{'name': '{name}', 'count': sum({name}__sum)}}" for name in NIC.error_counters)
_HOURLY_FIGURES = "max(rate_mbps__max) / 1000 AS best_gbps"
_MINUTE_FIGURES = f"""list_filter([{_GROWTH}], lambda one: one.count > 0) AS growth,
    coalesce({", ".join(f"sum({name}__sum)" for name in NIC.error_counters)}) IS NOT NULL AS counts_errors"""
_LATEST = f"""
    SELECT {_KEYS}, max(ts) AS ts,
        arg_max_null(state, ts) AS state, arg_max_null(phys_state, ts) AS phys_state,
        arg_max_null(rate_gbps, ts) AS rate_gbps, arg_max(saturated, ts) AS saturated,
        weighted_avg(tx_mbps, interval_s) AS tx_mbps, weighted_avg(rx_mbps, interval_s) AS rx_mbps
    FROM {clocks.aligned_rows("_distinct_nic")}
    WHERE ts BETWEEN $since AND $until AND tick_s = $tick_s AND (kind = 'rdma' OR medium = 'ethernet')
    GROUP BY ALL"""
COLUMNS = _LATEST
"""Text that names every column that is read from the views of samples."""


@dataclass
class Port:
    node: str
    kind: str
    device: str
    port: int | None
    last_seen: datetime
    """By the reader's clock."""
    origin: str
    fabric: str | None = None
    """The fabric that the port is on, or was on when it was last up. None if it is unused."""
    fabric_id: str | None = None
    transport: str | None = None
    was_up: bool = False
    latest: Row | None = None
    """Its state, rate and traffic. None if it is stale."""
    growth: dict[str, int] | None = None
    """The error counters that grew within `GROWTH_WITHIN`. None if none was measured."""
    best_gbps: float | None = None
    """Its highest rate within `LOOK_BACK`."""
    peers_gbps: float | None = None
    """The median rate of the same port on similar nodes."""
    alerts: list[Alert] = field(default_factory=list)
    troubles: list[Trouble] = field(default_factory=list)

    @property
    def state(self) -> str | None:
        """The link's state. `unknown` gives None, because some drivers report it for a working link."""
        return self.latest["state"] if self.latest and self.latest["state"] != "unknown" else None

    @property
    def is_up(self) -> bool:
        return self.state in UP_STATES

    @property
    def rate_gbps(self) -> float | None:
        return self.latest["rate_gbps"] if self.latest and self.is_up else None

    @property
    def stuck_counters(self) -> list[str]:
        """The saturated counters, except `port_xmit_wait`, which saturates on any busy port."""
        full = (self.latest and self.latest["saturated"]) or ()
        return [name for name in full if name in (*NIC.error_counters, "tx_bytes", "rx_bytes")]


def past_ports(connection: DuckDBPyConnection, store: Store, now: datetime) -> list[Row]:
    """Read the ports' history for `list_ports`. It is costly, and may be cached for some minutes."""
    query = _by_port_sql(_scan_windows(store, TABLES_OF[NIC].hours, _HOURLY_FIGURES), _HOURLY_FIGURES)
    return select(connection, query, since=now - LOOK_BACK, until=now + LOOK_BACK)


def list_ports(connection: DuckDBPyConnection, store: Store, past: list[Row], now: datetime) -> list[Port]:
    """Return the ports, the worst first. Ethernet ports are listed only for nodes with no RDMA in use."""
    ports = _read_ports(connection, store, past, now)
    with_rdma = {one.node for one in ports if one.kind == "rdma" and one.was_up}
    ports = [one for one in ports if one.kind == "rdma" or one.node not in with_rdma]
    _add_alerts(connection, ports)
    _add_peers(ports)
    for one in ports:
        one.troubles = list(_troubles(one))
        if one.fabric is None and (one.was_up or one.troubles):
            one.fabric = _ETHERNET if one.kind == "netdev" else one.transport or "RDMA"
    names = natsorted({name for one in ports for name in (one.node, one.device)})
    rank = {name: index for index, name in enumerate(names)}
    return sorted(ports, key=lambda one: (_urgency(one), rank[one.node], rank[one.device], one.port or 0))


def _scan_windows(store: Store, spec: TableSpec, figures: str) -> str:
    """Return SQL for a table's files, with only the columns needed: each one slows the query's planning."""
    words = words_of(_by_port_sql("", figures))
    schema = pa.schema(column for column in spec.schema if column.name in words)
    with store.errors():
        return scan_current(store, spec, schema)


def _by_port_sql(parts: str, figures: str) -> str:
    """Return SQL for one row per port, from a table's unmerged parts: a view's merging would cost more.

    A part keeps the last text that it saw, so a port that is down still has the fabric that it was on.
    """
    return f"""
        SELECT {_KEYS}, max(ts__max) AS ts, arg_max(tick_ms__last, ts__max) / 1000 AS tick_s,
            arg_max(origin__last, ts__max) AS origin, arg_max(transport__last, ts__max) AS transport,
            arg_max(coalesce(fabric__last, fabric_id__last), ts__max) AS fabric,
            arg_max(fabric_id__last, ts__max) AS fabric_id,
            bool_or(state__last IN {UP_STATES} OR rate_mbps__max > 0) AS was_up, {figures}
        FROM {parts} WHERE ts BETWEEN $since AND $until AND (kind = 'rdma' OR medium__last = 'ethernet')
        GROUP BY ALL"""


def _key(row: Row) -> tuple[str, str, str, int | None]:
    return row["node"], row["kind"], row["device"], row["port"]


def _read_ports(connection: DuckDBPyConnection, store: Store, past: list[Row], now: datetime) -> list[Port]:
    """Build the ports from hourly rows, then update them from minutes and from the latest samples."""
    node_clocks = clocks.without_backlog(clocks.read_clocks(connection, now))

    def select_aligned(query: str, since: datetime, until: datetime, **parameters: object) -> list[Row]:
        with clocks.aligned(connection, node_clocks, since, until):
            return select(connection, query, since=since, until=until, **parameters)

    parts = clocks.aligned_rows(
        _scan_windows(store, TABLES_OF[NIC].minutes, _MINUTE_FIGURES), "origin__last", ("ts", "ts__max")
    )
    minutes = select_aligned(_by_port_sql(parts, _MINUTE_FIGURES), now - GROWTH_WITHIN, now + _TRAFFIC_WITHIN)
    past = [
        row if row["origin"] == "imported" else {**row, "ts": node_clocks.corrected(row["node"], row["ts"])}
        for row in past
    ]
    newest = {_key(row): row for row in (*past, *minutes)}
    ports = {key: Port(*key, last_seen=row["ts"], origin=row["origin"]) for key, row in newest.items()}
    for row in (*past, *minutes):
        one = ports[_key(row)]
        one.transport, one.was_up = row["transport"] or one.transport, one.was_up or bool(row["was_up"])
        one.best_gbps = row.get("best_gbps", one.best_gbps)
        if row["fabric"]:
            one.fabric, one.fabric_id = row["fabric"], row["fabric_id"]
        if row.get("counts_errors"):
            one.growth = {grown["name"]: grown["count"] for grown in row["growth"]}
    ticks_s = {key: row["tick_s"] for key, row in newest.items()}
    for tick_s in set(ticks_s.values()):
        reach = _TRAFFIC_WITHIN + timedelta(seconds=2 * tick_s)
        for row in select_aligned(_LATEST, now - reach, now + reach, tick_s=tick_s):
            if ticks_s.get(_key(row)) == tick_s and not is_stale(row["ts"], tick_s, now):
                ports[_key(row)].latest = row
    return list(ports.values())


def _add_alerts(connection: DuckDBPyConnection, ports: list[Port]) -> None:
    """Alerts add what rows cannot show: ports that the settings expect, and faults before `LOOK_BACK`."""
    by_key: Mapping[object, Port] = {(one.node, one.device, one.port): one for one in ports}
    for alert in by_urgency(select_alerts(connection, "state = 'firing' AND starts_with(rule, 'port_')")):
        port = by_key.get((alert.node, alert.device, alert.evidence.get("port")))
        if port and needs_attention(alert):
            port.alerts.append(alert)


def _add_peers(ports: list[Port]) -> None:
    """Set each port's `peers_gbps`. Rates differ by design, so peers are on nodes with the same ports."""
    ports_of_node: dict[str, frozenset[object]] = defaultdict(frozenset)
    groups = defaultdict(list)
    for one in ports:
        ports_of_node[one.node] |= {(one.device, one.port)}
    for one in ports:
        if one.rate_gbps:
            groups[one.fabric, one.device, one.port, ports_of_node[one.node]].append(one)
    for peers in groups.values():
        usual_gbps = median_low(one.rate_gbps or 0 for one in peers)
        for one in peers:
            one.peers_gbps = usual_gbps


def _troubles(port: Port) -> Iterator[Trouble]:
    is_down = port.state and not port.is_up
    if (is_down or not port.latest) and not (port.was_up or port.alerts or port.state in UNCONFIGURED_STATES):
        return  # The port is unused, so its counters mean nothing.
    if is_down:
        yield "down"
    if port.rate_gbps and port.rate_gbps < max(port.peers_gbps or 0, port.best_gbps or 0):
        yield "slow"
    grown = port.growth or {}
    if any(name in LINK_TROUBLE for name in grown):
        yield "link errors"
    if port.alerts:
        yield "alert"
    if port.latest is None:
        yield "stale"
    if port.stuck_counters:
        yield "stuck counters"
    if any(name not in LINK_TROUBLE for name in grown):
        yield "other errors"


def _urgency(port: Port) -> tuple[int, int]:
    if not port.troubles:
        return len(TROUBLES) + (port.fabric is None), 0
    return TROUBLES.index(port.troubles[0]), -sum((port.growth or {}).values())


class Traffic(NamedTuple):
    mbps: float | None
    unmeasured_ports: int
    """The number of ports that may carry traffic, but are missing from the sum."""


class Fabric:
    """The totals of one fabric's ports. The unused ports form a group whose name is None."""

    def __init__(self, name: str | None, ports: Sequence[Port]) -> None:
        self.name = name
        self.transports = sorted({port.transport for port in ports if port.transport})
        self.subnets = natsorted({port.fabric_id for port in ports if port.fabric_id})
        self.nodes = {port.node for port in ports}
        self.ports = len(ports)
        self.ports_up = sum(port.is_up for port in ports)
        self.ports_unknown = sum(port.state is None for port in ports)
        """The number of ports without a recent state, which count as neither up nor down."""
        self.rates_gbps = Counter(rate for port in ports if (rate := port.rate_gbps))
        self.sent, self.received = _traffic(ports, "tx_mbps"), _traffic(ports, "rx_mbps")
        self.troubles = Counter(port.troubles[0] for port in ports if port.troubles)
        """Each port is counted once, under its most severe trouble."""


def list_fabrics(ports: Iterable[Port]) -> list[Fabric]:
    """Return the fabrics, the largest first and the unused ports last."""
    groups = defaultdict(list)
    for port in ports:
        groups[port.fabric].append(port)
    fabrics = [Fabric(name, own) for name, own in groups.items()]
    return natsorted(fabrics, lambda one: (one.name is None, -one.ports, one.name or ""))


def _traffic(ports: Sequence[Port], column: str) -> Traffic:
    rates = [(port, port.latest[column] if port.latest else None) for port in ports]
    known = [rate for _, rate in rates if rate is not None]
    unmeasured = sum(rate is None and (port.is_up or not port.state) for port, rate in rates)
    return Traffic(sum(known) if known else None, unmeasured)
