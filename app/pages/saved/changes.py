"""Applies a button's change to a saved question, and reports a refusal."""

from collections.abc import Callable

import streamlit as st

from rackpulse.app.components.save_form import own_questions
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.components.url import change_url, sync_url
from rackpulse.system.errors import RackpulseError

_REFUSAL = "saved refusal"


def change(tab: str, method: Callable[..., None], *arguments: str) -> None:
    """Call a method of `SavedQuestions`, and stay on `tab`: the default tab depends on what is pinned."""
    sync_url()
    change_url(tab=tab)
    try:
        method(own_questions(), *arguments)
    except RackpulseError as error:
        st.session_state[_REFUSAL] = str(error)


def show_refusal() -> None:
    place = st.empty()  # It is always there, so that what follows keeps its place and its state.
    if refusal := st.session_state.pop(_REFUSAL, None):
        with place:
            show_line(Span(f"Nothing was changed: {refusal}.", "bad"))
