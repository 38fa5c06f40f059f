"""The Explore page, which charts the history of any metric and shows the SQL behind the chart."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.explore import formatting
from rackpulse.analysis.explore.absence import Absence
from rackpulse.analysis.explore.answer import Answer, ChartLimits, explore, views_for
from rackpulse.analysis.explore.metrics import DEFAULT_VIEWS, default_metric
from rackpulse.analysis.explore.question import Question, parse_question
from rackpulse.app.components.cluster import known_nodes
from rackpulse.app.components.controls import warn_of_unknown_nodes
from rackpulse.app.components.links import link
from rackpulse.app.components.period import chosen_bounds, set_period
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.explore import charts, marks, table
from rackpulse.app.pages.explore.controls import DisplayOptions, parse_display, show_controls
from rackpulse.app.pages.explore.zoom import follow_zoom, show_zoomable
from rackpulse.presentation.layouts import SIMULATED
from rackpulse.system.errors import RackpulseError

_REFRESH_S = 30


def chart_limits(question: Question, display: DisplayOptions) -> ChartLimits:
    if display.is_heat_map:
        return ChartLimits(charts.MOST_HEAT_STEPS, charts.MOST_STRIPS, with_peaks=False)
    with_peaks = display.with_peaks and bool(formatting.peak_name(question))
    return ChartLimits(charts.MOST_LINE_STEPS, charts.MOST_COLOURED_LINES, with_peaks)


def show_answer(answer: Answer, display: DisplayOptions, views: set[str]) -> None:
    if answer.absence:
        _show_absence(answer.absence)
    else:
        _show_charts(answer, display)
        table.show_series(answer)
        table.show_downloads(answer, views)
        if display.with_marks and answer.marks:
            with st.expander("Alerts and job starts", key="explore marks listed"):
                marks.show_marks(answer.marks)
    show_line("The query behind the chart:", Span("Open in SQL", link=link("sql", q=answer.sql)))
    st.code(answer.sql, language="sql", wrap_lines=True)


def _show_absence(absence: Absence) -> None:
    st.info("There is nothing to draw.")
    show_line(absence.reason)
    if absence.period and st.button("Go there", on_click=set_period, args=absence.period):
        st.rerun()  # The time picker is outside the fragment.


def _show_charts(answer: Answer, display: DisplayOptions) -> None:
    question, plan, limits = answer.question, answer.plan, chart_limits(answer.question, display)
    above = marks.mark_layers(answer) if display.with_marks else []
    method = [formatting.source(plan), formatting.statistic(question, plan)]
    st.caption(" ".join([*method, *formatting.caveats(question, plan)]))
    if not display.is_heat_map:
        layers = charts.line_layers(answer, limits.with_peaks)
        show_zoomable([*layers, *above], charts.LINES_HEIGHT_PX, "lines")
    elif now := charts.heat_map(answer, is_before=False):
        show_zoomable([now[0], *above], now[1], "heat")
        if before := charts.heat_map(answer, is_before=True):
            shift = formatting.length(plan.shift.total_seconds())
            st.caption(f"{shift} earlier, on the same axis and scale:")
            show_zoomable([before[0]], before[1], "heat before")
    notes = _legend(answer, display, limits) + ([marks.LEGEND] if above else [])
    st.caption(" ".join([*notes, "Drag to zoom in."]))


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


def first_metric() -> str:
    with opened(DEFAULT_VIEWS) as connection:
        return default_metric(connection)


@live(_REFRESH_S)
def show_exploration(question: Question, display: DisplayOptions) -> None:
    follow_zoom()
    now = datetime.now(UTC)
    since, until = chosen_bounds(now)
    with opened(views := views_for(question, since, until)) as connection:
        answer = explore(connection, question, since, until, now, chart_limits(question, display))
    if answer.is_simulated:
        st.info(SIMULATED)
    if question.on and not answer.absence:
        warn_of_unknown_nodes(question.on, known_nodes())
    show_answer(answer, display, views)


st.title("Explore", anchor=False)
metric = st.query_params.get("metric") or first_metric()
show_controls(metric)
parameters = st.query_params.to_dict() | {"metric": metric}
try:
    asked = parse_question(parameters), parse_display(parameters)
except RackpulseError as error:
    st.error("This choice cannot be drawn.")
    st.text(str(error))
else:
    show_exploration(*asked)
