"""The nodes, and the history of a chosen one."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import streamlit as st
from duckdb import DuckDBPyConnection

import rackpulse
from rackpulse.analysis.history import list_nodes, node_history, resolution_for
from rackpulse.app.charts import Plot, history_chart
from rackpulse.model.catalogue import CPU, GPU, NIC, Family
from rackpulse.system.errors import RackpulseError

_REFRESH_S = 10
_SPANS = {
    "5 min": timedelta(minutes=5),
    "15 min": timedelta(minutes=15),
    "1 h": timedelta(hours=1),
    "24 h": timedelta(days=1),
    "7 d": timedelta(days=7),
    "30 d": timedelta(days=30),
}
_SECTIONS = {
    CPU: (
        "CPU and memory",
        [
            Plot("Busy cores", "busy_cores"),
            Plot("Memory in use", "mem_used_bytes"),
            Plot("Load over 1 minute", "load1"),
            Plot("Package power", "pkg_power_w"),
        ],
    ),
    GPU: (
        "GPUs",
        [
            Plot("Busy", "util_pct"),
            Plot("Memory in use", "mem_used_bytes"),
            Plot("Power", "power_w"),
            Plot("Temperature", "temp_c"),
        ],
    ),
    NIC: ("Network and RDMA", [Plot("Sent", "tx_mbps"), Plot("Received", "rx_mbps")]),
}


def show_nodes(nodes: pa.Table) -> None:
    table = nodes.to_pandas()
    table["mem_total_bytes"] /= 2**30
    columns = {
        "node": st.column_config.TextColumn("Node"),
        "last_seen": st.column_config.DatetimeColumn("Last seen (UTC)", format="YYYY-MM-DD HH:mm:ss"),
        "cores": st.column_config.NumberColumn("Cores"),
        "mem_total_bytes": st.column_config.NumberColumn("Memory", format="%.0f GiB"),
        "gpus": st.column_config.NumberColumn("GPUs"),
        "rdma_ports": st.column_config.NumberColumn("RDMA ports"),
        "firing_alerts": st.column_config.NumberColumn("Firing alerts"),
        "origin": st.column_config.TextColumn("Origin"),
    }
    height = min(35 * len(table) + 38, 283)
    st.dataframe(table[list(columns)], column_config=columns, hide_index=True, height=height, placeholder="")


def choose_node(names: list[str]) -> str | None:
    # Binding the widget to the URL would quietly show another node for a link to an unknown one.
    asked = st.query_params.get("node", names[0])
    chosen = st.selectbox(
        "Node",
        names,
        index=names.index(asked) if asked in names else None,
        key="chosen_node",
        on_change=lambda: st.query_params.update(node=st.session_state.chosen_node or names[0]),
    )
    if chosen is None:
        st.warning("The store has no node of this name:")
        st.text(asked)
    return chosen


def show_section(connection: DuckDBPyConnection, family: Family, node: str, span: timedelta) -> bool:
    """Draw the family's charts, and say whether the node has any."""
    heading, plots = _SECTIONS[family]
    now = datetime.now(UTC)
    rows = node_history(connection, family, node, [plot.column for plot in plots], now, span)
    measured = [plot for plot in plots if rows[plot.column].null_count < rows.num_rows]
    if not measured:
        return False
    st.subheader(heading, anchor=False)
    cells = st.columns(2)
    for index, plot in enumerate(measured):
        cells[index % 2].altair_chart(history_chart(rows, family, plot, now - span, now), width="stretch")
    if unmeasured := [plot.title.lower() for plot in plots if plot not in measured]:
        st.caption(f"Not measured: {', '.join(unmeasured)}.")
    return True


@st.fragment(run_every=_REFRESH_S)
def show_page() -> None:
    try:
        with rackpulse.connect() as connection:
            show_store(connection)
    except RackpulseError as error:
        st.error("The store cannot be read.")
        st.text(str(error))


def show_store(connection: DuckDBPyConnection) -> None:
    nodes = list_nodes(connection)
    if not nodes.num_rows:
        st.info("No samples yet. They appear within seconds of starting an agent and a processor.")
        return
    if "simulated" in nodes["origin"].to_pylist():
        st.info("This store holds simulated nodes: their figures were never measured.")
    show_nodes(nodes)
    left, right = st.columns(2)
    with left:
        node = choose_node(nodes["node"].to_pylist())
    label = right.segmented_control(
        "Range", list(_SPANS), default="15 min", required=True, key="range", bind="query-params"
    )
    if node is None:
        return
    span = _SPANS[label]
    st.caption(f"Showing {resolution_for(span).label}. Times are UTC.")
    drawn = [show_section(connection, family, node, span) for family in _SECTIONS]
    if not any(drawn):
        st.warning("This node has no samples in this range. Choose a longer one, or check its agent.")


st.title("Nodes", anchor=False)
show_page()
