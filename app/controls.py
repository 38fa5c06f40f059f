"""Choices that live in the address, so that a link shows a colleague the same thing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st

from rackpulse.analysis.hostlists import check_selection, selects
from rackpulse.system.errors import RackpulseError

Option = TypeVar("Option", bound=str | int)


def pick(label: str, options: Mapping[str, Mapping[str, str | None]], default: str, width: int = 320) -> str:
    """Each option's name has the parameters that stand for it. A link may give only some of them."""
    asked = {key: value for key in options[default] if (value := st.query_params.get(key))}
    fitting = [name for name in (default, *options) if asked.items() <= options[name].items()]

    def remember() -> None:
        for key, value in options[st.session_state[f"picked {label}"]].items():
            if value:
                st.query_params[key] = value
            else:
                st.query_params.pop(key, None)

    # A link to what is not there has to say so, or one would read the wrong figures.
    st.session_state[f"picked {label}"] = fitting[0] if fitting else default
    chosen = st.selectbox(label, list(options), key=f"picked {label}", on_change=remember, width=width)
    if not fitting:
        st.warning(f"The {label.lower()} in the link has no results here, so another is shown.")
    return chosen


def choose_nodes() -> Callable[[str], bool]:
    """Whether a node is among those that were typed."""
    typed = st.text_input("Nodes", key="on", placeholder="n[01-16] or gpu*", bind="query-params", width=220)
    selection = typed.strip()
    try:
        check_selection(selection, "The filter")
    except RackpulseError as error:
        st.text(str(error))
        return lambda _: False
    return lambda node: not selection or selects(selection, node)


def choose_segment(
    label: str, key: str, options: Sequence[Option], show: Callable[[Option], str] = str, **looks: Any
) -> Option:
    """The first is the default. Streamlit's own binding would put an option's label into the address."""
    by_text = {str(option): option for option in options}
    asked = st.query_params.get(key) or str(options[0])

    def remember() -> None:
        st.query_params[key] = str(st.session_state[f"segment {key}"])

    st.session_state[f"segment {key}"] = chosen = by_text.get(asked, options[0])
    st.segmented_control(
        label, options, format_func=show, required=True, key=f"segment {key}", on_change=remember, **looks
    )
    if asked not in by_text:
        st.warning(f"The link's `{key}` is none of {', '.join(by_text)}, so the first is shown.")
    return chosen


def choose(label: str, key: str, options: Sequence[str], show: Callable[[str], str] = str) -> str | None:
    """A value in a link stays the filter even if the store lacks it, or the link would show all jobs."""
    asked = st.query_params.get(key)
    listed = [*options, *([asked] if asked and asked not in options else [])]

    def remember() -> None:
        if chosen := st.session_state[f"chosen {key}"]:
            st.query_params[key] = chosen
        else:
            st.query_params.pop(key, None)

    st.session_state[f"chosen {key}"] = asked or None
    return st.selectbox(
        label,
        listed,
        None,
        format_func=show,
        key=f"chosen {key}",
        on_change=remember,
        placeholder="all",
        width=170,
    )
