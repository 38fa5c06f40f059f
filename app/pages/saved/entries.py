"""What the list and the pinned questions share: a question's name and summary, and how it is changed."""

from collections.abc import Callable
from html import escape

import streamlit as st

from rackpulse.app.components.save_form import own_questions
from rackpulse.app.components.saved_questions import SavedQuestion
from rackpulse.app.components.tables import Span, as_html, show_line
from rackpulse.app.components.url import change_url, sync_url
from rackpulse.system.errors import RackpulseError

_STYLE = "overflow: hidden; text-overflow: ellipsis; white-space: nowrap; font-size: .875rem"
_MAX_SUMMARY_CHARACTERS = 300
_REFUSAL = "saved refusal"


def summary(question: SavedQuestion) -> str:
    """Return what it asks, in one line."""
    choices = question.choices
    if question.route == "sql":
        return " ".join(["SQL:", *choices.get("q", "").split()])
    metric = choices.pop("metric", "")
    return ", ".join([f"Explore: {metric}", *(f"{name} {value}" for name, value in choices.items())])


def show_name(question: SavedQuestion, note: str) -> None:
    """Unlike other links, this one does not take along the chosen range and zone, since it has its own."""
    st.html(
        f'<a href="{escape(question.link)}" class="rp-strong" style="overflow-wrap: anywhere">'
        f"{as_html(question.name)}</a>"
        f'<div class="rp-faint" style="{_STYLE}">{as_html(note[:_MAX_SUMMARY_CHARACTERS])}</div>'
    )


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
