"""The table of an answer's series, with links to their nodes and jobs, and its downloads."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import streamlit as st

from rackpulse.analysis.explore.answer import Answer
from rackpulse.analysis.explore.download import MAX_SERIES, series_table
from rackpulse.analysis.explore.formatting import extent, series_name
from rackpulse.analysis.explore.sql import counts_shares
from rackpulse.app.components.controls import show_download_buttons
from rackpulse.app.components.links import job_link, link, node_link
from rackpulse.app.components.store import current_access
from rackpulse.app.components.tables import Cell, Span, measured, show_line, show_table
from rackpulse.app.pages.explore.charts import with_unit
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import duration_s
from rackpulse.presentation.periods import format_time
from rackpulse.presentation.table_files import as_csv, as_parquet

_MOST_ROWS = 24
# Hides the chart's own data table, which has only its first layer, scaled and without a unit.
_HIDE_CHART_DATA = """<style>
[data-testid="stElementToolbarButton"]:has([aria-label="Show data"]) { display: none }
</style>"""


def show_series(answer: Answer) -> None:
    question, plan = answer.question, answer.plan
    main = "sum" if question.is_count else "mean"
    is_of_steps = question.stat == "total" or question.metric.kind == "increase"
    is_mean = question.stat in ("mean", "total") and question.metric.kind != "increase"
    mean = "Mean" if is_mean and not counts_shares(question, plan) else "Mean of the steps"
    headings = [
        "Series",
        "Sum" if question.is_count else mean,
        *(["Compared", "Before", "Change"] if plan.shift else []),
        "Highest step" if is_of_steps else "Peak",
        "Last step",
    ]
    newest = max(summary["last_ts"] for summary in answer.series.summaries)

    def cell(value: float | None) -> str | Span:
        return measured(value, lambda known: with_unit(known, question.metric.unit))

    def row(summary: Row) -> list[Cell]:
        since = (
            [Span(f"at {format_time(summary['last_ts'])}", "faint")] if summary["last_ts"] < newest else []
        )
        return [
            Span(series_name(question, summary), link=_link(question.by, summary)),
            cell(summary[main]),
            *([cell(summary["compared"]), cell(summary["before"]), _change(summary)] if plan.shift else []),
            cell(summary["peak"]),
            [cell(summary["last"]), *since],
        ]

    listed = sorted(answer.series.summaries[:_MOST_ROWS], key=lambda summary: -summary[main])
    show_table(headings, map(row, listed))
    st.caption(extent(plan))
    if (count := len(answer.series.summaries)) > _MOST_ROWS:
        st.caption(f"Listed are {_MOST_ROWS} of {count:,} series. The SQL gives all.")


def _change(summary: Row) -> str | Span:
    if summary["change_pct"] is None and summary["before"] and summary["compared"] is not None:
        now, before = (duration_s(summary[name]) for name in ("compared_s", "before_s"))
        return Span(f"unlike: {now} sampled, and {before} before", "faint")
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
    st.html(_HIDE_CHART_DATA)
