"""The HTML of the overview's heat map: a linked tile for each node, with a stripe for each device.

It is plain HTML because a chart of 16,000 marks is slow, and its marks cannot link to the nodes.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import groupby

from rackpulse.analysis.alerts.formatting import rule_title
from rackpulse.analysis.alerts.search import needs_attention
from rackpulse.analysis.overview.heat import DeviceValues, HeatMetric, summarised
from rackpulse.app.components.links import node_link
from rackpulse.app.components.style import HEAT_COLOURS
from rackpulse.app.components.tables import anchor, as_html
from rackpulse.model.rows import Row
from rackpulse.system.logs import printable

EACH = "each"
_MOST_NAMED = 48
# Each layout is the most nodes that it suits, the tiles in a row, and the height of a tile.
_LAYOUTS = [(320, 16, "20px"), (1024, 32, "15px"), (float("inf"), 32, "9px")]
_UNMEASURED = "#0000"


def node_tiles(
    heat: HeatMetric, nodes: Sequence[Row], by_node: Mapping[str, DeviceValues], summary: str, tab: str = ""
) -> str:
    """Draw tiles that link to this `tab` of their node. A node missing from `by_node` is not measured."""
    is_named = len(nodes) <= _MOST_NAMED
    tiles = [_tile(heat, node, by_node.get(node["node"], {}), summary, is_named, tab) for node in nodes]
    if is_named:
        return f'<div class="rp-heat rp-named">{"".join(tiles)}</div>'
    columns, height = next((columns, height) for most, columns, height in _LAYOUTS if len(nodes) <= most)
    rows = (
        f"<small>{as_html(node['node'])}</small>" * (index % columns == 0) + tile
        for index, (node, tile) in enumerate(zip(nodes, tiles, strict=True))
    )
    return f'<div class="rp-heat" style="--columns: {columns}; --height: {height}">{"".join(rows)}</div>'


def legend(heat: HeatMetric) -> str:
    levels = "".join(
        f'<span><i style="background: {_colour(heat, level)}"></i>{level:,}</span>' for level in heat.levels
    )
    return (
        f'<div class="rp-heat-key"><span>From</span>{levels}<span>{escape(heat.unit)}</span>'
        '<span><i class="rp-hatched"></i>silent or not measured</span>'
        '<span><i class="rp-alerted"></i>an alert is firing</span></div>'
    )


def format_value(heat: HeatMetric, value: float | None) -> str:
    if value is None:
        return "not measured"
    return f"{value:,.0f}{'' if heat.unit == '%' else ' '}{heat.unit}".strip()


def _tile(heat: HeatMetric, node: Row, devices: DeviceValues, summary: str, is_named: bool, tab: str) -> str:
    values = list(devices.values()) if summary == EACH else [summarised(devices, summary)]
    alerts = [rule_title(alert.rule) for alert in node["alerts"] if needs_attention(alert)]
    absence = "silent" if node["is_silent"] else "delayed" if node["is_delayed"] else ""
    lines = [
        f"{node['node']} is {absence}" if absence else node["node"],
        *dict.fromkeys(alerts),
        *(f"{device or heat.title}: {format_value(heat, value)}" for device, value in devices.items()),
    ]
    classes = " ".join(["rp-hatched"] + ["rp-alerted"] * bool(alerts))
    style = f"--stripes: linear-gradient(90deg, {', '.join(_gradient_stops(heat, values or [None]))})"
    label = ""
    if is_named:
        style += f"; --count: {len(values) or 1}"
        of_all = "highest" if heat.counts_errors else "mean"
        value = summarised(devices, of_all if summary == EACH else summary)
        figure = absence or ("\N{EN DASH}" if value is None else format_value(heat, value))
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
