"""The SQL page's list of views, with each column's type, unit and meaning."""

import re

import streamlit as st

from rackpulse.app.components.store import live
from rackpulse.app.components.tables import Cell, Span, show_table
from rackpulse.sinks.views.descriptions import column_types, described_views, find_columns

_MOST_FOUND = 60


@live(None)
def show_browser(query: str) -> None:
    """Show the list, opened at the first view that the query reads."""
    views = described_views()
    first = next((name for name in re.findall(r"\bfrom\s+(\w+)", query.lower()) if name in views), "gpu_1m")
    with st.container(horizontal=True, wrap=False):
        view = st.selectbox("View", views, list(views).index(first), label_visibility="collapsed")
        words = st.text_input("Find a column", placeholder="Find a column", label_visibility="collapsed")
    with st.container(height=290, gap="xxsmall"):
        if words.strip():
            _show_found(words)
        else:
            st.caption(f"One row for each {views[view].row}.")
            show_table([], ([_described(view, column)] for column in views[view].columns))


def _show_found(words: str) -> None:
    found = find_columns(words)
    if not found:
        st.caption("No view has a column with those words in its name or meaning.")
    elif len(found) > _MOST_FOUND:
        st.caption(f"The first {_MOST_FOUND} of {len(found)}.")
    listed = found[:_MOST_FOUND]
    show_table([], ([_described(views[0], column, f"In {', '.join(views)}")] for column, views in listed))


def _described(view: str, column: str, where: str = "") -> Cell:
    unit, meaning = described_views()[view].columns[column]
    kind = ", ".join(filter(None, [column_types(view)[column].lower(), unit]))
    return [
        Span(column, "strong"),
        Span(f"({kind})", "faint"),
        meaning.replace("`", ""),
        Span(where, "faint"),
    ]
