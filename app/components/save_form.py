"""The Save control of the Explore and SQL pages."""

from collections.abc import Mapping

import streamlit as st

from rackpulse.app.components.links import link
from rackpulse.app.components.saved_questions import MAX_NAME_CHARACTERS, QuestionRoute, SavedQuestions
from rackpulse.app.components.store import current_access, live
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.components.url import sync_url, url_parameters
from rackpulse.system.errors import RackpulseError

_SAVES, _REFUSAL, _SAVED = "questions saved", "save refusal", "saved name"
_HINTS = {
    "explore": "Saves these choices, with the range and the zone.",
    "sql": "Saves the query as it was last run, with its chart and the zone.",
}


def own_questions() -> SavedQuestions:
    access = current_access()
    return SavedQuestions(access.data, access.viewer)


@live(every_s=None)
def show_save_form(route: QuestionRoute, implied: Mapping[str, str]) -> None:
    """`implied` overrides the URL's parameters in what is saved. An empty value removes one."""
    key = f"save {st.session_state.get(_SAVES, 0)}"  # A new key closes and empties the form.
    with st.container(horizontal=True, vertical_alignment="center"):
        popover = st.popover("Save", icon=":material/bookmark_add:", key=f"popover {key}")
        with popover, st.form(key, border=False, width=300):
            st.caption(_HINTS[route])
            st.text_input("Name", key=f"{key} name", max_chars=MAX_NAME_CHARACTERS)
            st.checkbox("Pin it to my page", key=f"{key} pin")
            st.checkbox("Replace one of the same name", key=f"{key} replace")
            st.form_submit_button("Confirm", type="primary", on_click=_save, args=[route, implied, key])
            if refusal := st.session_state.pop(_REFUSAL, None):
                show_line(Span(f"Not saved: {refusal}.", "bad"))
        if name := st.session_state.pop(_SAVED, None):
            show_line("Saved as", Span(name, link=link("saved", tab="all", find=name)))


def _save(route: QuestionRoute, implied: Mapping[str, str], key: str) -> None:
    sync_url()
    state = st.session_state
    given = url_parameters() | {name: [value] for name, value in implied.items()}
    parameters = {name: values for name, values in given.items() if any(values)}
    name, pin, may_replace = (state[f"{key} {field}"] for field in ("name", "pin", "replace"))
    try:
        saved = own_questions().save(name, route, parameters, pin=pin, may_replace=may_replace)
    except RackpulseError as error:
        state[_REFUSAL] = str(error)
    else:
        state[_SAVED], state[_SAVES] = saved.name, state.get(_SAVES, 0) + 1
