"""Runs the query once, however often the page is drawn, and lets the visitor stop it."""

import streamlit as st

from rackpulse.app.components.store import current_access
from rackpulse.sql_sandbox.protocol import QueryError, QueryLimits
from rackpulse.sql_sandbox.results import QueryResult
from rackpulse.system.errors import RackpulseError

Outcome = QueryResult | RackpulseError
_KEPT = "sql outcome"


def outcome_of(query: str, limits: QueryLimits, zone: str) -> Outcome:
    asked, progress = (query, zone), st.empty()
    if st.session_state.get(_KEPT, [None])[0] != asked:
        with progress.container(horizontal=True, vertical_alignment="center"):
            st.button("Stop", on_click=_keep, args=[asked, QueryError("You stopped the query.")])
            clock = st.empty()
        # Streamlit ends a page that was left or drawn anew at its next element, and that ends the query.
        try:
            result = current_access().run_query(
                query, limits, zone, lambda s: clock.text(f"Running for {s:.0f} s")
            )
            _keep(asked, result)
        except RackpulseError as error:
            _keep(asked, error.with_traceback(None))
        progress.empty()
    outcome: Outcome = st.session_state[_KEPT][1]
    return outcome


def forget_outcome() -> None:
    st.session_state.pop(_KEPT, None)


def _keep(asked: tuple[str, str], outcome: Outcome) -> None:
    st.session_state[_KEPT] = asked, outcome
