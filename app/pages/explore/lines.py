"""Series as lines."""

import altair as alt
import pandas as pd

from rackpulse.analysis.explore.answer import Answer
from rackpulse.app.components.colours import COLOURS, GREY
from rackpulse.app.components.time_axis import WHEN, time_axis, when
from rackpulse.app.pages.explore.figures import axis_unit, figure, named_points

MOST_LINES = len(COLOURS)
MOST_STEPS = 360
HEIGHT = 360


def line_layers(answer: Answer, with_peaks: bool) -> list[alt.Chart]:
    points, names = named_points(answer)
    others = answer.series.others.to_pandas() if answer.series.others else None
    top = max(points["peak" if with_peaks else "value"].max(), 0 if others is None else others["high"].max())
    unit, per = axis_unit(answer, top)
    tips = _tooltips(answer, points, list(names.values()), with_peaks)
    points[["value", "peak"]] /= per
    # A count over part of a step is no drop: it stands apart from its line.
    points = points.sort_values(["series", "is_before", "ts"])
    points["stretch"] += points["is_partial"].cumsum()
    whole, partial = points[~points["is_partial"]], points[points["is_partial"] & ~points["is_before"]]
    now, before = whole[~whole["is_before"]], whole[whole["is_before"]]

    time = time_axis(answer.plan.since, answer.plan.until)
    scale = alt.Scale(domain=[0, 1]) if not top else alt.Scale()
    axis = alt.Axis(format="~s" if top / per >= 1e6 else ",~f", tickCount=6)

    def y(column: str) -> alt.Y:
        return alt.Y(f"{column}:Q", title=unit or None, axis=axis, scale=scale)

    legend = alt.Legend(orient="bottom", columns=4, labelLimit=220, symbolType="stroke", symbolOpacity=1)
    colour = alt.Color("series:N", title=None, legend=None if answer.question.by == "all" else legend)
    colour = colour.scale(domain=list(names.values()), range=COLOURS)

    def layer(rows: pd.DataFrame, column: str = "value") -> alt.Chart:
        chart: alt.Chart = alt.Chart(rows).encode(time, y(column), colour, detail="stretch:N")
        return chart

    def alone(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[~rows.duplicated(["series", "stretch"], keep=False)]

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
        layers.append(layer(alone(now), "peak").mark_circle(size=14, opacity=0.35, aria=False))
    if not before.empty:
        layers.append(layer(before).mark_line(strokeWidth=1.25, strokeDash=[4, 3], opacity=0.8, aria=False))
        layers.append(layer(alone(before)).mark_point(shape="cross", size=20, opacity=0.6, aria=False))
    return [
        *layers,
        layer(now).mark_line(strokeWidth=1.75),
        layer(alone(now)).mark_circle(size=26, opacity=1),
        layer(partial).mark_point(size=30, strokeWidth=1.25, opacity=1),
        tips.encode(time),
    ]


def _tooltips(answer: Answer, points: pd.DataFrame, names: list[str], with_peaks: bool) -> alt.Chart:
    """One unseen mark a step, with all lines' values."""
    unit = answer.question.metric.unit
    fields = {name: f"line{index}" for index, name in enumerate(names)}  # Vega would parse a name.
    steps: dict[pd.Timestamp, dict[str, str]] = {}
    for point in points.sort_values("is_before").itertuples():
        step = steps.setdefault(point.ts, dict.fromkeys(fields.values(), "\N{EN DASH}"))
        text = figure(point.value, unit) + (" in part of a step" if point.is_partial else "")
        if point.is_before:
            step[fields[point.series]] += f"; before {text}"
        else:
            bound = "at most" if answer.question.stat == "total" else "peak"
            step[fields[point.series]] = text + (
                f", {bound} {figure(point.peak, unit)}" if with_peaks else ""
            )
    rows = pd.DataFrame([{"ts": ts} | texts for ts, texts in steps.items()])
    rows["when"] = when(rows["ts"])
    tooltip = [WHEN, *(alt.Tooltip(f"{fields[one]}:N", title=one) for one in names)]
    chart: alt.Chart = alt.Chart(rows).mark_rule(
        opacity=0, strokeWidth=max(3, 1200 // _steps(answer)), aria=False
    )
    return chart.encode(tooltip=tooltip)


def _steps(answer: Answer) -> int:
    return max(60, int((answer.plan.until - answer.plan.since).total_seconds()) // answer.plan.step_s)
