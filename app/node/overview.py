"""The node as a whole: its headline figures, what is wrong with it, its host and its sources."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import streamlit as st

from rackpulse.analysis.nodes import NodeState
from rackpulse.analysis.queries import Row
from rackpulse.analysis.wording import counted, duration, is_stale, size
from rackpulse.app.node.cells import named, staleness
from rackpulse.app.tables import Cell, Span, Tone, measured, show_line, show_table
from rackpulse.model.catalogue import CPU, FILESYSTEM, GPU, SOURCE

_NOT_MEASURED = {
    "simulated": "This node is simulated: none of its figures was measured.",
    "imported": "This node's latest figures were imported from a file.",
}
_SOURCE_TONES: dict[str, Tone] = {
    "ok": "plain",
    "paused": "warn",
    "denied": "warn",
    "failed": "bad",
    "stalled": "bad",
}


class _Figure(NamedTuple):
    label: str
    value: str = "\N{EN DASH}"
    note: str = "not measured"


def show_headline(summary: Row, state: NodeState) -> None:
    age = state.now - summary["last_seen"]
    seen = f"Last seen {duration(age)} {'ago' if age.total_seconds() > -1 else 'ahead of this clock'}"
    host = state.host or {}
    facts = [
        summary["cores"] and counted(summary["cores"], "core"),
        host.get("product"),
        host.get("cpu_model"),
    ]
    show_line(" · ".join(filter(None, [f"{seen}, at {summary['last_seen']:%Y-%m-%d %H:%M:%S} UTC", *facts])))
    if summary["origin"] in _NOT_MEASURED:
        st.info(_NOT_MEASURED[summary["origin"]])
    if is_stale(summary["last_seen"], state.tick_s, state.now):
        st.warning(
            f"Stale: nothing has come from this node for {duration(age)}. These are its last known figures."
        )
    figures = list(_figures(state))
    for column, figure in zip(st.columns(len(figures)), figures, strict=True):
        with column.container(gap=None):
            st.metric(figure.label, figure.value)
            show_line(Span(figure.note, "warn" if "stale: " in figure.note else "faint"))


def _figures(state: NodeState) -> Iterator[_Figure]:
    def figure(
        label: str, row: Row | None, column: str, shown: Callable[[float], str], note: Callable[[Row], str]
    ) -> _Figure:
        if row is None or row[column] is None:
            return _Figure(label)
        return _Figure(label, shown(row[column]), ", ".join(filter(None, [note(row), staleness(state, row)])))

    def loads(row: Row) -> str:
        return " · ".join(
            f"{span} min {row[f'load{span}']:.1f}" for span in (5, 15) if row[f"load{span}"] is not None
        )

    cpu = next(iter(state.latest[CPU]), None)
    yield figure(
        "Cores busy", cpu, "busy_cores", "{:.1f}".format, lambda row: f"of {row['cores'] or 'unknown'}"
    )
    yield figure(
        "RAM in use", cpu, "mem_used_bytes", size, lambda row: f"of {size(row['mem_total_bytes'] or 0)}"
    )
    yield figure("Load", cpu, "load1", "{:.1f}".format, loads)
    yield figure("Inlet air", state.inlet, "temp_c", "{:.0f} °C".format, lambda row: row["label"] or "")
    yield figure(
        "Disk free",
        state.fullest_filesystem,
        "free_bytes",
        size,
        lambda row: f"of {size(row['total_bytes'])} on {row['mount']}",
    )
    if cards := max(len(state.latest[GPU]), len(state.cards)):
        if state.free_gpus is None:
            yield _Figure("GPUs free", note=f"of {cards}; not known now")
        else:
            yield _Figure("GPUs free", str(state.free_gpus), f"of {cards}")


def show_trouble(state: NodeState) -> None:
    for alert in state.alerts:
        tone: Tone = "bad" if alert["severity"] == "critical" else "warn"
        show_line(
            Span(f"{alert['severity']} alert", tone), f"{alert['summary']}.", Span(alert["action"], "faint")
        )
    for source in state.latest[SOURCE]:
        if source["state"] in ("paused", "failed", "stalled"):
            label = Span(f"{source['source']} source {source['state']}", _SOURCE_TONES[source["state"]])
            show_line(label, f"{source['reason']}.", Span(source["fix"], "faint"))
    if state.events:
        st.subheader("Latest events", anchor=False)
        show_table(
            ["Last (UTC)", "Device", "Event", "That day", "Meaning", "Action"], map(_event_row, state.events)
        )


def _event_row(event: Row) -> list[Cell]:
    name = {"xid": f"Xid {event['code']}", "sxid": f"SXid {event['code']}"}.get(
        event["kind"], event["kind"].replace("_", " ")
    )
    is_harmless = event["cause"] in ("application", "consequence") or event["kind"] == "device_added"
    return [
        f"{event['ts']:%Y-%m-%d %H:%M:%S}",
        f"GPU {event['device']}" if event["uuid"] else event["device"],
        Span(name, "plain" if is_harmless else "bad", event["message"]),
        counted(event["count"], "time"),
        event["meaning"] or event["message"],
        event["action"] or "",
    ]


def show_host(state: NodeState) -> None:
    if filesystems := state.latest[FILESYSTEM]:
        st.subheader("Disks", anchor=False)
        rows: list[list[Cell]] = [
            [
                named(state, row, row["mount"]),
                [row["type"] or "", *([Span("read-only", "warn")] if row["read_only"] else [])],
                *(measured(row[column], size) for column in ("used_bytes", "free_bytes", "total_bytes")),
            ]
            for row in filesystems
        ]
        show_table(["Mount", "Type", "Used", "Free", "Size"], rows)
    if not state.latest[SOURCE] and not state.host:
        return
    with st.expander("What the agent measures, and the host's versions"):
        sources: list[list[Cell]] = [
            [
                named(state, row, row["source"]),
                Span(row["state"], _SOURCE_TONES.get(row["state"], "faint")),
                row["reason"],
                row["fix"],
            ]
            for row in state.latest[SOURCE]
        ]
        show_table(["Source", "State", "Not measured", "Fix"], sources)
        if host := state.host:
            fields = {
                "Vendor": "vendor",
                "BIOS": "bios",
                "Kernel": "kernel",
                "NUMA nodes": "numa_nodes",
                "Agent": "agent_version",
            }
            show_table(list(fields), [[host[name] and str(host[name]) for name in fields.values()]])
