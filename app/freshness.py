"""What every page says when its figures are not the present ones, and what to do about it."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.alerts.layouts import why_out_of_date
from rackpulse.analysis.alerts.search import fresh_sample, newest_sample
from rackpulse.app.known_nodes import known_nodes
from rackpulse.app.store import live, opened
from rackpulse.model.settings_loading import load_settings

_TO_START = (
    "`rackpulse up` starts both on this machine, and `rackpulse demo` shows a simulated cluster. If they run "
    "already, give the dashboard the same `--data` as the processor. It reads this folder:"
)
_TO_RESTART = (
    "Check that `rackpulse process` runs, that it reaches Kafka, and that the agents do. Agents keep their "
    "samples in the meantime. For what is stored or imported, choose a period that covers it."
)


def last_heard(now: datetime) -> datetime | None:
    with opened(["cpu"], named_in="ts") as connection:
        if fresh := fresh_sample(connection, now):
            return fresh
    with opened(["nodes"]) as connection:
        return newest_sample(connection, now)


@live()
def show_freshness() -> None:
    now = datetime.now(UTC)
    newest = last_heard(now)
    if newest is None:
        st.session_state["is empty"] = True
    elif st.session_state.get("is empty") and known_nodes():
        del st.session_state["is empty"]
        st.rerun()  # Or the parts that refresh less often would stay empty for up to a minute.
    if not (why := why_out_of_date(newest, now)):
        return
    if newest:
        st.warning(f"**No samples arrive.** {why} {_TO_RESTART}")
    else:
        st.info(f"{why} {_TO_START}")
        st.code(str(load_settings().data), language=None)
