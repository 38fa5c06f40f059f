"""The store, as each part of a page opens it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import streamlit as st
from duckdb import DuckDBPyConnection

from rackpulse.model.settings import load_settings
from rackpulse.sinks.views import connect_views
from rackpulse.system.errors import RackpulseError

REFRESH_S = 10


@contextmanager
def opened(views: Collection[str]) -> Iterator[DuckDBPyConnection]:
    try:
        connection = connect_views(load_settings().data, views)
    except RackpulseError as error:
        st.error("The store cannot be read.")
        st.text(str(error))
        st.stop()
    with connection:
        yield connection
