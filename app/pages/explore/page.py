"""The Explore page, which charts the history of any metric and shows the SQL behind the chart."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
import streamlit as st

from rackpulse.analysis.explore import formatting
from rackpulse.analysis.explore.absence import Absence
from rackpulse.analysis.explore.answer import MAX_SERIES, Answer, explore, series_table, views_for
from rackpulse.analysis.explore.metrics import DEFAULT_VIEWS, default_metric
from rackpulse.analysis.explore.question import Question, parse_question
from rackpulse.analysis.explore.sql import counts_shares
from rackpulse.app.components.cluster import known_nodes
from rackpulse.app.components.controls import show_download_buttons, warn_of_unknown_nodes
from rackpulse.app.components.links import job_link, link, node_link
from rackpulse.app.components.period import chosen_bounds, range_of_imports, set_period
from rackpulse.app.components.save_form import show_save_form
from rackpulse.app.components.store import current_access, live, opened
from rackpulse.app.components.tables import Cell, Span, measured, show_line, show_records, stopping_on_error
from rackpulse.app.pages.explore import charts, marks
from rackpulse.app.pages.explore.controls import DisplayOptions, parse_display, show_controls
from rackpulse.app.pages.explore.drawing import chart_limits, follow_zoom, show_charts
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import duration_s
from rackpulse.presentation.layouts import SIMULATED
from rackpulse.presentation.periods import format_iso_time, format_time
from rackpulse.presentation.table_files import as_csv, as_parquet
from rackpulse.system.errors import repeated_after_damage

_MAX_ROWS = 24


def show_series(answer: Answer) -> None:
    question, plan = answer.question, answer.plan
    main = "sum" if question.is_count else "mean"
    is_of_steps = question.stat == "total" or question.metric.kind == "increase"
    is_mean = question.stat in ("mean", "total") and question.metric.kind != "increase"
    mean = "Mean" if is_mean and not counts_shares(question, plan) else "Mean of the steps"
    newest = max(summary["last_ts"] for summary in answer.series.summaries)

    def cell(value: float | None) -> str | Span:
        return measured(value, lambda known: charts.with_unit(known, question.metric.unit))

    def record(summary: Row) -> dict[str, Cell]:
        cells: dict[str, Cell] = {
            "Series": Span(formatting.series_name(question, summary), link=_link(question.by, summary)),
            "Sum" if question.is_count else mean: cell(summary[main]),
        }
        if plan.shift:
            compared, before = cell(summary["compared"]), cell(summary["before"])
            cells |= {"Compared": compared, "Before": before, "Change": _change(summary)}
        cells["Highest step" if is_of_steps else "Peak"] = cell(summary["peak"])
        ended = Span(f"at {format_time(summary['last_ts'])}", "faint") if summary["last_ts"] < newest else ""
        return cells | {"Last step": [cell(summary["last"]), ended]}

    listed = sorted(answer.series.summaries[:_MAX_ROWS], key=lambda summary: -summary[main])
    show_records(map(record, listed))
    st.caption(formatting.period_caption(plan))
    if (count := len(answer.series.summaries)) > _MAX_ROWS:
        st.caption(f"Listed are {_MAX_ROWS} of {count:,} series. The SQL gives all.")


def _change(summary: Row) -> str | Span:
    if summary["change_pct"] is None and summary["before"] and summary["compared"] is not None:
        now, before = (duration_s(summary[name]) for name in ("compared_s", "before_s"))
        return Span(f"not comparable: {now} sampled, and {before} before", "faint")
    return measured(summary["change_pct"], "{:+,.0f}%")


def _link(by: str, summary: Row) -> str:
    match by:
        case "node" | "device":
            return node_link(summary["node"], "history")
        case "job":
            return job_link(summary["job_id"], summary["run"])
        case "user" if summary["user"]:
            return link("jobs", user=summary["user"])
    return ""


def show_downloads(answer: Answer, views: set[str]) -> None:
    access = current_access()

    @repeated_after_damage
    def content(as_file: Callable[[pa.Table], bytes]) -> bytes:
        with access.connect(views) as connection:
            return as_file(series_table(connection, answer))

    count = len(answer.series.summaries)
    cut = f"-first-{MAX_SERIES}-series" if count > MAX_SERIES else ""
    with st.container(horizontal=True, vertical_alignment="center"):
        show_line(Span(f"Download {f'{MAX_SERIES:,} of the {count:,}' if cut else 'all'} series:", "faint"))
        show_download_buttons(
            partial(content, as_csv),
            partial(content, as_parquet),
            lambda ending: f"{answer.question.metric.name}{cut}.{ending}",
        )


def show_answer(answer: Answer, display: DisplayOptions, views: set[str]) -> None:
    if answer.absence:
        _show_absence(answer.absence)
    else:
        show_charts(answer, display, is_zoomable=True)
        show_series(answer)
        show_downloads(answer, views)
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


def first_metric() -> str:
    with opened(DEFAULT_VIEWS) as connection:
        return default_metric(connection)


@live(every_s=30)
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
with stopping_on_error("This choice cannot be drawn."):
    question, display = parse_question(parameters), parse_display(parameters)
# The defaults depend on the store, so a saved chart names them.
imported = dict(zip(("since", "until"), map(format_iso_time, range_of_imports() or ()), strict=False))
show_save_form("explore", {"metric": metric} | imported)
show_exploration(question, display)
