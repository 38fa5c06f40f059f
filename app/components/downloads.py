"""Buttons that download a table as CSV and as Parquet."""

from collections.abc import Callable

import streamlit as st


def show_download_buttons(
    as_csv: Callable[[], bytes], as_parquet: Callable[[], bytes], file_name: Callable[[str], str]
) -> None:
    """A file is made only on a click. `file_name` is given its ending."""
    for label, content, mime in [
        ("CSV", as_csv, "text/csv"),
        ("Parquet", as_parquet, "application/vnd.apache.parquet"),
    ]:
        st.download_button(label, content, file_name(label.lower()), mime, on_click="ignore")
