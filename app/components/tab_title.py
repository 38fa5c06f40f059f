"""The browser tab's title. What tells a page apart comes first, since a narrow tab shows little."""

import streamlit as st

from rackpulse.system.logs import printable

_LONGEST_PART = 60


def set_tab_title(*parts: str | None) -> None:
    """Empty parts are left out."""
    lines = filter(None, (printable(" ".join(part.split())) for part in parts if part))
    short = [line if len(line) <= _LONGEST_PART else f"{line[: _LONGEST_PART - 1]}…" for line in lines]
    st.set_page_config(page_title=" · ".join([*short, "rackpulse"]))
