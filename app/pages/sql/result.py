"""Runs a query, and shows its rows with their downloads and a chart, or its error."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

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


def outcome_of(
    query: str, limits: QueryLimits, zone: str, key: str = _OUTCOME_KEY
) -> tuple[Outcome, datetime]:
    """Run the query with a Stop button, and return its outcome with the time of that.

    The outcome is kept under `key`, for when the page is only drawn again.
    """
    asked, progress = (query, zone), st.empty()

    def keep(outcome: Outcome) -> None:
        st.session_state[key] = asked, (outcome, datetime.now(UTC))

    if st.session_state.get(key, [None])[0] != asked:
        with progress.container(horizontal=True, vertical_alignment="center"):
            st.button("Stop", f"stop {key}", on_click=keep, args=[QueryError("You stopped the query.")])
            clock = st.empty()
        # If the user leaves or reruns the page, the next progress update raises, and that ends the query.
        try:
            keep(
                current_access().run_query(
                    query, limits, zone, lambda s: clock.text(f"Running for {s:.0f} s")
                )
            )
        except RackpulseError as error:
            keep(error.with_traceback(None))
        progress.empty()
    kept: tuple[Outcome, datetime] = st.session_state[key][1]
    return kept


def forget_outcomes(key_prefix: str = _OUTCOME_KEY) -> None:
    for key in [key for key in st.session_state if str(key).startswith(key_prefix)]:
        del st.session_state[key]


def show_outcome(outcome: Outcome, query: str, limits: QueryLimits) -> None:
    if isinstance(outcome, QueryResult):
        _show_answer(outcome, limits)
    else:
        show_failure(outcome, query)


def show_failure(error: RackpulseError, query: str) -> None:
    if isinstance(error, BusyError):
        st.warning(str(error))
        return
    st.error("The query was not answered." if isinstance(error, QueryError) else "The store cannot be read.")
    st.text("\n".join(map(printable, str(error).splitlines())))
    if isinstance(error, QueryError) and error.position is not None:
        st.code(pointing_at(query, error.position), language=None)


def _show_answer(answer: QueryResult, limits: QueryLimits) -> None:
    count = len(answer.rows)
    warn_of_cut(answer, limits)
    with st.container(horizontal=True, vertical_alignment="center"):
        show_line(Span(counted(count, "row"), "strong"), Span(f"in {answer.elapsed_s:.1f} s", "faint"))
        show_download_buttons(answer.as_csv, answer.as_parquet, answer.file_name)
    show_rows(answer.rows)
    if count > 1:
        show_result_chart(answer.rows)


def warn_of_cut(answer: QueryResult, limits: QueryLimits) -> None:
    if answer.cut:
        limit = f"{limits.rows:,} rows" if answer.cut == "rows" else f"{limits.result_mb:,} MB"
        first = counted(len(answer.rows), "row")
        st.warning(
            f"The result is cut at the limit of {limit}. The table, the chart and the downloads have only "
            f"its first {first}. Narrow or group the query, or run it with `rackpulse sql`."
        )


def show_rows(rows: pa.Table) -> None:
    st.html(_HIDE_TABLE_CSV)
    shown = to_display(rows)
    formats = {name: st.column_config.NumberColumn(format="%.6g") for name in with_tiny_numbers(shown)}
    st.dataframe(shown, column_config=formats, hide_index=True, placeholder="NULL", lazy=True)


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
    show_chart(rows, choice)


def show_chart(rows: pa.Table, choice: Choice) -> None:
    points = to_points(rows, choice, MOST_LINES) if choice.y else None
    if points is None or points.frame["value"].isna().all():
        show_line(Span("There is nothing to draw. Choose a column with numbers for y.", "faint"))
        return
    st.altair_chart(draw(points, choice), width="stretch")
    if points.notes:
        show_line(Span(" ".join(points.notes), "warn"))


def _choice_in_url(rows: pa.Table) -> Choice | None:
    return choice_in({field: st.query_params.get_all(field) for field in Choice._fields}, rows)


def choice_in(parameters: Mapping[str, Sequence[str]], rows: pa.Table) -> Choice | None:
    """Return the chart that a URL's parameters ask for, or None if the result lacks its columns."""
    kind, x = ((parameters.get(field) or [""])[-1] for field in ("kind", "x"))
    y, series = (list(dict.fromkeys(parameters.get(field, ())))[:_MOST_CHOSEN] for field in ("y", "series"))
    choice = Choice(kind, x, y, series)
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
