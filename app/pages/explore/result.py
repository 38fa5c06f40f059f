"""An answer: its chart, what the chart means, its figures and its SQL."""

import streamlit as st

from rackpulse.analysis.explore import formatting
from rackpulse.analysis.explore.absence import Absence
from rackpulse.analysis.explore.answer import Answer, Canvas
from rackpulse.analysis.explore.question import Question
from rackpulse.app.components.links import link
from rackpulse.app.components.period import set_period
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.explore import heat, lines, marks, table
from rackpulse.app.pages.explore.controls import Look
from rackpulse.app.pages.explore.download import show_downloads
from rackpulse.app.pages.explore.zoom import show_zoomable


def canvas_for(question: Question, look: Look) -> Canvas:
    if look.is_heat_map:
        return Canvas(heat.MOST_STEPS, heat.MOST_STRIPS, with_peaks=False)
    return Canvas(
        lines.MOST_STEPS, lines.MOST_LINES, look.with_peaks and bool(formatting.peak_name(question))
    )


def show_answer(answer: Answer, look: Look, views: set[str]) -> None:
    if answer.absence:
        _show_absence(answer.absence)
    else:
        _show_charts(answer, look)
        table.show_series(answer)
        if (count := len(answer.series.summaries)) > table.MOST_ROWS:
            st.caption(f"Listed are {table.MOST_ROWS} of {count:,} series. The SQL gives all.")
        show_downloads(answer, views)
        if look.with_marks and answer.marks:
            with st.expander("Alerts and job starts", key="explore marks listed"):
                marks.show_marks(answer.marks)
    show_line("The query behind the chart:", Span("Open in SQL", link=link("sql", q=answer.sql)))
    st.code(answer.sql, language="sql", wrap_lines=True)


def _show_absence(absence: Absence) -> None:
    st.info("There is nothing to draw.")
    show_line(absence.reason)
    if absence.period and st.button("Go there", on_click=set_period, args=absence.period):
        st.rerun()  # The time picker is outside the fragment.


def _show_charts(answer: Answer, look: Look) -> None:
    question, plan, canvas = answer.question, answer.plan, canvas_for(answer.question, look)
    above = marks.mark_layers(answer) if look.with_marks else []
    st.caption(
        " ".join(
            [
                formatting.source(plan),
                formatting.statistic(question, plan),
                *formatting.caveats(question, plan),
            ]
        )
    )
    if not look.is_heat_map:
        show_zoomable([*lines.line_layers(answer, canvas.with_peaks), *above], lines.HEIGHT, "lines")
    elif now := heat.heat_map(answer, is_before=False):
        show_zoomable([now[0], *above], now[1], "heat")
        if before := heat.heat_map(answer, is_before=True):
            st.caption(
                f"{formatting.length(plan.shift.total_seconds())} earlier, on the same axis and scale:"
            )
            show_zoomable([before[0]], before[1], "heat before")
    st.caption(" ".join([*_key(answer, look, canvas), *([marks.KEY] if above else []), "Drag to zoom in."]))


def _key(answer: Answer, look: Look, canvas: Canvas) -> list[str]:
    question, points, count = answer.question, answer.series.points, len(answer.series.summaries)
    notes = []
    if count > canvas.most_series:
        rest = "" if look.is_heat_map else " The grey band spans the rest; a heat map shows more."
        notes.append(formatting.choice(question, canvas.most_series, count) + rest)
    if canvas.with_peaks:
        notes.append(f"Faint is the {formatting.peak_name(question)}.")
    elif look.is_heat_map and question.stat != "max" and not question.is_count:
        notes.append("Blank was not measured. Choose the maximum to see short spikes.")
    if any(points["is_partial"].to_pylist()):
        mark = "A pale cell" if look.is_heat_map else "A ring"
        notes.append(f"{mark} counts less or more time than a step: it is still open, or borders on a gap.")
    if question.compare and not any(points["is_before"].to_pylist()):
        notes.append("The period before has no samples of these series.")
    elif question.compare and not look.is_heat_map:
        notes.append(f"Dashed is {formatting.length(answer.plan.shift.total_seconds())} earlier.")
    return notes
