"""The node's RDMA ports."""

from collections.abc import Iterator

import streamlit as st

from rackpulse.analysis.nodes import GROWTH_WITHIN, NodeSnapshot
from rackpulse.app.components.links import link
from rackpulse.app.components.tables import Cell, CommaList, Span, measured, show_line, show_links, show_table
from rackpulse.app.pages.node.cells import named
from rackpulse.model.catalogue import NIC
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import bit_rate, duration, port_name


def show_fabric(node: str, state: NodeSnapshot) -> None:
    st.subheader("Fabric", anchor=False)
    if state.ports or state.adapters:
        _show_ports(state)
    else:
        show_line("It reports no RDMA port.")
    show_links(
        Span("Its ports on the fabric page", link=link("fabric", on=node)),
        Span("Its trend over checks", link=link("fabric", node=node)),
    )


def _show_ports(state: NodeSnapshot) -> None:
    known = [port for port in state.ports if port["state"] and not state.is_stale(port)]
    active = [port for port in known if port["state"] == "ACTIVE"]
    if fabrics := sorted({port["fabric"] or port["fabric_id"] for port in active} - {None}):
        show_line(f"On {', '.join(fabrics)}.")
    elif known and known == state.ports and not active:
        show_line(Span("On no fabric:", "bad"), "no port is active, so no RDMA traffic can leave this node.")
    elif not active:
        show_line("Which fabrics it is on now is not known.")
    adapters = {adapter["device"]: adapter for adapter in state.adapters}
    headings = ["Port", "Netdev", "State", "Rate", "Physically on", "Sent", "Received", "Errors since boot"]
    rows = [_port_row(state, port, adapters.get(port["device"], {})) for port in state.ports]
    silent = adapters.keys() - {port["device"] for port in state.ports}
    rows += [[[name, Span("no recent readings", "bad")], *[None] * 7] for name in sorted(silent)]
    show_table(headings, rows)
    st.caption(
        "Errors count from the boot, or from whenever they were last cleared. Old errors need no action: "
        f"act on those that grew in the last {duration(GROWTH_WITHIN)}. "
        "A counter that is stuck at its limit can show no growth."
    )


def _port_row(state: NodeSnapshot, port: Row, adapter: Row) -> list[Cell]:
    details = [adapter.get("model"), adapter.get("firmware") and f"firmware {adapter['firmware']}"]
    is_active = port["state"] == "ACTIVE"
    states = ", ".join(filter(None, [port["state"] or "unknown", port["phys_state"]]))
    place: list[str | Span] = [name for name in (port["fabric"], port["transport"]) if name][:1]
    is_measured = any(port[f"{name}_total"] is not None for name in NIC.error_counters)
    return [
        [*named(state, port, port_name(port)), Span(", ".join(filter(None, details)), "faint")],
        port["netdev"],
        port["state"] if is_active else Span(states, "warn"),
        measured(port["rate_gbps"], "{:g} Gb/s"),
        [*place, Span(port["fabric_id"] or "unknown subnet", "faint")]
        if is_active
        else Span("nothing" if port["state"] else "unknown", "faint"),
        traffic_cell(port, "tx"),
        traffic_cell(port, "rx"),
        CommaList([*_errors(port)] or [Span("none" if is_measured else "not measured", "faint")]),
    ]


def traffic_cell(port: Row, way: str) -> Cell:
    if f"{way}_bytes" in port["saturated"]:
        return Span("counter stuck", "warn")
    return None if (mbps := port[f"{way}_mbps"]) is None else Span(bit_rate(mbps))


def _errors(port: Row) -> Iterator[Span]:
    for name in sorted(NIC.error_counters, key=lambda name: not port[name]):
        total, meaning = port[f"{name}_total"], NIC.metrics[name].meaning
        if name in port["saturated"]:
            yield Span(f"{name} {total:,} (stuck at its limit)", "warn", meaning)
        elif port[name]:
            yield Span(f"{name} {total or 0:,} (growing: +{port[name]:,})", "bad", meaning)
        elif total:
            yield Span(f"{name} {total:,}", "plain", meaning)
