"""Controls that keep their choice in the URL, so that links can be shared, and download buttons."""

from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import streamlit as st

from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.components.url import change_url, control_key
from rackpulse.model.selections import read_selection
from rackpulse.system.errors import RackpulseError

Option = TypeVar("Option", bound=str | int)


def choose_option(
    label: str, options: Mapping[str, Mapping[str, str | None]], default: str = "", width: int = 320
) -> str:
    """Show a select box whose options each stand for some URL parameters. A link may give only some."""
    default = default or next(iter(options))
    asked = {key: value for key in options[default] if (value := st.query_params.get(key))}
    matching = [name for name in (default, *options) if asked.items() <= options[name].items()]

    names, chosen = list(options), matching[0] if matching else default
    key = control_key(label, chosen, lambda name: change_url(**options[name]))
    st.selectbox(label, names, names.index(chosen), key=key, width=width)
    if not matching:
        st.warning(f"The {label.lower()} in the link has no results here, so another is shown.")
    return chosen


def node_filter(known: Collection[str]) -> Callable[[str], bool]:
    """Show the Nodes field, and return a function that says whether a node matches it."""
    if (typed := node_field(known)) is None:
        return lambda _: False
    return read_selection(typed).has if typed else lambda _: True


def node_field(known: Collection[str]) -> str | None:
    """Show the Nodes field and return its text. If that is invalid, say why and return None."""
    typed = text_field("Nodes", "on", placeholder="n[01-16] or gpu*", width=220)
    try:
        warn_of_unknown_nodes(typed, known)
    except RackpulseError as error:
        show_line(Span(str(error), "bad"))
        return None
    return typed


def text_field(
    label: str, name: str, on_change: Callable[[str], None] | None = None, **widget_options: Any
) -> str:
    typed = st.query_params.get(name, "")
    st.text_input(label, typed, key=control_key(name, typed, on_change), **widget_options)
    return typed.strip()


def toggle(label: str, name: str) -> bool:
    """Show a switch that is off by default."""
    asked = st.query_params.get(name, "").strip().lower()
    is_on = asked == "true"
    key = control_key(name, is_on, lambda new: change_url(**{name: "true" if new else None}))
    st.toggle(label, is_on, key=key)
    if asked not in ("", "true", "false"):
        st.warning(f"The link's `{name}` is neither true nor false, so it is off.")
    return is_on


def warn_of_unknown_nodes(typed: str, known: Collection[str]) -> None:
    """Name the patterns that match no node, so that a typing mistake does not silently leave one out."""
    if unmatched := read_selection(typed.strip()).unmatched(known):
        show_line(Span(f"No node here matches {unmatched[:200]}.", "warn"))


def choose_segment(
    label: str,
    name: str,
    options: Sequence[Option],
    show: Callable[[Option], str] = str,
    default: Option | None = None,
    **widget_options: Any,
) -> Option:
    """Show a row of buttons for the URL parameter `name`. Without a default, it is the first option."""
    chosen = read_choice(name, options, default)
    key = control_key(name, chosen)
    st.segmented_control(
        label, options, default=chosen, format_func=show, required=True, key=key, **widget_options
    )
    return chosen


def read_choice(name: str, options: Sequence[Option], default: Option | None = None) -> Option:
    """Return the option that the URL parameter `name` asks for. If there is no such option, say so."""
    by_text = {str(option): option for option in options}
    asked = st.query_params.get(name, "")
    chosen = by_text.get(asked, default or options[0])
    if asked and asked not in by_text:
        st.warning(f"The link's `{name}` is not an option here ({', '.join(by_text)}), so {chosen} is used.")
    return chosen


def choose_filter(
    label: str, name: str, options: Sequence[str], show: Callable[[str], str] = str
) -> str | None:
    """Show an optional filter. An unknown value in a link stays selected, so that it matches nothing."""
    asked = st.query_params.get(name, "")
    listed = list(dict.fromkeys(["", *options, asked]))
    key = control_key(name, asked)
    st.selectbox(label, listed, listed.index(asked), lambda one: show(one) if one else "all", key, width=170)
    # Some filters accept a pattern, and ignore case.
    if asked and asked not in options and not any(fnmatchcase(one.lower(), asked.lower()) for one in options):
        show_line(Span(f"Nothing here has the {name} {asked[:80]}.", "warn"))
    return asked or None


def show_download_buttons(
    as_csv: Callable[[], bytes], as_parquet: Callable[[], bytes], file_name: Callable[[str], str]
) -> None:
    """Offer CSV and Parquet files, which are made only on a click. `file_name` is given the extension."""
    for label, content, mime in [
        ("CSV", as_csv, "text/csv"),
        ("Parquet", as_parquet, "application/vnd.apache.parquet"),
    ]:
        st.download_button(label, content, file_name(label.lower()), mime, on_click="ignore")
