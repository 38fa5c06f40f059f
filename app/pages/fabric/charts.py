"""Charts of a check's noise and message sizes, and of a node's trend over checks."""

from collections.abc import Sequence
from datetime import timedelta

import altair as alt
import pandas as pd
import streamlit as st

from rackpulse.analysis.checks.formatting import figure, title
from rackpulse.app.components.charts import value_axis
from rackpulse.app.components.style import COLOURS, GREY, LINK, RED
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.components.time_axis import time_axis
from rackpulse.model.checks import UNITS, Check, Test
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import size
from rackpulse.presentation.periods import format_time
from rackpulse.system.logs import printable

_HEIGHT_PX = 260
_SIZE_LABEL = (
    "datum.value >= pow(2, 30) ? datum.value / pow(2, 30) + ' GiB'"
    " : datum.value >= pow(2, 20) ? datum.value / pow(2, 20) + ' MiB'"
    " : datum.value >= 1024 ? datum.value / 1024 + ' KiB' : datum.value + ' B'"
)


def show_noise(check: Check) -> None:
    summary = next((one for one in check.summaries if one.test == "noise"), None)
    figures = [one for one in check.figures if one.test == "noise" and one.value is not None]
    if not summary or not figures:
        return
    points = pd.DataFrame(
        {"node": printable(one.node), "value": one.value, "is_slow": bool(one.is_slow)} for one in figures
    )
    value = _result_axis("noise")
    dots = _points(alt.Chart(points)).encode(
        alt.X("node:N", title=None, sort=None).axis(labelOverlap=True),
        value,
        tooltip=["node:N", alt.Tooltip("value:Q", title="efficiency", format=".3f")],
    )
    rules = [
        alt.Chart(pd.DataFrame({"value": [level]})).mark_rule(color=colour, strokeDash=dash).encode(value)
        for level, colour, dash in [(summary.usual, GREY, [1, 0]), (summary.node_limit, RED, [4, 4])]
        if level is not None
    ]
    hint = "Higher is quieter. The grey line is the usual value"
    hint += "." if summary.node_limit is None else ", and a node under the dashed line is noisy."
    _show_chart(title("noise"), hint, alt.LayerChart(layer=[*rules, dots], height=_HEIGHT_PX))


def show_curve(rows: Sequence[Row]) -> None:
    """Chart one test on one device against the size of its messages."""
    test = rows[0]["test"]
    points = pd.DataFrame(
        {
            "line": _curve_name(row),
            "size_bytes": row["size_bytes"],
            "size": size(row["size_bytes"]),
            "value": row["value"],
            "result": result_text(test, row["value"]),
        }
        for row in rows
    )
    names = list(points["line"].unique())
    powers = range(rows[0]["size_bytes"].bit_length() - 1, rows[-1]["size_bytes"].bit_length())
    ticks = [2**power for power in powers[:: 1 + len(powers) // 16]]
    sizes = alt.X("size_bytes:Q", title="Message size").scale(type="log", base=2, nice=False, padding=12)
    legend = alt.Legend(orient="bottom", labelLimit=400) if any(names) else None
    curves = alt.Chart(points, height=_HEIGHT_PX + 120).mark_line(point=True, strokeWidth=1.5)
    chart = curves.encode(
        sizes.axis(values=ticks, labelExpr=_SIZE_LABEL),
        value_axis(UNITS[test]),
        alt.Color("line:N", title=None, legend=legend).scale(domain=names, range=COLOURS),
        tooltip=["size:N", "result:N", *(["line:N"] if any(names) else [])],
    )
    _show_chart(title(test, rows[0]["device"]), "By the size of the messages.", chart)


def _curve_name(row: Row) -> str:
    pair = " and ".join(filter(None, [row["node"], row["peer"]]))
    ways = "both directions together" if row["directions"] == 2 else ""
    return printable(", ".join(filter(None, [row["operation"], pair, ways])))


def show_series(heading: str, hint: str, test: Test, rows: Sequence[Row]) -> None:
    """Chart a node's medians. The axis includes the limit, so a healthy node's scatter looks small."""
    points = pd.DataFrame(
        {
            **{name: row[name] for name in ("ts", "value", "usual", "node_limit")},
            "is_slow": bool(row["is_slow"]),
            "check": printable(row["check_id"]) + ("" if row["is_complete"] else " (interrupted)"),
            "started": format_time(row["ts"]),
            "median": result_text(test, row["value"]),
            "its usual": result_text(test, row["usual"]),
        }
        for row in rows
    )
    points = points.astype(dict.fromkeys(["value", "usual", "node_limit"], float))
    margin = max((rows[-1]["ts"] - rows[0]["ts"]) / 25, timedelta(minutes=1))
    tooltip = [alt.Tooltip(f"{name}:N") for name in ("check", "started", "median", "its usual")]
    time = time_axis(rows[0]["ts"] - margin, rows[-1]["ts"] + margin)
    base = alt.Chart(points).encode(time, tooltip=tooltip)
    layers = [
        base.mark_line(color=GREY, point={"color": GREY, "size": 20}).encode(_result_axis(test, "usual")),
        base.mark_line(color=RED, strokeDash=[4, 4], strokeWidth=1).encode(_result_axis(test, "node_limit")),
        base.mark_tick(color=RED, orient="horizontal", size=10).encode(_result_axis(test, "node_limit")),
        base.mark_line(color=LINK).encode(_result_axis(test)),
        _points(base).encode(_result_axis(test)),
        base.transform_filter("!isValid(datum.value)")
        .mark_text(text="\N{MULTIPLICATION SIGN} failed", color=RED, fontWeight="bold", dy=-8)
        .encode(y=alt.value("height")),
    ]
    _show_chart(heading, hint, alt.LayerChart(layer=layers, height=_HEIGHT_PX))


def _points(chart: alt.Chart) -> alt.Chart:
    """Draw points. Slow ones differ in shape as well as in colour, for colour-blind readers."""
    is_slow = alt.when(alt.datum.is_slow)
    marked: alt.Chart = chart.mark_point(filled=True, opacity=1).encode(
        color=is_slow.then(alt.value(RED)).otherwise(alt.value(LINK)),
        shape=is_slow.then(alt.value("triangle")).otherwise(alt.value("circle")),
        size=is_slow.then(alt.value(140)).otherwise(alt.value(50)),
    )
    return marked


def _result_axis(test: Test, column: str = "value") -> alt.Y:
    unit = "efficiency" if test == "noise" else UNITS[test]
    return value_axis(unit, column).scale(zero=False, padding=16)


def result_text(test: Test, value: float | None) -> str:
    return "failed" if value is None else figure(test, value)


def _show_chart(heading: str, hint: str, chart: alt.Chart | alt.LayerChart) -> None:
    """Show a chart under a heading that is escaped, since it may hold a device's name."""
    with st.container(gap="xsmall"):
        show_line(Span(heading, "strong"), Span(hint, "faint"))
        st.altair_chart(chart, width="stretch")
