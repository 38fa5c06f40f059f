"""Runs a query, and shows its rows with their downloads, or its error."""

from datetime import UTC, datetime

import pyarrow as pa
import streamlit as st

from rackpulse.app.components.controls import show_download_buttons
from rackpulse.app.components.store import current_access
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.sql.chart import show_chart_with_controls
from rackpulse.presentation.formatting import counted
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


def outcome_of(
    query: str, limits: QueryLimits, zone: str, key: str = _OUTCOME_KEY
) -> tuple[Outcome, datetime]:
    """Run the query with a Stop button, and return its outcome and when it ended.

    The outcome is kept under `key`, so that redrawing the page does not run the query again.
    """
    asked, progress = (query, zone), st.empty()

    def keep(outcome: Outcome) -> None:
        st.session_state[key] = asked, (outcome, datetime.now(UTC))

    if st.session_state.get(key, [None])[0] != asked:
        with progress.container(horizontal=True, vertical_alignment="center"):
            st.button("Stop", f"stop {key}", on_click=keep, args=[QueryError("You stopped the query.")])
            clock = st.empty()

        def show_progress(elapsed_s: float) -> None:
            """If the user leaves or reruns the page, this raises, which ends the query."""
            clock.text(f"Running for {elapsed_s:.0f} s")

        try:
            keep(current_access().run_query(query, limits, zone, show_progress))
        except RackpulseError as error:
            keep(error.with_traceback(None))
        progress.empty()
    kept: tuple[Outcome, datetime] = st.session_state[key][1]
    return kept


def forget_outcomes(key_prefix: str = _OUTCOME_KEY) -> None:
    for key in [key for key in st.session_state if str(key).startswith(key_prefix)]:
        del st.session_state[key]


def show_failure(error: RackpulseError, query: str) -> None:
    if isinstance(error, BusyError):
        st.warning(str(error))
        return
    st.error("The query was not answered." if isinstance(error, QueryError) else "The store cannot be read.")
    st.text("\n".join(map(printable, str(error).splitlines())))
    if isinstance(error, QueryError) and error.position is not None:
        st.code(pointing_at(query, error.position), language=None)


def show_result(result: QueryResult, limits: QueryLimits) -> None:
    count = len(result.rows)
    warn_of_cut(result, limits)
    with st.container(horizontal=True, vertical_alignment="center"):
        show_line(Span(counted(count, "row"), "strong"), Span(f"in {result.elapsed_s:.1f} s", "faint"))
        show_download_buttons(result.as_csv, result.as_parquet, result.file_name)
    show_result_table(result.rows)
    if count > 1:
        show_chart_with_controls(result.rows)


def warn_of_cut(result: QueryResult, limits: QueryLimits) -> None:
    if result.cut:
        limit = f"{limits.rows:,} rows" if result.cut == "rows" else f"{limits.result_mb:,} MB"
        first = counted(len(result.rows), "row")
        st.warning(
            f"The result is cut at the limit of {limit}. The table, the chart and the downloads have only "
            f"its first {first}. Narrow or group the query, or run it with `rackpulse sql`."
        )


def show_result_table(rows: pa.Table) -> None:
    st.html(_HIDE_TABLE_CSV)
    shown = to_display(rows)
    formats = {name: st.column_config.NumberColumn(format="%.6g") for name in with_tiny_numbers(shown)}
    st.dataframe(shown, column_config=formats, hide_index=True, placeholder="NULL", lazy=True)
