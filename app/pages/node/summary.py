"""The top of the node page: its headline figures, alerts, failed collectors and events."""

from collections.abc import Callable, Iterator

import streamlit as st

from rackpulse.analysis.alerts.formatting import lasted, rule_title, sentence, state_text, with_responses
from rackpulse.analysis.alerts.search import RECENT
from rackpulse.analysis.clocks import Clocks, caught_up_to, is_delayed
from rackpulse.analysis.nodes import NodeSnapshot
from rackpulse.app.components.cluster import cluster_now
from rackpulse.app.components.links import alert_link
from rackpulse.app.components.tables import Cell, Span, Stat, show_line, show_records, show_stats
from rackpulse.app.pages.alerts.cells import alert_tone, node_alerts_link, show_alerts
from rackpulse.app.pages.node.cells import SOURCE_TONES, staleness
from rackpulse.model.catalogue import CPU, GPU, SOURCE
from rackpulse.model.gpus.xids import event_name
from rackpulse.model.liveness import is_stale
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import ALARMING_SOURCE_STATES, age, clock_skew, counted, duration, size
from rackpulse.presentation.periods import format_time, to_second, zone_name

_CAUSES_WITH_DETAILS = ("consequence", "unknown")


def show_summary(summary: Row, state: NodeSnapshot, clocks: Clocks) -> None:
    skew, seen_at = clocks.skew(summary["node"]), summary["last_seen"] - clocks.skew(summary["node"])
    seen_ago, host = age(summary["last_seen"], state.node_now), state.host or {}
    cores = summary["cores"] and counted(summary["cores"], "core")
    seen = f"Last seen {seen_ago}, at {format_time(seen_at)}"
    show_line(" · ".join(filter(None, [seen, cores, host.get("product"), host.get("cpu_model")])))
    last = f"this node's last figures are from {seen_ago}"
    if summary["node"] in cluster_now().powered_down:
        st.info(f"The scheduler has powered this node down: {last}.")
    elif is_stale(summary["last_seen"], state.tick_s, state.as_of):
        st.warning(f"Stale: {last}.")
    elif is_delayed(clocks, summary["node"]) and not caught_up_to(clocks):  # Else every page says so.
        st.warning(f"Delayed: {last}, and later ones are still being stored.")
    if skew:
        st.warning(
            f"This node has its {clock_skew(skew)}, and its samples, events and logs are dated by it: the "
            f"last says {format_time(summary['last_seen'])}. Check its time service (`chronyc tracking`)."
        )
    show_stats(_stats(state))


def _stats(state: NodeSnapshot) -> Iterator[Stat]:
    def stat(label: str, row: Row, column: str, show: Callable[[float], str], note: str) -> Stat:
        if row.get(column) is None:
            return Stat(label, None, "not measured")
        stale = staleness(state, row)
        notes = ", ".join(filter(None, [note, stale]))
        return Stat(label, show(row[column]), notes, "warn" if stale else "plain")

    def of_size(total_bytes: int | None) -> str:
        return f"of {size(total_bytes) if total_bytes else 'unknown'}"

    cpu, inlet, disk = next(iter(state.latest[CPU]), {}), state.inlet or {}, state.fullest_filesystem or {}
    loads = [f"{span} min {load:.1f}" for span in (5, 15) if (load := cpu.get(f"load{span}")) is not None]
    yield stat("Cores busy", cpu, "busy_cores", "{:.1f}".format, f"of {cpu.get('cores') or 'unknown'}")
    yield stat("RAM in use", cpu, "mem_used_bytes", size, of_size(cpu.get("mem_total_bytes")))
    yield stat("Load", cpu, "load1", "{:.1f}".format, " · ".join(loads))
    yield stat("Inlet air", inlet, "temp_c", "{:.0f} °C".format, inlet.get("label") or "")
    yield stat(
        "Disk free", disk, "free_bytes", size, f"{of_size(disk.get('total_bytes'))} on {disk.get('mount')}"
    )
    if gpus := max(len(state.latest[GPU]), len(state.gpus)):
        if state.free_gpus is None:
            yield Stat("GPUs free", None, f"of {gpus}; not known now")
        else:
            yield Stat("GPUs free", str(state.free_gpus), f"of {gpus}")


def show_problems(node: str, state: NodeSnapshot) -> None:
    advised = set()
    for alert in state.alerts:
        if alert.state == "firing":
            title = Span(rule_title(alert.rule), alert_tone(alert), link=alert_link(alert))
            since = Span(f"{alert.severity}, {state_text(alert)} for {lasted(alert, state.now)}.", "faint")
            action = "" if (alert.device, alert.action) in advised else alert.action
            advised.add((alert.device, alert.action))
            show_line(title, since, sentence(with_responses(alert.summary, alert)), Span(action, "faint"))
    for source in state.latest[SOURCE]:
        if source["state"] in ALARMING_SOURCE_STATES:
            label = Span(f"{source['source']} source {source['state']}", SOURCE_TONES[source["state"]])
            show_line(label, f"{source['reason']}.", Span(source["fix"], "faint"))
    if resolved := [alert for alert in state.alerts if alert.state == "resolved"]:
        with st.expander(f"{counted(len(resolved), 'alert')} resolved in the last {duration(RECENT)}"):
            show_alerts(resolved, state.now)
            show_line(Span("All alerts of this node", link=node_alerts_link(node)))
    if state.events:
        st.subheader("Latest events", anchor=False)
        show_records(map(_event_record, state.events))
        if left_out := state.events[0]["rows_in_all"] - len(state.events):
            st.caption(f"{counted(left_out, 'earlier row')} left out. The view `events` has them all.")


def _event_record(event: Row) -> dict[str, Cell]:
    details = event["message"] if event["cause"] in _CAUSES_WITH_DETAILS else ""
    return {
        f"Last ({zone_name()})": to_second(event["ts"]),
        "Device": f"GPU {event['device']}" if event["uuid"] else event["device"],
        "Event": Span(event_name(event), "plain" if event["is_harmless"] else "bad", event["message"]),
        "That day": counted(event["count"], "time"),
        "Meaning": [event["meaning"] or event["message"], Span(details, "faint")],
        "Action": event["action"] or "",
    }
