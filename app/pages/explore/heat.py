"""Series as the strips of a heat map."""

import altair as alt
import pandas as pd

from rackpulse.analysis.explore.answer import Answer
from rackpulse.app.components.colours import HEAT_SCHEME
from rackpulse.app.components.time_axis import WHEN, time_axis, when
from rackpulse.app.pages.explore.figures import axis_unit, named_points

MOST_STRIPS = 300
MOST_STEPS = 120
_LABEL_PX = 14
_TALLEST_PX = 24
_SCREEN_PX = 600


def heat_map(answer: Answer, *, is_before: bool) -> tuple[alt.Chart, int] | None:
    """With its height. Both periods have the same strips and colours, and what was not measured is blank."""
    points, named = named_points(answer)
    names, low, high = list(named.values()), points["value"].min(), points["value"].max()
    unit, per = axis_unit(answer, points["value"].max())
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
    strip_px = min(max(_SCREEN_PX // len(names), 3), _TALLEST_PX)
    labelled = names[:: -(-_LABEL_PX // strip_px)]
    # Temperatures and clocks differ by little, far from zero.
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
    chart: alt.Chart = (
        alt.Chart(cells)
        .mark_rect(aria=False, x2Offset=0.5)  # Or rounding leaves seams that look like gaps.
        .encode(
            time_axis(answer.plan.since, answer.plan.until),
            alt.X2("end:T"),
            alt.Y("series:N", title=None)
            .scale(domain=names, paddingInner=0.08 if strip_px >= _LABEL_PX else 0)
            .axis(values=labelled, labelLimit=240, labelOverlap=False, grid=False),
            alt.Color("value:Q", title=unit or None, legend=legend).scale(scheme=HEAT_SCHEME, domain=domain),
            opacity=alt.when(alt.datum.is_partial).then(alt.value(0.45)).otherwise(alt.value(1)),
            tooltip=tooltip,
        )
    )
    return chart, strip_px * len(names)
