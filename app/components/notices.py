"""The notices at the top of a page: whose jobs it shows, and why its data is not current or complete."""

from datetime import UTC, datetime, timedelta
from statistics import median_low

import streamlit as st

from rackpulse.analysis.alerts.layouts import why_out_of_date
from rackpulse.analysis.clocks import Clocks, caught_up_to
from rackpulse.app.components.cluster import current_clocks, imported_jobs, known_nodes
from rackpulse.app.components.store import current_access, live
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.settings import store_address
from rackpulse.presentation.formatting import age, duration
from rackpulse.presentation.periods import format_time
from rackpulse.sinks.tables.damage import summary

_TO_START = (
    "`rackpulse up` starts both on this machine, and `rackpulse demo` shows a simulated cluster. If they run "
    "already, give the dashboard the same `--data` as the processor. It reads this store:"
)
_ONLY_IMPORTS = (
    "This store has only imported data, which no rule has judged. To run the rules on it, use "
    "`rackpulse alerts --backtest`. "
    "Unless you choose a range, the pages open on the time of the imports."
)
_TO_RESTART = (
    "Check that `rackpulse process` runs, that it reaches Kafka, that the agents do, and that this machine's "
    "clock is right. Agents keep their samples in the meantime. For what is stored or imported, choose a "
    "period that covers it."
)
_TO_RESTORE = "Figures lack them until their files are restored from a backup."
_TO_SET_CLOCK = (
    "Check the time service here. Until then, pages show the nodes' last samples, which may be older than "
    "they seem, and periods that end now miss the latest."
)


def show_scope() -> None:
    """Tell a user or an account's lead whose jobs the page shows."""
    if scope := current_access().viewer.scope:
        owners = [f"the user {scope.user}"] if scope.user else []
        owners += [f"the account {one}" for one in scope.accounts]
        show_line(Span(f"You see the jobs of {' and of '.join(owners)}.", "faint"))


def _warn_of_own_clock(clocks: Clocks) -> None:
    """Warn if most nodes' clocks are ahead, since this machine's clock is then likely to be behind."""
    offsets = list(map(clocks.ahead, clocks.by_node))
    if (clocks.reader_behind or len(offsets) > 1) and (ahead := median_low(offsets)) > timedelta():
        st.warning(f"**The nodes' clocks are {duration(ahead)} ahead of this machine's.** {_TO_SET_CLOCK}")


def _warn_of_damage() -> None:
    if damages := current_access().damages():
        st.warning(f"**Some rows are left out.** {_TO_RESTORE}")
        if not current_access().viewer.scope:
            st.text(summary(damages))


@live()
def show_freshness() -> None:
    now = datetime.now(UTC)
    clocks = current_clocks(now)
    newest = clocks.newest()
    _warn_of_own_clock(clocks)
    _warn_of_damage()
    has_only_imports = newest is None and bool(known_nodes() or imported_jobs())
    if newest is None and not has_only_imports:
        st.session_state["is empty"] = True
    elif st.session_state.get("is empty") and (has_only_imports or known_nodes()):
        del st.session_state["is empty"]
        st.rerun()  # Otherwise, parts that refresh slowly would stay empty for up to a minute.
    if stored := caught_up_to(clocks):
        st.info(
            f"**Catching up.** Samples are stored up to {format_time(stored)}, which is {age(stored, now)}. "
            "Until the rest is stored, the pages show the last figures that have arrived."
        )
    elif not (why := why_out_of_date(newest, now)):
        return
    elif current_access().viewer.scope:  # What to do about it is for operators.
        st.warning(why)
    elif has_only_imports:
        st.info(_ONLY_IMPORTS)
    elif newest:
        st.warning(f"**No samples arrive.** {why} {_TO_RESTART}")
    else:
        st.info(f"{why} {_TO_START}")
        st.code(str(store_address()), language=None)
