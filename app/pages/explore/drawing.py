"""Shows an answer's charts and their notes, on the Explore page, where a drag zooms, or on the Saved page."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import altair as alt
import streamlit as st

from rackpulse.analysis.explore import formatting
from rackpulse.analysis.explore.answer import Answer, ChartLimits
from rackpulse.analysis.explore.question import Question
from rackpulse.app.components.period import set_period
from rackpulse.app.components.style import COLOURS
from rackpulse.app.pages.explore import charts, marks
from rackpulse.app.pages.explore.controls import DisplayOptions

_MAX_LINE_STEPS, _MAX_HEAT_STEPS, _MAX_STRIPS = 360, 120, 300
_LINES_HEIGHT_PX = 360
_MIN_ZOOM = timedelta(seconds=10)
_ZOOMS, _HAS_ZOOMED = "explore zooms", "explore has zoomed"
# Hides the chart's own data table, which has only its first layer, scaled and without a unit.
_HIDE_CHART_DATA = """<style>
[data-testid="stElementToolbarButton"]:has([aria-label="Show data"]) { display: none }
</style>"""


def chart_limits(question: Question, display: DisplayOptions) -> ChartLimits:
    if display.is_heat_map:
        return ChartLimits(_MAX_HEAT_STEPS, _MAX_STRIPS, with_peaks=False)
    with_peaks = display.with_peaks and bool(formatting.peak_name(question))
    return ChartLimits(_MAX_LINE_STEPS, len(COLOURS), with_peaks)


def show_charts(answer: Answer, display: DisplayOptions, *, is_zoomable: bool) -> None:
    def show(layers: Sequence[alt.Chart], height_px: int, name: str) -> None:
        if is_zoomable:
            _show_zoomable(layers, height_px, name)
        else:
            st.altair_chart(_layered(layers, height_px), width="stretch")

    question, plan, limits = answer.question, answer.plan, chart_limits(answer.question, display)
    above = marks.mark_layers(answer) if display.with_marks else []
    method = [formatting.source_caption(plan), formatting.statistic_caption(question, plan)]
    st.caption(" ".join([*method, *formatting.caveats(question, plan)]))
    if not display.is_heat_map:
        layers = charts.line_layers(answer, limits.with_peaks)
        show([*layers, *above], _LINES_HEIGHT_PX, "lines")
    elif now := charts.heat_map(answer, is_before=False):
        show([now[0], *above], now[1], "heat")
        if before := charts.heat_map(answer, is_before=True):
            shift = formatting.exact_duration(plan.shift.total_seconds())
            st.caption(f"{shift} earlier, on the same axis and scale:")
            show([before[0]], before[1], "heat before")
    notes = _legend(answer, display, limits) + ([marks.LEGEND] if above else [])
    st.caption(" ".join([*notes, *(["Drag to zoom in."] if is_zoomable else [])]))
    st.html(_HIDE_CHART_DATA)


def _legend(answer: Answer, display: DisplayOptions, limits: ChartLimits) -> list[str]:
    question, points, count = answer.question, answer.series.points, len(answer.series.summaries)
    notes = []
    if count > limits.most_series:
        rest = "" if display.is_heat_map else " The grey band spans the rest; a heat map shows more."
        notes.append(formatting.ranking_caption(question, limits.most_series, count) + rest)
    if limits.with_peaks:
        notes.append(f"Faint is the {formatting.peak_name(question)}.")
    elif display.is_heat_map and question.stat != "max" and not question.is_count:
        notes.append("Blank cells were not measured. Choose the maximum to see short spikes.")
    if any(points["is_partial"].to_pylist()):
        mark = "A pale cell" if display.is_heat_map else "A ring"
        notes.append(f"{mark} counts less or more time than a step: it is still open, or borders on a gap.")
    if question.compare and not any(points["is_before"].to_pylist()):
        notes.append("The period before has no samples of these series.")
    elif question.compare and not display.is_heat_map:
        notes.append(f"Dashed is {formatting.exact_duration(answer.plan.shift.total_seconds())} earlier.")
    return notes


def _layered(layers: Sequence[alt.Chart], height_px: int) -> alt.LayerChart:
    return alt.LayerChart(
        layer=list(layers),
        height=height_px,
        autosize=alt.AutoSizeParams(type="fit-x", contains="padding"),
        # Tens of thousands of cells would stall the browser as SVG.
        usermeta={"embedOptions": {"renderer": "canvas"}},
    )


def _show_zoomable(layers: Sequence[alt.Chart], height_px: int, name: str) -> None:
    # One selection follows the pointer. The other is made on release, so a pause in a drag does not zoom.
    dragged = alt.selection_interval("dragged", encodings=["x"], translate=False, zoom=False)
    released = alt.selection_interval(
        "released",
        encodings=["x"],
        on="[pointerdown, window:pointerup] > pointerup",
        translate=False,
        zoom=False,
        mark=alt.BrushConfig(fillOpacity=0, strokeOpacity=0),
    )
    chart = _layered([layers[0].add_params(dragged, released), *layers[1:]], height_px)
    zooms = st.session_state.get(_ZOOMS, 0)
    key = f"explore {name} {zooms}"  # A new key drops the selection.
    st.altair_chart(
        chart, width="stretch", key=key, on_select=lambda: _zoom(key, zooms), selection_mode="released"
    )


def follow_zoom() -> None:
    """Rerun the whole page after a zoom, because the time picker is outside the chart's fragment."""
    if st.session_state.pop(_HAS_ZOOMED, False):
        st.rerun()


def _zoom(key: str, zooms: int) -> None:
    if zooms != st.session_state.get(_ZOOMS, 0):
        return  # After a stall, the browser repeats a selection that was already applied.
    ends_ms = st.session_state[key]["selection"].get("released", {}).get("ts", [])
    if len(ends_ms) == 2:
        since, until = sorted(datetime.fromtimestamp(round(end_ms / 1000), UTC) for end_ms in ends_ms)
        set_period(since, max(until, since + _MIN_ZOOM))
        st.session_state[_ZOOMS] = zooms + 1
        st.session_state[_HAS_ZOOMED] = True
