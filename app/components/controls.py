"""Choices that live in the address, so that a link shows a colleague the same thing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import streamlit as st

from rackpulse.analysis.selections import read_selection
from rackpulse.app.components.tables import Span, show_line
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


def choose_nodes(known: Collection[str]) -> Callable[[str], bool]:
    """Whether a node is among those that were typed."""
    if (typed := type_nodes(known)) is None:
        return lambda _: False
    return read_selection(typed).has if typed else lambda _: True


def type_nodes(known: Collection[str]) -> str | None:
    """What was typed, or None after saying why it is no selection."""
    typed = st.text_input("Nodes", key="on", placeholder="n[01-16] or gpu*", bind="query-params", width=220)
    try:
        tell_of_unknown_nodes(typed, known)
    except RackpulseError as error:
        show_line(Span(str(error), "bad"))
        return None
    return typed.strip()


def tell_of_unknown_nodes(typed: str, known: Collection[str]) -> None:
    """Name what matches no node, so that a typing mistake does not silently leave a node out."""
    if unmatched := read_selection(typed.strip()).unmatched(known):
        show_line(Span(f"No node here matches {unmatched[:200]}.", "warn"))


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
    chosen: str | None = st.selectbox(
        label,
        listed,
        None,
        format_func=show,
        key=f"chosen {key}",
        on_change=remember,
        placeholder="all",
        width=170,
    )
    # Some filters take a pattern, or any case.
    if asked and asked not in options and not any(fnmatchcase(one.lower(), asked.lower()) for one in options):
        show_line(Span(f"Nothing here has the {key} {asked[:80]}.", "warn"))
    return chosen
