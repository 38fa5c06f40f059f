"""The store, as each part of a page opens it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec

import streamlit as st
from duckdb import DuckDBPyConnection

from rackpulse.app.components.period import use_chosen_zone
from rackpulse.config.loading import load_settings
from rackpulse.sinks.views.create import connect_views
from rackpulse.system.errors import RackpulseError

REFRESH_S = 10
P = ParamSpec("P")


def live(every_s: float | None = REFRESH_S) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Makes a part of a page draw itself anew, while the rest and what is typed there stay."""

    def decorate(show: Callable[P, None]) -> Callable[P, None]:
        @wraps(show)
        def run(*arguments: P.args, **options: P.kwargs) -> None:
            use_chosen_zone()  # A refresh has a thread of its own, and skips the frame.
            show(*arguments, **options)

        return st.fragment(run, run_every=every_s)

    return decorate


@contextmanager
def opened(views: Collection[str], named_in: str | None = None) -> Iterator[DuckDBPyConnection]:
    try:
        connection = connect_views(load_settings().data, views, named_in)
    except RackpulseError as error:
        st.error("The store cannot be read.")
        st.text(str(error))
        st.stop()
    with connection:
        yield connection
