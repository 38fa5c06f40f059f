"""What is wrong with the node: its alerts, its failed sources and its events."""

import streamlit as st

from rackpulse.analysis.alerts.formatting import lasted, rule_title, sentence, standing
from rackpulse.analysis.alerts.search import RECENT
from rackpulse.analysis.nodes import NodeState
from rackpulse.app.components.links import alert_link
from rackpulse.app.components.tables import Cell, Span, show_line, show_table
from rackpulse.app.pages.alerts.cells import alerts_of_node, show_alerts, tone
from rackpulse.app.pages.node.cells import SOURCE_TONES
from rackpulse.model.catalogue import SOURCE
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import ALARMING_SOURCE_STATES, counted, duration
from rackpulse.presentation.periods import to_second, zone_name

_TOLD_IN_MESSAGE = ("consequence", "unknown")


def show_trouble(node: str, state: NodeState) -> None:
    advised = set()
    for alert in state.alerts:
        if alert.state == "firing":
            title = Span(rule_title(alert.rule), tone(alert), link=alert_link(alert))
            since = Span(f"{alert.severity}, {standing(alert)} for {lasted(alert, state.now)}.", "faint")
            action = "" if (alert.device, alert.action) in advised else alert.action
            advised.add((alert.device, alert.action))
            show_line(title, since, sentence(alert.summary), Span(action, "faint"))
    for source in state.latest[SOURCE]:
        if source["state"] in ALARMING_SOURCE_STATES:
            label = Span(f"{source['source']} source {source['state']}", SOURCE_TONES[source["state"]])
            show_line(label, f"{source['reason']}.", Span(source["fix"], "faint"))
    if resolved := [alert for alert in state.alerts if alert.state == "resolved"]:
        with st.expander(f"{counted(len(resolved), 'alert')} resolved in the last {duration(RECENT)}"):
            show_alerts(resolved, state.now)
            show_line(Span("All alerts of this node", link=alerts_of_node(node)))
    if state.events:
        st.subheader("Latest events", anchor=False)
        show_table(
            [f"Last ({zone_name()})", "Device", "Event", "That day", "Meaning", "Action"],
            map(_event_row, state.events),
        )
        if left_out := state.events[0]["rows_in_all"] - len(state.events):
            st.caption(f"{counted(left_out, 'earlier row')} left out. The view `events` has them all.")


def _event_row(event: Row) -> list[Cell]:
    name = {"xid": f"Xid {event['code']}", "sxid": f"SXid {event['code']}"}.get(
        event["kind"], event["kind"].replace("_", " ")
    )
    return [
        to_second(event["ts"]),
        f"GPU {event['device']}" if event["uuid"] else event["device"],
        Span(name, "plain" if event["is_harmless"] else "bad", event["message"]),
        counted(event["count"], "time"),
        [
            event["meaning"] or event["message"],
            Span(event["message"] if event["cause"] in _TOLD_IN_MESSAGE else "", "faint"),
        ],
        event["action"] or "",
    ]
