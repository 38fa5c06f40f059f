"""What is being done about a node or an alert: its state in the scheduler, its silences, and who did what."""

from collections.abc import Sequence
from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis import action_layouts, scheduler
from rackpulse.app.components.cluster import scheduler_states
from rackpulse.app.components.store import current_access, live
from rackpulse.app.components.tables import Cell, Span, Tone, show_line, show_table
from rackpulse.model.actions import KINDS, Action
from rackpulse.model.jobs.node_states import OUT_OF_SERVICE
from rackpulse.model.rows import Row
from rackpulse.operations.service import open_requests
from rackpulse.presentation.formatting import age, counted
from rackpulse.presentation.layouts import Heading

_REFRESH_S = 3
_MOST_ACTIONS = 30
_FAILURES = ("not_drained", "not_undrained", "check_failed")
_WHO_ANSWERS = "`rackpulse notify` carries it out, if its [drain] settings allow that."


def state_cell(state: Row | None) -> Cell:
    if state is None:
        return Span("not listed", "faint")
    tone: Tone = "warn" if state["state"] in OUT_OF_SERVICE else "plain"
    return [Span(state["state"], tone, state["scheduler_state"]), Span(scheduler.reason_text(state), "faint")]


@live(_REFRESH_S)
def show_status(node: str | None, alert_id: str | None = None) -> None:
    actions = current_access().actions()
    if (state := scheduler_states().get(node or "")) and isinstance(cell := state_cell(state), list):
        show_line(Span("Scheduler:", "faint"), *cell)
    related = actions.about(node) if node else [one for one in actions.all if alert_id in one.alert_ids]
    if not related:
        return
    last = related[-1]
    row = action_layouts.action_row(last)
    show_line(
        Span(f"{KINDS.get(last.kind, last.kind)}:", "warn" if last.kind in _FAILURES else "strong"),
        row["remarks"],
        Span(f"{last.author}, {age(last.ts, datetime.now(UTC))}.", "faint"),
        Span(_WHO_ANSWERS if last in open_requests(actions) else "", "faint"),
    )
    with st.expander("Who did what", key="actions"):
        show_actions(related)


def show_actions(actions: Sequence[Action]) -> None:
    """Show the latest first."""
    show_text_rows(
        action_layouts.ACTIONS, list(map(action_layouts.action_row, actions[: -_MOST_ACTIONS - 1 : -1]))
    )
    if (earlier := len(actions) - _MOST_ACTIONS) > 0:
        st.caption(f"{counted(earlier, 'earlier action')} left out. The view `actions` has them all.")


def show_text_rows(headings: Sequence[Heading], rows: Sequence[Row]) -> None:
    cells = ([Span(heading.text(row) or "") for heading in headings] for row in rows)
    show_table([heading.title for heading in headings], cells, ends_in_prose=True)
