"""The Explore page's two kinds of chart: lines and a heat map."""

from datetime import timedelta

import altair as alt
import pandas as pd
from natsort import natsorted

from rackpulse.analysis.explore.answer import Answer
from rackpulse.analysis.explore.formatting import exact_duration, series_name
from rackpulse.app.components.charts import human_unit, isolated, tooltip_rules
from rackpulse.app.components.style import COLOURS, GREY, HEAT_SCHEME
from rackpulse.app.components.time_axis import WHEN, time_axis, when
from rackpulse.presentation.formatting import amount
from rackpulse.system.logs import printable

_LABEL_PX = 14
_CHARACTER_PX, _MAX_LABEL_PX, _SYMBOL_PX, _AXIS_PX = 8, 220, 35, 70
_MAX_STRIP_PX = 24
_SCREEN_PX = 600


def with_unit(value: float, unit: str) -> str:
    """Format a value in the unit in which it reads best."""
    unit, per = human_unit(unit, abs(value))
    return f"{amount(value / per)}{'' if unit == '%' else ' '}{unit}".strip()


def _axis_unit(answer: Answer, peak: float) -> tuple[str, float]:
    """Return the unit for the axis, and its size in the metric's own unit."""
    unit, per = human_unit(answer.question.metric.unit, peak)
    if answer.question.metric.kind == "increase":
        unit = f"{unit} per {exact_duration(answer.plan.step_s)}".strip()
    return unit, per


def _named_points(answer: Answer) -> tuple[pd.DataFrame, list[str]]:
    """Return the points with a `series` column, and the series' names in natural order."""
    points = answer.series.points.to_pandas()
    drawn = set(points["id"].unique().tolist())
    names = {
        one["id"]: printable(series_name(answer.question, one))
        for one in answer.series.summaries
        if one["id"] in drawn
    }
    points["series"] = points.pop("id").map(names)
    return points, natsorted(names.values())


def line_layers(answer: Answer, with_peaks: bool) -> list[alt.Chart]:
    points, names = _named_points(answer)
    others = answer.series.others.to_pandas() if answer.series.others else None
    top = max(points["peak" if with_peaks else "value"].max(), 0 if others is None else others["high"].max())
    unit, per = _axis_unit(answer, top)
    texts = _tooltip_texts(answer, points, names, with_peaks)
    points[["value", "peak"]] /= per
    # A count over part of a step would look like a drop, so it is drawn apart from its line.
    points = points.sort_values(["series", "is_before", "ts"])
    points["stretch"] += points["is_partial"].cumsum()
    whole, partial = points[~points["is_partial"]], points[points["is_partial"] & ~points["is_before"]]
    now, before = whole[~whole["is_before"]], whole[whole["is_before"]]

    time = time_axis(answer.plan.since, answer.plan.until)
    scale = alt.Scale(domain=[0, 1]) if not top else alt.Scale()
    axis = alt.Axis(format="~s" if top / per >= 1e6 else ",~f", tickCount=6)

    def y(column: str) -> alt.Y:
        return alt.Y(f"{column}:Q", title=unit or None, axis=axis, scale=scale)

    entry_px = min(_CHARACTER_PX * max(map(len, names)), _MAX_LABEL_PX) + _SYMBOL_PX
    columns = alt.ExprRef(f"clamp(floor((containerSize()[0] - {_AXIS_PX}) / {entry_px}), 1, 4)")
    legend = alt.Legend(
        orient="bottom", columns=columns, labelLimit=_MAX_LABEL_PX, symbolType="stroke", symbolOpacity=1
    )
    colour = alt.Color("series:N", title=None, legend=None if answer.question.by == "all" else legend)
    colour = colour.scale(domain=names, range=COLOURS)

    def layer(rows: pd.DataFrame, column: str = "value") -> alt.Chart:
        chart: alt.Chart = alt.Chart(rows).encode(time, y(column), colour, detail="stretch:N")
        return chart

    layers = []
    if others is not None:
        others[["low", "high"]] /= per
        span = alt.Chart(others).mark_area(color=GREY, opacity=0.15, aria=False)
        layers.append(span.encode(time, y("low"), alt.Y2("high:Q"), detail="stretch:N"))
    if with_peaks:
        peaks = layer(now, "peak")
        if len(names) == 1:
            layers.append(peaks.mark_area(opacity=0.15, aria=False).encode(alt.Y2("value:Q")))
        layers.append(peaks.mark_line(strokeWidth=0.75, opacity=0.35, aria=False))
        layers.append(layer(isolated(now, "series"), "peak").mark_circle(size=14, opacity=0.35, aria=False))
    if not before.empty:
        layers.append(layer(before).mark_line(strokeWidth=1.25, strokeDash=[4, 3], opacity=0.8, aria=False))
        layers.append(
            layer(isolated(before, "series")).mark_point(shape="cross", size=20, opacity=0.6, aria=False)
        )
    step_count = (answer.plan.until - answer.plan.since) // timedelta(seconds=answer.plan.step_s)
    return [
        *layers,
        layer(now).mark_line(strokeWidth=1.75),
        layer(isolated(now, "series")).mark_circle(size=26, opacity=1),
        layer(partial).mark_point(size=30, strokeWidth=1.25, opacity=1),
        tooltip_rules(texts, names, time, max(3, 1200 // max(60, step_count)), type="nominal"),
    ]


def _tooltip_texts(answer: Answer, points: pd.DataFrame, names: list[str], with_peaks: bool) -> pd.DataFrame:
    """Return a row for each step, with a text for each series."""
    unit = answer.question.metric.unit
    steps: dict[pd.Timestamp, dict[str, str]] = {}
    for point in points.sort_values("is_before").itertuples():
        step = steps.setdefault(point.ts, dict.fromkeys(names, "\N{EN DASH}"))
        text = with_unit(point.value, unit) + (" in part of a step" if point.is_partial else "")
        if point.is_before:
            step[point.series] += f"; before {text}"
        else:
            bound = "at most" if answer.question.stat == "total" else "peak"
            peak = f", {bound} {with_unit(point.peak, unit)}" if with_peaks else ""
            step[point.series] = text + peak
    return pd.DataFrame.from_dict(steps, orient="index")


def heat_map(answer: Answer, *, is_before: bool) -> tuple[alt.Chart, int] | None:
    """Return the heat map of one period, and its height. Both periods share their strips and colours."""
    points, names = _named_points(answer)
    low, high = points["value"].min(), points["value"].max()
    unit, per = _axis_unit(answer, high)
    cells = points[points["is_before"] == is_before]
    if cells.empty:
        return None
    steps = cells["ts"].drop_duplicates()
    cells = cells[["ts", "series", "is_partial"]].assign(
        end=cells["ts"] + pd.Timedelta(seconds=answer.plan.step_s),
        when=cells["ts"].map(dict(zip(steps, when(steps - answer.plan.shift * is_before), strict=True))),
        value=cells["value"] / per,
        peak=cells["peak"] / per,
    )
    strip_px = min(max(_SCREEN_PX // len(names), 3), _MAX_STRIP_PX)
    labelled = names[:: -(-_LABEL_PX // strip_px)]
    # Temperatures and clocks vary little and are far from zero, so their scale does not start at zero.
    least = low if answer.question.metric.unit in ("°C", "MHz") and low < high else min(low, 0)
    domain = [float(least / per), float(high / per) if high > least else float(least / per + 1)]
    tooltip = [
        alt.Tooltip("series:N", title="Of"),
        WHEN,
        alt.Tooltip("value:Q", title=unit or "Value", format=",.4~r"),
    ]
    if answer.question.stat not in ("max", "total"):
        tooltip.append(alt.Tooltip("peak:Q", title="Peak", format=",.4~r"))
    legend = alt.Legend(format="~s" if high / per >= 1e4 else ",~f", gradientLength=120)
    # Without the offset, rounding leaves false gaps.
    strips: alt.Chart = alt.Chart(cells).mark_rect(aria=False, x2Offset=0.5)
    chart = strips.encode(
        time_axis(answer.plan.since, answer.plan.until),
        alt.X2("end:T"),
        alt.Y("series:N", title=None)
        .scale(domain=names, paddingInner=0.08 if strip_px >= _LABEL_PX else 0)
        .axis(values=labelled, labelLimit=240, labelOverlap=False, grid=False),
        alt.Color("value:Q", title=unit or None, legend=legend).scale(scheme=HEAT_SCHEME, domain=domain),
        opacity=alt.when(alt.datum.is_partial).then(alt.value(0.45)).otherwise(alt.value(1)),
        tooltip=tooltip,
    )
    return chart, strip_px * len(names)
