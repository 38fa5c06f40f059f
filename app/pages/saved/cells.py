"""How a saved question is named and described."""

from html import escape

import streamlit as st

from rackpulse.app.components.saved_questions import SavedQuestion
from rackpulse.app.components.tables import as_html

_STYLE = "overflow: hidden; text-overflow: ellipsis; white-space: nowrap; font-size: .875rem"
_LONGEST_SUMMARY = 300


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
        f'<div class="rp-faint" style="{_STYLE}">{as_html(note[:_LONGEST_SUMMARY])}</div>'
    )
