"""The overview's heat map: a linked tile for each node with a stripe for each device, and the extremes."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import groupby

import streamlit as st

from rackpulse.analysis.alerts.formatting import rule_title
from rackpulse.analysis.alerts.search import needs_attention
from rackpulse.analysis.overview.heat import (
    HEATS,
    SUMMARIES,
    DeviceValues,
    HeatMetric,
    heat_by_node,
    heats_of,
    ranking,
    summarised,
)
from rackpulse.analysis.overview.present import Cluster
from rackpulse.app.components.cluster import chosen_cluster
from rackpulse.app.components.controls import choose_option, choose_segment, node_filter
from rackpulse.app.components.links import link, node_link
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.style import HEAT_COLOURS
from rackpulse.app.components.tables import CommaList, Span, anchor, as_html, show_line, show_pairs
from rackpulse.model.catalogue import CPU, GPU, NIC
from rackpulse.model.jobs.node_states import POWERED_DOWN
from rackpulse.model.rows import Row
from rackpulse.system.logs import printable

_EXTREMES = 5
_WHEN = {"current": "now", "past": "then"}
_NO_GPUS = "No node reports a GPU. If one should, `rackpulse doctor` on it says why it does not."

EACH = "each"
_MAX_NAMED = 48
# For up to so many nodes: the number of tiles in a row, and the height of a tile.
_LAYOUTS = [(320, 16, "20px"), (1024, 32, "15px"), (float("inf"), 32, "9px")]
_UNMEASURED = "#0000"


@live(every_s=15)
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
        st.html(node_tiles(heat, nodes, by_node, summary, tab) + _legend(heat))
        _show_extremes(heat, ranking(by_node), tab)
    else:
        st.info("No node with such devices matches.")
    if heat.column == "util_pct" and any(None in devices.values() for devices in by_node.values()):
        st.caption(
            "A GPU that is split by MIG does not report how busy it is. Its node's page has each part."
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
        spans = [
            Span(f"{node} {device}".strip() + f": {_format(heat, value)}", link=node_link(node, tab))
            for node, device, value in some[:_EXTREMES]
        ]
        return CommaList(spans)

    if heat.counts_errors:
        if growing := [one for one in reversed(ranked) if one[2]]:
            show_pairs([(f"Most, of {len(growing):,}", listed(growing))])
    elif len(ranked) > _EXTREMES:
        show_pairs([("Highest", listed(ranked[::-1])), ("Lowest", listed(ranked))])


def node_tiles(
    heat: HeatMetric, nodes: Sequence[Row], by_node: Mapping[str, DeviceValues], summary: str, tab: str = ""
) -> str:
    """Draw tiles that link to this `tab` of their node. A node missing from `by_node` is not measured.

    They are plain HTML because a chart of 16,000 marks is slow, and its marks cannot link to the nodes.
    """
    is_named = len(nodes) <= _MAX_NAMED
    tiles = [_tile(heat, node, by_node.get(node["node"], {}), summary, is_named, tab) for node in nodes]
    if is_named:
        return f'<div class="rp-heat rp-named">{"".join(tiles)}</div>'
    columns, height = next((columns, height) for most, columns, height in _LAYOUTS if len(nodes) <= most)
    rows = (
        f"<small>{as_html(node['node'])}</small>" * (index % columns == 0) + tile
        for index, (node, tile) in enumerate(zip(nodes, tiles, strict=True))
    )
    return f'<div class="rp-heat" style="--columns: {columns}; --height: {height}">{"".join(rows)}</div>'


def _legend(heat: HeatMetric) -> str:
    levels = "".join(
        f'<span><i style="background: {_colour(heat, level)}"></i>{level:,}</span>' for level in heat.levels
    )
    return (
        f'<div class="rp-heat-key"><span>From</span>{levels}<span>{escape(heat.unit)}</span>'
        '<span><i class="rp-hatched"></i>silent or not measured</span>'
        '<span><i class="rp-alerted"></i>an alert is firing</span></div>'
    )


def _format(heat: HeatMetric, value: float | None) -> str:
    if value is None:
        return "not measured"
    return f"{value:,.0f}{'' if heat.unit == '%' else ' '}{heat.unit}".strip()


def _tile(heat: HeatMetric, node: Row, devices: DeviceValues, summary: str, is_named: bool, tab: str) -> str:
    values = list(devices.values()) if summary == EACH else [summarised(devices, summary)]
    alerts = [rule_title(alert.rule) for alert in node["alerts"] if needs_attention(alert)]
    absence = "silent" if node["is_silent"] else "delayed" if node["is_delayed"] else ""
    absence = POWERED_DOWN if node["is_powered_down"] else absence
    lines = [
        f"{node['node']} is {absence}" if absence else node["node"],
        *dict.fromkeys(alerts),
        *(f"{device or heat.title}: {_format(heat, value)}" for device, value in devices.items()),
    ]
    classes = "rp-hatched rp-alerted" if alerts else "rp-hatched"
    style = f"--stripes: linear-gradient(90deg, {', '.join(_gradient_stops(heat, values or [None]))})"
    label = ""
    if is_named:
        style += f"; --count: {len(values) or 1}"
        of_all = "highest" if heat.counts_errors else "mean"
        value = summarised(devices, of_all if summary == EACH else summary)
        figure = absence or ("\N{EN DASH}" if value is None else _format(heat, value))
        label = f"<small><span>{as_html(node['node'])}</span><span>{figure}</span></small>"
    tip = escape("\n".join(map(printable, lines)))
    return anchor(
        node_link(node["node"], tab), f'{label}<i class="{classes}" style="{style}"></i>', f'title="{tip}"'
    )


def _gradient_stops(heat: HeatMetric, values: Sequence[float | None]) -> Iterator[str]:
    done = 0
    for colour, alike in groupby(_colour(heat, value) for value in values):
        done += len(list(alike))
        yield f"{colour} 0 {100 * done / len(values):.4g}%"


def _colour(heat: HeatMetric, value: float | None) -> str:
    """Colour the first level darkest and take the others from the light end, so that one error stands out."""
    if value is None:
        return _UNMEASURED
    level = bisect_right(heat.levels, round(value))
    return HEAT_COLOURS[0 if level <= 1 else level - 1 - len(heat.levels)]
