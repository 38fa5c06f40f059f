"""Choices that live in the address, so that a link shows a colleague the same thing."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.periods import parse_period
from rackpulse.system.errors import RackpulseError

_RANGES = ["1h", "24h", "7d", "30d"]
_OTHER = "other"
Asked = tuple[str | None, str | None]


def choose_range(unbounded: str, default: str | None = None) -> Asked:
    """`since` and `until` as the command line takes them. `unbounded` is what to call having neither."""
    first = _OTHER if st.query_params.keys() & {"since", "until"} else default or unbounded
    label = st.segmented_control(
        "Period",
        [unbounded, *_RANGES, _OTHER],
        default=st.session_state.setdefault(f"first {unbounded} {default}", first),
        required=True,
        key="period",
        bind="query-params",
    )
    if label != _OTHER:
        return None if label == unbounded else label, None
    with st.container(horizontal=True, width=380):
        since, until = (
            st.text_input(label, placeholder=example, key=key, bind="query-params", width=180)
            for label, example, key in [
                ("From (UTC)", "2026-03-01T14:00", "since"),
                ("Until (UTC)", "now", "until"),
            ]
        )
    return since, until


def parsed(asked: Asked) -> tuple[datetime | None, datetime | None]:
    try:
        return parse_period(*asked, datetime.now(UTC))
    except RackpulseError as error:
        st.error("The period cannot be read.")
        st.text(str(error))
        st.stop()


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
