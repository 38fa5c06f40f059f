"""The series as CSV and Parquet."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import streamlit as st

from rackpulse.analysis.explore.answer import Answer
from rackpulse.analysis.explore.download import MOST_SERIES, series_table
from rackpulse.app.components.downloads import show_download_buttons
from rackpulse.app.components.store import current_access
from rackpulse.app.components.tables import Span, show_line
from rackpulse.presentation.table_files import as_csv, as_parquet

# It has only the chart's first layer, scaled and without a unit.
_WITHOUT_THE_CHARTS_OWN_DATA = """<style>
[data-testid="stElementToolbarButton"]:has([aria-label="Show data"]) { display: none }
</style>"""


def show_downloads(answer: Answer, views: set[str]) -> None:
    access = current_access()

    def content(as_file: Callable[[pa.Table], bytes]) -> bytes:
        with access.connect(views) as connection:
            return as_file(series_table(connection, answer))

    count = len(answer.series.summaries)
    cut = f"-first-{MOST_SERIES}-series" if count > MOST_SERIES else ""
    with st.container(horizontal=True, vertical_alignment="center"):
        show_line(Span(f"Download {f'{MOST_SERIES:,} of the {count:,}' if cut else 'all'} series:", "faint"))
        show_download_buttons(
            partial(content, as_csv),
            partial(content, as_parquet),
            lambda ending: f"{answer.question.metric.name}{cut}.{ending}",
        )
    st.html(_WITHOUT_THE_CHARTS_OWN_DATA)
