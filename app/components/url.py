"""The URL's query parameters hold every choice, and the controls only show them.

Each request from the browser, even a timed refresh, repeats the URL and the controls' values. After a stall
these are out of date, and would undo the latest choice. So the session keeps its own copy of the parameters,
and accepts the browser's only after a link, a change of page, Back or Forward.

Read the parameters from `st.query_params`, and change them only through `change_url`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

PERIOD = ("since", "until", "tz")
"""The parameters that follow the user from page to page."""
_STATE_KEY = "page state"


@dataclass
class _Control:
    key: str
    value: object
    """The last value that is known to agree with the URL."""
    on_change: Callable[[Any], None]


@dataclass
class _PageState:
    """The parameters and controls of the page that is open."""

    page: str
    parameters: dict[str, list[str]]
    controls: dict[str, _Control] = field(default_factory=dict)


def sync_url() -> None:
    """Bring `st.query_params` up to date. Each run and each callback calls this before it reads them."""
    for control in list(_page_state().controls.values()):
        if (value := st.session_state.get(control.key, control.value)) != control.value:
            control.on_change(value)
            control.value = value


def change_url(**parameters: str | list[str] | None) -> None:
    """Set parameters and remove empty ones, all in one step, so that one Back undoes them."""
    state = _page_state()
    changed = state.parameters | {
        name: [value] if isinstance(value, str) else value for name, value in parameters.items() if value
    }
    state.parameters = {name: values for name, values in changed.items() if parameters.get(name, True)}
    _write_url(state)


def control_key(name: str, value: object, on_change: Callable[[Any], None] | None = None) -> str:
    """Return the key for a widget that shows `value`. A change goes to `on_change`, or to parameter `name`.

    The key stays the same while only the user changes the value, so the widget keeps the focus. If anything
    else changes it, the widget gets a new key, and late messages about the old widget are ignored.
    """
    controls = _page_state().controls
    key = f"control-{uuid4().hex}"
    if (before := controls.get(name)) and before.value == value:
        key = before.key
    elif before:  # The old widget would be shown beside the new one until the run ends.
        st.html(f"<style>.st-key-{before.key} {{ display: none }}</style>")

    def set_parameter(new: object) -> None:
        change_url(**{name: "" if new is None else str(new).strip()})

    controls[name] = _Control(key, value, on_change or set_parameter)
    return key


def _page_state() -> _PageState:
    """Return the session's state for this page, after writing its parameters back to the URL."""
    context = get_script_run_ctx()
    assert context
    state: _PageState | None = st.session_state.get(_STATE_KEY)
    if state is None or state.page != context.page_script_hash:
        # The navigation bar drops the URL's parameters, so the period is carried over.
        before = state.parameters if state and not context.is_history_navigation else {}
        period = {name: before[name] for name in PERIOD if name in before}
        state = st.session_state[_STATE_KEY] = _PageState(context.page_script_hash, period | url_parameters())
    elif context.is_history_navigation:
        state.parameters = url_parameters()
    _write_url(state)
    return state


def url_parameters() -> dict[str, list[str]]:
    return {name: st.query_params.get_all(name) for name in st.query_params}


def _write_url(state: _PageState) -> None:
    if url_parameters() != state.parameters:
        st.query_params.from_dict(state.parameters)
