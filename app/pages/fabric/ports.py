"""The table of fabrics, and the list of their ports with problems first."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.nodes import GROWTH_WITHIN
from rackpulse.analysis.ports import (
    COLUMNS,
    LINK_TROUBLE,
    LOOK_BACK,
    TROUBLES,
    UNCONFIGURED_STATES,
    VIEWS,
    Fabric,
    Port,
    Traffic,
    Trouble,
    list_fabrics,
    list_ports,
    past_ports,
)
from rackpulse.app.components.cluster import known_nodes
from rackpulse.app.components.controls import choose_filter, choose_segment, node_filter
from rackpulse.app.components.links import link
from rackpulse.app.components.store import REFRESH_S, cached_per_viewer, current_access, live, opened
from rackpulse.app.components.tables import Cell, CommaList, Span, Tone, node_span, show_records
from rackpulse.app.pages.alerts.cells import alerts_cell
from rackpulse.app.pages.fabric.cells import nodes_cell
from rackpulse.app.pages.node.ports import traffic_cell
from rackpulse.model.catalogue import NIC
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import age, bit_rate, counted, duration, listed, port_name
from rackpulse.presentation.layouts import SIMULATED

_PAST_CACHE_S = 300
_MAX_FABRICS, _ROW_COUNTS = 20, (25, 100, 1000)
_UNUSED = "unused"
_NO_PORTS = (
    f"No RDMA port and no physical Ethernet interface has reported in the last {duration(LOOK_BACK)}. "
    "`rackpulse doctor` on a node says what it can measure, and why not."
)
_SEVERE: tuple[Trouble, ...] = ("down", "slow", "link errors")
_PROBLEM_LABELS = {"alert": "with an alert"} | {one: f"with {one}" for one in TROUBLES if one.endswith("s")}


@cached_per_viewer(ttl=_PAST_CACHE_S, show_spinner=False, validate=bool)
def _past_ports() -> list[Row]:
    with opened(VIEWS) as connection:
        return past_ports(connection, current_access().files(), datetime.now(UTC))


@cached_per_viewer(ttl=REFRESH_S, show_spinner=False, validate=lambda present: bool(present[0]))
def _current_ports() -> tuple[list[Port], datetime]:
    """Read all ports once, so that changing a filter needs no new query."""
    past = _past_ports()
    with opened(VIEWS, COLUMNS) as connection:
        now = datetime.now(UTC)
        return list_ports(connection, current_access().files(), past, now), now


@live(every_s=20)
def show_ports() -> None:
    ports, now = _current_ports()
    if not ports:
        if known_nodes():
            st.info(_NO_PORTS)
        return
    if any(port.origin == "simulated" for port in ports):
        st.info(SIMULATED)
    if not any(port.latest for port in ports):
        st.warning("No port has a fresh reading.")
    if not any(port.kind == "rdma" and port.was_up for port in ports):
        st.info(
            "No node has an RDMA port in use, so these are the physical Ethernet interfaces. "
            "If a node should have one, `rackpulse doctor` on it says why it is not seen."
        )
    fabrics = list_fabrics(ports)
    show_records(map(_fabric_record, fabrics[:_MAX_FABRICS]))
    if fabrics[_MAX_FABRICS:]:
        st.caption(
            f"These are the largest {_MAX_FABRICS} of {len(fabrics):,}. "
            "The `fabrics` setting gives the subnets of a routed fabric one name."
        )
    _show_list(ports, [fabric.name or _UNUSED for fabric in fabrics], now)


def _fabric_record(fabric: Fabric) -> dict[str, Cell]:
    name = Span(fabric.name or _UNUSED, link=link("fabric", fabric=fabric.name or _UNUSED))
    subnets = [subnet for subnet in fabric.subnets if subnet != fabric.name]
    transports = [transport for transport in fabric.transports if transport != fabric.name]
    facts = Span(", ".join(filter(None, [*transports, listed(subnets, 3)])), "faint")
    rates = [Span(f"{count:,} at {rate:g} Gb/s") for rate, count in fabric.rates_gbps.most_common()]
    troubles = [
        Span(f"{fabric.troubles[one]:,} {_PROBLEM_LABELS.get(one, one)}", "bad" if one in _SEVERE else "warn")
        for one in TROUBLES
        if fabric.troubles[one]
    ]
    known, unknown = fabric.ports - fabric.ports_unknown, fabric.ports_unknown
    return {
        "Fabric": [name, facts],
        "Nodes": nodes_cell(fabric.nodes),
        "Ports up": [
            Span(f"{fabric.ports_up:,} of {known:,}") if known else "",
            Span(f"{unknown:,} not known", "faint") if unknown else "",
        ],
        "Troubled": CommaList(troubles or [Span("none", "faint")]),
        "Rates": CommaList(rates) if rates else None,
        "Sent": _total(fabric.sent),
        "Received": _total(fabric.received),
    }


def _total(traffic: Traffic) -> Cell:
    if traffic.mbps is None:
        return None
    if not traffic.unmeasured_ports:
        return Span(bit_rate(traffic.mbps))
    lacking = f"Without {counted(traffic.unmeasured_ports, 'port')} whose traffic is not known"
    return [Span("at least", "faint", lacking), Span(bit_rate(traffic.mbps), tip=lacking)]


def _show_list(ports: list[Port], fabrics: list[str], now: datetime) -> None:
    st.subheader("Ports", anchor=False)
    known = {port.node for port in ports}
    with st.container(horizontal=True):
        fabric = choose_filter("Fabric", "fabric", fabrics)
        nodes = set(filter(node_filter(known), known))
        most = choose_segment("Rows", "rows", _ROW_COUNTS)
    chosen = [port for port in ports if port.node in nodes and fabric in (None, port.fabric or _UNUSED)]
    if not chosen:
        st.info("No port matches.")
        return
    has_alerts = any(port.alerts for port in chosen[:most])
    show_records(_port_record(port, now, has_alerts) for port in chosen[:most])
    shown = f"The first {most:,} of " if chosen[most:] else ""
    st.caption(
        f"{shown}{counted(len(chosen), 'port')}; {sum(bool(port.troubles) for port in chosen):,} troubled, "
        "which come first. Traffic is the mean of the last minute. "
        f"A port that has not been up for {duration(LOOK_BACK)} counts as unused."
    )


def _port_record(port: Port, now: datetime, with_alerts: bool) -> dict[str, Cell]:
    cells: dict[str, Cell] = {
        "Node": node_span(port.node),
        "Port": Span(port_name(vars(port))),
        "Fabric": Span(port.fabric or _UNUSED, "plain" if port.is_up else "faint", port.fabric_id or ""),
        "State": _state(port, now),
        "Rate": _rate(port),
        "Sent": traffic_cell(port.latest, "tx") if port.latest else None,
        "Received": traffic_cell(port.latest, "rx") if port.latest else None,
        f"Errors in {duration(GROWTH_WITHIN)}": _errors(port),
    }
    return cells | {"Alerts": alerts_cell(port.alerts)} if with_alerts else cells


def _state(port: Port, now: datetime) -> Cell:
    if port.latest is None:
        return Span(f"stale: from {age(port.last_seen, now)}", "warn" if port.troubles else "faint")
    if port.is_up or not port.state:
        return port.state or Span("unknown", "faint")
    words = ", ".join(filter(None, [port.state, port.latest["phys_state"]]))
    if "down" not in port.troubles:
        return Span(words, "faint")
    why = "was up" if port.was_up else "should be up"
    return [Span(words, "bad"), Span("not configured" if port.state in UNCONFIGURED_STATES else why, "faint")]


def _rate(port: Port) -> Cell:
    if port.rate_gbps is None:
        return None
    rate = f"{port.rate_gbps:g} Gb/s"
    if "slow" not in port.troubles:
        return Span(rate)
    is_behind = (port.peers_gbps or 0) > port.rate_gbps
    against = f"peers have {port.peers_gbps:g}" if is_behind else f"it had {port.best_gbps:g}"
    return [Span(rate, "bad"), Span(against, "faint")]


def _errors(port: Port) -> Cell:
    def span(name: str, text: str, is_severe: bool = False) -> Span:
        tone: Tone = "faint" if not port.troubles else "bad" if is_severe else "warn"
        return Span(f"{name} {text}", tone, NIC.metrics[name].meaning)

    growth = sorted((port.growth or {}).items(), key=lambda item: item[0] not in LINK_TROUBLE)
    spans = [span(name, f"+{count:,}", name in LINK_TROUBLE) for name, count in growth]
    spans += [span(name, "stuck at its limit") for name in port.stuck_counters]
    if spans:
        return CommaList(spans)
    return None if port.growth is None or port.latest is None else Span("none", "faint")
