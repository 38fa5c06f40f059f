"""Draws an answer's charts with the notes that explain them, on the Explore page and where it is pinned."""

from collections.abc import Sequence

import altair as alt
import streamlit as st

from rackpulse.analysis.explore import formatting
from rackpulse.analysis.explore.answer import Answer, ChartLimits
from rackpulse.analysis.explore.question import Question
from rackpulse.app.pages.explore import charts, marks
from rackpulse.app.pages.explore.controls import DisplayOptions

# Hides the chart's own data table, which has only its first layer, scaled and without a unit.
_HIDE_CHART_DATA = """<style>
[data-testid="stElementToolbarButton"]:has([aria-label="Show data"]) { display: none }
</style>"""


def chart_limits(question: Question, display: DisplayOptions) -> ChartLimits:
    if display.is_heat_map:
        return ChartLimits(charts.MOST_HEAT_STEPS, charts.MOST_STRIPS, with_peaks=False)
    with_peaks = display.with_peaks and bool(formatting.peak_name(question))
    return ChartLimits(charts.MOST_LINE_STEPS, charts.MOST_COLOURED_LINES, with_peaks)


def show_charts(answer: Answer, display: DisplayOptions, *, is_zoomable: bool) -> None:
    def show(layers: Sequence[alt.Chart], height_px: int, name: str) -> None:
        if is_zoomable:
            charts.show_zoomable(layers, height_px, name)
        else:
            st.altair_chart(charts.layered(layers, height_px), width="stretch")

    question, plan, limits = answer.question, answer.plan, chart_limits(answer.question, display)
    above = marks.mark_layers(answer) if display.with_marks else []
    method = [formatting.source(plan), formatting.statistic(question, plan)]
    st.caption(" ".join([*method, *formatting.caveats(question, plan)]))
    if not display.is_heat_map:
        layers = charts.line_layers(answer, limits.with_peaks)
        show([*layers, *above], charts.LINES_HEIGHT_PX, "lines")
    elif now := charts.heat_map(answer, is_before=False):
        show([now[0], *above], now[1], "heat")
        if before := charts.heat_map(answer, is_before=True):
            shift = formatting.length(plan.shift.total_seconds())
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
        notes.append(formatting.choice(question, limits.most_series, count) + rest)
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
        notes.append(f"Dashed is {formatting.length(answer.plan.shift.total_seconds())} earlier.")
    return notes
