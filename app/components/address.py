"""The address holds every choice, and the controls only show it.

Each request of the browser, even a timed refresh, repeats the address and the controls' values as the browser
has them. After a stall these are out of date, and would undo the latest choice. So the session keeps the
address, and takes the browser's only from a link, another page, Back and Forward.

Read it from `st.query_params`, and change it only through `change_address`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

PERIOD = ("since", "until", "tz")
"""The parameters that follow the visitor from page to page."""
_VISIT = "visit"


@dataclass
class _Control:
    key: str
    value: object
    """The last one that is known to agree with the address."""
    on_change: Callable[[Any], None]


@dataclass
class _Visit:
    """A stay on one page."""

    page: str
    parameters: dict[str, list[str]]
    controls: dict[str, _Control] = field(default_factory=dict)


def update_address() -> None:
    """Bring `st.query_params` up to date. Each run and each callback calls this before it reads them."""
    for control in list(_restored_visit().controls.values()):
        if (value := st.session_state.get(control.key, control.value)) != control.value:
            control.on_change(value)
            control.value = value


def change_address(**parameters: str | list[str] | None) -> None:
    """Empty ones are removed. All change in one step, so that the browser's Back undoes them in one."""
    visit = _restored_visit()
    changed = visit.parameters | {
        name: [value] if isinstance(value, str) else value for name, value in parameters.items() if value
    }
    visit.parameters = {name: values for name, values in changed.items() if parameters.get(name, True)}
    _show(visit)


def control_key(name: str, value: object, on_change: Callable[[Any], None] | None = None) -> str:
    """The key for a widget whose default is `value`. A change goes to `on_change`, or else to `name`.

    The key stays while only the visitor changes the value, so the widget keeps the focus. If anything else
    changes it, the key is new, and what the browser still says of the old widget is ignored.
    """
    controls = _restored_visit().controls
    key = f"control-{uuid4().hex}"
    if (before := controls.get(name)) and before.value == value:
        key = before.key
    elif before:  # The old widget would stand beside the new one until the run ends.
        st.html(f"<style>.st-key-{before.key} {{ display: none }}</style>")
    controls[name] = _Control(key, value, on_change or (lambda new: change_address(**{name: _text(new)})))
    return key


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()


def _restored_visit() -> _Visit:
    context = get_script_run_ctx()
    assert context
    visit: _Visit | None = st.session_state.get(_VISIT)
    if visit is None or visit.page != context.page_script_hash:
        # The navigation bar empties the address.
        before = visit.parameters if visit and not context.is_history_navigation else {}
        period = {name: before[name] for name in PERIOD if name in before}
        visit = st.session_state[_VISIT] = _Visit(context.page_script_hash, period | _shown())
    elif context.is_history_navigation:
        visit.parameters = _shown()
    _show(visit)
    return visit


def _shown() -> dict[str, list[str]]:
    return {name: st.query_params.get_all(name) for name in st.query_params}


def _show(visit: _Visit) -> None:
    if _shown() != visit.parameters:
        st.query_params.from_dict(visit.parameters)
