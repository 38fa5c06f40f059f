"""Choices that live in the address, so that a link shows a colleague the same thing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import streamlit as st

from rackpulse.analysis.selections import read_selection
from rackpulse.app.components.address import change_address, control_key
from rackpulse.app.components.tables import Span, show_line
from rackpulse.system.errors import RackpulseError

Option = TypeVar("Option", bound=str | int)
_SWITCH = {"true": True, "false": False}


def pick(label: str, options: Mapping[str, Mapping[str, str | None]], default: str, width: int = 320) -> str:
    """Each option's name has the parameters that stand for it. A link may give only some of them."""
    asked = {key: value for key in options[default] if (value := st.query_params.get(key))}
    fitting = [name for name in (default, *options) if asked.items() <= options[name].items()]

    names, chosen = list(options), fitting[0] if fitting else default
    key = control_key(label, chosen, lambda name: change_address(**options[name]))
    st.selectbox(label, names, names.index(chosen), key=key, width=width)
    # A link to what is not there has to say so, or one would read the wrong figures.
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
    typed = type_text("Nodes", "on", placeholder="n[01-16] or gpu*", width=220)
    try:
        tell_of_unknown_nodes(typed, known)
    except RackpulseError as error:
        show_line(Span(str(error), "bad"))
        return None
    return typed


def type_text(label: str, name: str, **looks: Any) -> str:
    typed = st.query_params.get(name, "")
    st.text_input(label, typed, key=control_key(name, typed), **looks)
    return typed.strip()


def switch(label: str, name: str, *, default: bool = False) -> bool:
    def remember(is_on: bool) -> None:
        change_address(**{name: None if is_on == default else str(is_on).lower()})

    asked = st.query_params.get(name, "").strip()
    is_on = _SWITCH.get(asked.lower(), default)
    st.toggle(label, is_on, key=control_key(name, is_on, remember))
    if asked and asked.lower() not in _SWITCH:
        st.warning(f"The link's `{name}` is neither true nor false, so it is {'on' if default else 'off'}.")
    return is_on


def tell_of_unknown_nodes(typed: str, known: Collection[str]) -> None:
    """Name what matches no node, so that a typing mistake does not silently leave a node out."""
    if unmatched := read_selection(typed.strip()).unmatched(known):
        show_line(Span(f"No node here matches {unmatched[:200]}.", "warn"))


def choose_segment(
    label: str,
    key: str,
    options: Sequence[Option],
    show: Callable[[Option], str] = str,
    default: Option | None = None,
    **looks: Any,
) -> Option:
    """Unless another is given, the first is the default."""
    by_text = {str(option): option for option in options}
    asked = st.query_params.get(key)
    chosen = by_text.get(asked or "", default or options[0])
    st.segmented_control(
        label, options, default=chosen, format_func=show, required=True, key=control_key(key, chosen), **looks
    )
    if asked and asked not in by_text:
        st.warning(f"The link's `{key}` is none of {', '.join(by_text)}, so {chosen} is taken.")
    return chosen


def choose(label: str, key: str, options: Sequence[str], show: Callable[[str], str] = str) -> str | None:
    """A value in a link stays the filter even if the store lacks it, or the link would show all jobs."""
    asked = st.query_params.get(key, "")
    listed = list(dict.fromkeys(["", *options, asked]))
    st.selectbox(
        label,
        listed,
        listed.index(asked),
        format_func=lambda option: show(option) if option else "all",
        key=control_key(key, asked),
        width=170,
    )
    # Some filters take a pattern, or any case.
    if asked and asked not in options and not any(fnmatchcase(one.lower(), asked.lower()) for one in options):
        show_line(Span(f"Nothing here has the {key} {asked[:80]}.", "warn"))
    return asked or None
