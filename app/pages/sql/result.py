"""Runs a query, and shows its rows with their downloads and a chart, or its error."""

from datetime import UTC, timedelta

import altair as alt
import pandas as pd
import pyarrow as pa
import streamlit as st
from natsort import natsorted

from rackpulse.app.components.charts import MOST_LINES, line_styles
from rackpulse.app.components.controls import show_download_buttons
from rackpulse.app.components.store import current_access, live
from rackpulse.app.components.style import COLOURS
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.components.time_axis import time_axis
from rackpulse.app.components.url import change_url, control_key
from rackpulse.presentation.formatting import counted
from rackpulse.presentation.periods import reader_zone
from rackpulse.sql_sandbox.charting import KINDS, Choice, Points, numeric_columns, suggest, to_points
from rackpulse.sql_sandbox.display import pointing_at, to_display, with_tiny_numbers
from rackpulse.sql_sandbox.protocol import QueryError, QueryLimits
from rackpulse.sql_sandbox.results import QueryResult
from rackpulse.sql_sandbox.runner import BusyError
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import printable

Outcome = QueryResult | RackpulseError
_OUTCOME_KEY = "sql outcome"
# Hides the table's own CSV button. Its file would let a spreadsheet run formulas, and not say if it is cut.
_HIDE_TABLE_CSV = """<style>
[data-testid="stElementToolbarButton"]:has([aria-label="Download as CSV"]) { display: none }
</style>"""

_MOST_CHOSEN = 8
_HEIGHT, _BAR_HEIGHT = 340, 20
_MOST_MARKED = 200
_SHAPES = ["circle", "square", "triangle"]
_NUMBER = ",.6~r"


def outcome_of(query: str, limits: QueryLimits, zone: str) -> Outcome:
    """Run the query with a Stop button, or return its saved outcome if the page is only drawn again."""
    asked, progress = (query, zone), st.empty()
    if st.session_state.get(_OUTCOME_KEY, [None])[0] != asked:
        with progress.container(horizontal=True, vertical_alignment="center"):
            st.button("Stop", on_click=_save_outcome, args=[asked, QueryError("You stopped the query.")])
            clock = st.empty()
        # If the user leaves or reruns the page, the next progress update raises, and that ends the query.
        try:
            result = current_access().run_query(
                query, limits, zone, lambda s: clock.text(f"Running for {s:.0f} s")
            )
            _save_outcome(asked, result)
        except RackpulseError as error:
            _save_outcome(asked, error.with_traceback(None))
        progress.empty()
    outcome: Outcome = st.session_state[_OUTCOME_KEY][1]
    return outcome


def forget_outcome() -> None:
    st.session_state.pop(_OUTCOME_KEY, None)


def _save_outcome(asked: tuple[str, str], outcome: Outcome) -> None:
    st.session_state[_OUTCOME_KEY] = asked, outcome


def show_outcome(outcome: Outcome, query: str, limits: QueryLimits) -> None:
    if isinstance(outcome, QueryResult):
        _show_answer(outcome, limits)
    elif isinstance(outcome, BusyError):
        st.warning(str(outcome))
    else:
        _show_error(outcome, query)


def _show_error(error: RackpulseError, query: str) -> None:
    st.error("The query was not answered." if isinstance(error, QueryError) else "The store cannot be read.")
    st.text("\n".join(map(printable, str(error).splitlines())))
    if isinstance(error, QueryError) and error.position is not None:
        st.code(pointing_at(query, error.position), language=None)


def _show_answer(answer: QueryResult, limits: QueryLimits) -> None:
    count = len(answer.rows)
    if answer.cut:
        limit = f"{limits.rows:,} rows" if answer.cut == "rows" else f"{limits.result_mb:,} MB"
        st.warning(
            f"The result is cut at the limit of {limit}. The table, the chart and the downloads have only "
            f"its first {counted(count, 'row')}. Narrow or group the query, or run it with `rackpulse sql`."
        )
    with st.container(horizontal=True, vertical_alignment="center"):
        show_line(Span(counted(count, "row"), "strong"), Span(f"in {answer.elapsed_s:.1f} s", "faint"))
        show_download_buttons(answer.as_csv, answer.as_parquet, answer.file_name)
    st.html(_HIDE_TABLE_CSV)
    shown = to_display(answer.rows)
    formats = {name: st.column_config.NumberColumn(format="%.6g") for name in with_tiny_numbers(shown)}
    st.dataframe(shown, column_config=formats, hide_index=True, placeholder="NULL", lazy=True)
    if count > 1:
        show_result_chart(answer.rows)


@live(None)
def show_result_chart(rows: pa.Table) -> None:
    if not (suggested := suggest(rows)):
        return
    asked, names = _choice_in_url(rows), rows.column_names
    choice = asked or suggested

    def key(field: str) -> str:
        def remember(value: str | list[str]) -> None:
            change_url(**(_choice_in_url(rows) or suggested)._asdict() | {field: value})

        return control_key(field, getattr(choice, field), remember)

    with st.container(horizontal=True):
        st.segmented_control("Chart", KINDS, default=choice.kind, key=key("kind"), required=True)
        st.selectbox("x", names, names.index(choice.x), key=key("x"), width=180)
        for field, options, chosen in [
            ("y", numeric_columns(rows), choice.y),
            ("series", names, choice.series),
        ]:
            st.multiselect(
                field, options, chosen, key=key(field), placeholder="none", max_selections=_MOST_CHOSEN
            )
    if not asked and any(field in st.query_params for field in Choice._fields):
        show_line(Span("The chosen chart does not fit this result, so another is drawn.", "warn"))
    points = to_points(rows, choice, MOST_LINES) if choice.y else None
    if points is None or points.frame["value"].isna().all():
        show_line(Span("There is nothing to draw. Choose a column with numbers for y.", "faint"))
        return
    st.altair_chart(draw(points, choice), width="stretch")
    if points.notes:
        show_line(Span(" ".join(points.notes), "warn"))


def _choice_in_url(rows: pa.Table) -> Choice | None:
    """Return the chart that the URL asks for, or None if the result lacks its columns."""
    given = st.query_params
    y, series = (list(dict.fromkeys(given.get_all(field)))[:_MOST_CHOSEN] for field in ("y", "series"))
    choice = Choice(given.get("kind", ""), given.get("x", ""), y, series)
    fits = {choice.x, *series} <= set(rows.column_names) and set(y) <= set(numeric_columns(rows))
    return choice if fits and choice.kind in KINDS else None


def draw(points: Points, choice: Choice) -> alt.Chart | alt.LayerChart:
    """Chart a result. Its columns' names are used only as titles, because Vega parses field names."""
    frame, y_title = points.frame, printable(", ".join(choice.y))
    names = list(frame["line"].unique()) if not choice.series else natsorted(frame["line"].unique())
    symbol = {"lines": "stroke", "bars": "square"}.get(points.kind, "circle")
    legend = alt.Legend(rowPadding=0, labelLimit=260, columns=1 + len(names) // 17, symbolType=symbol)
    key = legend if len(names) > 1 else None
    colour, dash = line_styles(names, key)
    tooltip = [
        alt.Tooltip("x_text:N", title="x"),
        alt.Tooltip("line:N", title="series"),
        alt.Tooltip("value:Q", title="y", format=_NUMBER),
    ]
    frame = _for_vega(frame)
    chart = alt.Chart(frame)
    if points.kind == "bars":
        bars: alt.Chart = chart.mark_bar(aria=False).encode(
            alt.X("value:Q", title=y_title, stack=None, axis=alt.Axis(format=_NUMBER, tickCount=8)),
            alt.Y("x:N", title=None, sort=None, axis=alt.Axis(labelLimit=320, labelOverlap=False)),
            alt.YOffset("line:N", sort=names),
            colour,
            tooltip=tooltip,
        )
        return bars.properties(height=alt.Step(_BAR_HEIGHT // min(len(names), 2)))
    x, y = _x_axis(frame, choice.x), alt.Y("value:Q", title=y_title, axis=alt.Axis(format=_NUMBER))
    if points.kind == "points":
        shapes = [_SHAPES[index // len(COLOURS)] for index in range(len(names))]
        shape = alt.Shape("line:N", title=None, legend=key).scale(domain=names, range=shapes)
        dots = chart.mark_point(filled=True, size=36, aria=False).encode(x, y, colour, shape, tooltip=tooltip)
        return alt.LayerChart(layer=[dots], height=_HEIGHT)
    lines = chart.mark_line(strokeWidth=1.5, aria=False).encode(x, y, colour, dash, detail="stretch:N")
    # Every point has a tooltip. If there are many, only those that no line reaches are visible.
    opacity = alt.Opacity("seen:Q", scale=None)
    dots = chart.mark_circle(size=24, aria=False).encode(x, y, colour, opacity, tooltip=tooltip)
    return alt.LayerChart(layer=[lines, dots], height=_HEIGHT)


def _for_vega(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.assign(x_text=frame["x"].astype(str))
    if "stretch" in frame:
        is_seen = ~frame.duplicated(["line", "stretch"], keep=False) | (len(frame) <= _MOST_MARKED)
        frame["seen"] = is_seen.astype(int)
    if pd.api.types.is_datetime64_any_dtype(frame["x"]):
        frame["ts"] = frame.pop("x")
        if frame["ts"].dt.tz is None:  # Dates and times without a zone are taken to be in the reader's.
            is_summer = [True] * len(frame)
            frame["ts"] = frame["ts"].dt.tz_localize(reader_zone(), is_summer, "shift_forward")
    return frame


def _x_axis(frame: pd.DataFrame, name: str) -> alt.X:
    title = printable(name)
    if "ts" in frame:
        since, until = (moment.to_pydatetime().astimezone(UTC) for moment in frame["ts"].agg(["min", "max"]))
        margin = timedelta(minutes=since == until)
        return time_axis(since - margin, until + margin)
    if pd.api.types.is_float_dtype(frame["x"]):
        return alt.X("x:Q", title=title, axis=alt.Axis(format=_NUMBER)).scale(zero=False)
    return alt.X("x:N", title=title, sort=None)
