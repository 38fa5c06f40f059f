"""The node's headline figures."""

from collections.abc import Callable, Iterator

import streamlit as st

from rackpulse.analysis.backlog import caught_up_to, is_delayed
from rackpulse.analysis.clocks import Clocks
from rackpulse.analysis.nodes import NodeState
from rackpulse.app.components.figures import Figure, show_figures
from rackpulse.app.components.tables import show_line
from rackpulse.app.pages.node.cells import staleness
from rackpulse.model.catalogue import CPU, GPU
from rackpulse.model.liveness import is_stale
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import age, clock_skew, counted, size
from rackpulse.presentation.periods import format_time

_NOT_MEASURED = {
    "simulated": "This node is simulated: none of its figures was measured.",
    "imported": "This node's latest figures were imported from a file.",
}


def show_origin(summary: Row) -> None:
    if summary["origin"] in _NOT_MEASURED:
        st.info(_NOT_MEASURED[summary["origin"]])


def show_headline(summary: Row, state: NodeState, clocks: Clocks) -> None:
    skew, seen_at = clocks.skew(summary["node"]), summary["last_seen"] - clocks.skew(summary["node"])
    seen = f"Last seen {age(summary['last_seen'], state.node_now)}"
    host = state.host or {}
    facts = [
        summary["cores"] and counted(summary["cores"], "core"),
        host.get("product"),
        host.get("cpu_model"),
    ]
    show_line(" · ".join(filter(None, [f"{seen}, at {format_time(seen_at)}", *facts])))
    last = f"this node's last figures are from {age(summary['last_seen'], state.node_now)}"
    if is_stale(summary["last_seen"], state.tick_s, state.as_of):
        st.warning(f"Stale: {last}.")
    elif is_delayed(clocks, summary["node"]) and not caught_up_to(clocks):  # Else the frame has said it.
        st.warning(f"Delayed: {last}, and later ones are still being stored.")
    if skew:
        st.warning(
            f"This node has its {clock_skew(skew)}, and its samples, events and logs are dated by it: the "
            f"last says {format_time(summary['last_seen'])}. Check its time service (`chronyc tracking`)."
        )
    show_figures(_figures(state))


def _figures(state: NodeState) -> Iterator[Figure]:
    def figure(
        label: str, row: Row | None, column: str, show: Callable[[float], str], note: Callable[[Row], str]
    ) -> Figure:
        if row is None or row[column] is None:
            return Figure(label, None, "not measured")
        stale = staleness(state, row)
        notes = ", ".join(filter(None, [note(row), stale]))
        return Figure(label, show(row[column]), notes, "warn" if stale else "plain")

    def loads(row: Row) -> str:
        return " · ".join(
            f"{span} min {row[f'load{span}']:.1f}" for span in (5, 15) if row[f"load{span}"] is not None
        )

    cpu = next(iter(state.latest[CPU]), None)
    yield figure(
        "Cores busy", cpu, "busy_cores", "{:.1f}".format, lambda row: f"of {row['cores'] or 'unknown'}"
    )
    yield figure(
        "RAM in use",
        cpu,
        "mem_used_bytes",
        size,
        lambda row: f"of {size(total) if (total := row['mem_total_bytes']) else 'unknown'}",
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
            yield Figure("GPUs free", None, f"of {cards}; not known now")
        else:
            yield Figure("GPUs free", str(state.free_gpus), f"of {cards}")
