"""The node page's Logs tab: the last lines of one log."""

import streamlit as st

from rackpulse.analysis.nodes import last_lines, log_names
from rackpulse.app.components.controls import choose_option, choose_segment, toggle
from rackpulse.app.components.store import live, opened
from rackpulse.presentation.periods import format_time
from rackpulse.system.logs import printable

_FOLLOW_EVERY_S = 5
_LINES_IN_VIEW = 20


def show_logs(node: str) -> None:
    with opened(["logs"]) as connection:
        names = log_names(connection, node)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        options = {"the agent's own" if name == "agent" else name: {"log": name} for name in names}
        log = options[choose_option("Log", options, width=420)]["log"]
        count = choose_segment("Last lines", "lines", [_LINES_IN_VIEW, 200, 1000])
        follows = toggle(f"Follow, every {_FOLLOW_EVERY_S} s", "follow")
    live(_FOLLOW_EVERY_S if follows else None)(_show_lines)(node, log, count)


def _show_lines(node: str, log: str, count: int) -> None:
    with opened(["logs"]) as connection:
        lines = last_lines(connection, node, log, count)
    if not lines:
        st.caption("This log has no lines in the store. They are kept only briefly.")
        return
    text = "\n".join(f"{format_time(line['ts'])}  {printable(line['line'].expandtabs())}" for line in lines)
    st.code(text, language=None)
