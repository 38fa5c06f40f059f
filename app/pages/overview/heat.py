"""The overview's heat map with its controls, and the devices with the highest and lowest values."""

from collections.abc import Sequence

import streamlit as st

from rackpulse.analysis.overview.heat import HEATS, SUMMARIES, HeatMetric, heat_by_node, heats_of, ranking
from rackpulse.analysis.overview.present import Cluster
from rackpulse.app.components.cluster import chosen_cluster
from rackpulse.app.components.controls import choose_option, choose_segment, node_filter
from rackpulse.app.components.links import link, node_link
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import CommaList, Span, show_line, show_pairs
from rackpulse.app.pages.overview.tiles import EACH, format_value, legend, node_tiles
from rackpulse.model.catalogue import CPU, GPU, NIC
from rackpulse.model.rows import Row

_REFRESH_S, _EXTREMES = 15, 5
_WHEN = {"current": "now", "past": "then"}
_NO_GPUS = "No node reports a GPU. If one should, `rackpulse doctor` on it says why it does not."


@live(_REFRESH_S)
def show_heat() -> None:
    cluster = chosen_cluster()
    if not cluster.nodes or cluster.state == "unsampled":
        return
    st.subheader(f"Heat map, {_WHEN.get(cluster.state, 'as last known')}", anchor=False)
    with st.container(horizontal=True):
        options = {heat.title: {"metric": name} for name, heat in heats_of(cluster).items()}
        heat = HEATS[options[choose_option("Metric", options, width=230)]["metric"]]
        summary = choose_segment("Of a node's devices", "of", [EACH, *SUMMARIES], disabled=heat.family is CPU)
        is_chosen = node_filter({node["node"] for node in cluster.nodes})
    with opened(heat.views(cluster.resolution), heat.columns) as connection:
        by_node = heat_by_node(connection, heat, cluster)
    by_node = {node: devices for node, devices in by_node.items() if is_chosen(node)}
    nodes = [
        node
        for node in cluster.nodes
        if node["node"] in by_node or (is_chosen(node["node"]) and _should_have(node, heat, cluster))
    ]
    tab = "history" if cluster.is_past else ""
    if nodes:
        st.html(node_tiles(heat, nodes, by_node, summary, tab) + legend(heat))
        _show_extremes(heat, ranking(by_node), tab)
    else:
        st.info("No node with such devices matches.")
    if heat.column == "util_pct" and any(None in devices.values() for devices in by_node.values()):
        st.caption(
            "A card that is split by MIG does not report how busy it is. Its node's page has each part."
        )
    kind = ("rdma" if cluster.has("rdma_ports") else "netdev") if heat.family is NIC else None
    history = link("explore", metric=heat.metric, kind=kind, by="node", on=st.query_params.get("on"))
    show_line(
        Span(f"{heat.method(cluster.resolution)} A tile leads to its node.", "faint"),
        Span("History in Explore", link=history),
    )
    if not cluster.has("gpus"):
        st.caption(_NO_GPUS)


def _should_have(node: Row, heat: HeatMetric, cluster: Cluster) -> bool:
    """Say whether a node should have a value. If so, it gets a hatched tile even when it has none."""
    devices = "gpus" if heat.family is GPU else "rdma_ports"
    return heat.family is CPU or bool(node[devices]) or (node["is_silent"] and not cluster.has(devices))


def _show_extremes(heat: HeatMetric, ranked: Sequence[tuple[str, str, float]], tab: str) -> None:
    def listed(some: Sequence[tuple[str, str, float]]) -> CommaList:
        return CommaList(
            [
                Span(f"{node} {device}".strip() + f": {format_value(heat, value)}", link=node_link(node, tab))
                for node, device, value in some[:_EXTREMES]
            ]
        )

    if heat.counts_errors:
        if growing := [one for one in reversed(ranked) if one[2]]:
            show_pairs([(f"Most, of {len(growing):,}", listed(growing))])
    elif len(ranked) > _EXTREMES:
        show_pairs([("Highest", listed(ranked[::-1])), ("Lowest", listed(ranked))])
