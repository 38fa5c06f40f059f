"""The list of saved questions, in which they are found, pinned, renamed and deleted."""

from collections.abc import Sequence

import streamlit as st

from rackpulse.app.components.controls import text_field
from rackpulse.app.components.saved_questions import MAX_NAME_CHARACTERS, SavedQuestion, SavedQuestions
from rackpulse.app.pages.saved.entries import change, show_name, summary

_MAX_LISTED = 50
_RENAMES = "questions renamed"


def show_listing(questions: Sequence[SavedQuestion]) -> None:
    typed = text_field("Find", "find", placeholder="Words of a name, a metric or a query", width=360)
    words = typed.casefold().split()
    found = [
        one for one in questions if all(word in f"{one.name} {summary(one)}".casefold() for word in words)
    ]
    if not found:
        st.info("Nothing that is saved has all of those words.")
    for question in found[:_MAX_LISTED]:
        with st.container(border=True, key=f"saved-{question.id}"):
            about, controls = st.columns([3, 2], vertical_alignment="center")
            with about:
                show_name(question, summary(question))
            with controls.container(horizontal=True, horizontal_alignment="right", gap="xsmall"):
                _show_controls(question)
    if found[_MAX_LISTED:]:
        st.caption(f"These are the first {_MAX_LISTED} of {len(found)}. Type some words to find the others.")


def _show_controls(question: SavedQuestion) -> None:
    label, toggle = ("Unpin", SavedQuestions.unpin) if question.pinned_at else ("Pin", SavedQuestions.pin)
    st.button(label, f"{label} {question.id}", on_click=change, args=["all", toggle, question.id], width=72)
    # A new key closes the form, and fills in the current name.
    key = f"rename {question.id} {question.name} {st.session_state.get(_RENAMES, 0)}"
    with st.popover("Rename", key=f"popover {key}"), st.form(key, border=False, width=300):
        st.text_input("New name", question.name, MAX_NAME_CHARACTERS, f"{key} name")
        st.form_submit_button("Confirm", type="primary", on_click=_rename, args=[question.id, f"{key} name"])
    with st.popover("Delete", key=f"popover delete {question.id}"):
        arguments = ["all", SavedQuestions.delete, question.id]
        st.button("Delete for good", f"delete {question.id}", type="primary", on_click=change, args=arguments)


def _rename(question_id: str, field_key: str) -> None:
    change("all", SavedQuestions.rename, question_id, st.session_state[field_key])
    st.session_state[_RENAMES] = st.session_state.get(_RENAMES, 0) + 1
