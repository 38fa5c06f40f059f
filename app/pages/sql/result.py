"""What came of a query: its rows with their downloads, or why there are none."""

import streamlit as st

from rackpulse.app.components.downloads import show_download_buttons
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.sql.chart import show_chart
from rackpulse.app.pages.sql.running import Outcome
from rackpulse.presentation.formatting import counted
from rackpulse.sql_sandbox.display import pointing_at, to_display, with_tiny_numbers
from rackpulse.sql_sandbox.protocol import QueryError, QueryLimits
from rackpulse.sql_sandbox.results import QueryResult
from rackpulse.sql_sandbox.runner import BusyError
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import printable

# It would let a spreadsheet run formulas, and not say that the rows are cut.
_WITHOUT_THE_TABLES_OWN_CSV = """<style>
[data-testid="stElementToolbarButton"]:has([aria-label="Download as CSV"]) { display: none }
</style>"""


def show_outcome(outcome: Outcome, query: str, limits: QueryLimits) -> None:
    if isinstance(outcome, QueryResult):
        _show_answer(outcome, limits)
    elif isinstance(outcome, BusyError):
        st.warning(str(outcome))
    else:
        _show_error(outcome, query)


def _show_error(error: RackpulseError, query: str) -> None:
    is_the_querys = isinstance(error, QueryError)
    st.error("The query was not answered." if is_the_querys else "The store cannot be read.")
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
    st.html(_WITHOUT_THE_TABLES_OWN_CSV)
    shown = to_display(answer.rows)
    formats = {name: st.column_config.NumberColumn(format="%.6g") for name in with_tiny_numbers(shown)}
    st.dataframe(shown, column_config=formats, hide_index=True, placeholder="NULL", lazy=True)
    if count > 1:
        show_chart(answer.rows)
