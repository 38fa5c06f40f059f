"""Runs a query, and shows its rows with their downloads, or its error."""

import streamlit as st

from rackpulse.app.components.controls import show_download_buttons
from rackpulse.app.components.store import current_access
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.sql.chart import show_result_chart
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
