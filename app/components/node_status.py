"""What is being done about a node or an alert: its state in the scheduler, its silences, and who did what."""

from collections.abc import Sequence
from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis import action_layouts, scheduler
from rackpulse.app.components.cluster import scheduler_states
from rackpulse.app.components.store import current_access, live
from rackpulse.app.components.tables import Span, Tone, show_line, show_rows
from rackpulse.model.actions import KINDS, Action
from rackpulse.model.jobs.node_states import OUT_OF_SERVICE
from rackpulse.model.rows import Row
from rackpulse.operations.service import open_requests
from rackpulse.presentation.formatting import age, counted

_MAX_ACTIONS = 30
_FAILURES = ("not_drained", "not_undrained", "check_failed")
_WHO_ANSWERS = "`rackpulse notify` carries it out, if its [drain] settings allow that."


def state_cell(state: Row | None) -> list[str | Span]:
    if state is None:
        return [Span("not listed", "faint")]
    tone: Tone = "warn" if state["state"] in OUT_OF_SERVICE else "plain"
    return [Span(state["state"], tone, state["scheduler_state"]), Span(scheduler.reason_text(state), "faint")]


@live(every_s=3)
def show_status(node: str | None, alert_id: str | None = None) -> None:
    actions = current_access().actions()
    if state := scheduler_states().get(node or ""):
        show_line(Span("Scheduler:", "faint"), *state_cell(state))
    related = actions.about(node) if node else [one for one in actions.all if alert_id in one.alert_ids]
    if not related:
        return
    last = related[-1]
    show_line(
        Span(f"{KINDS.get(last.kind, last.kind)}:", "warn" if last.kind in _FAILURES else "strong"),
        action_layouts.action_row(last)["remarks"],
        Span(f"{last.author}, {age(last.ts, datetime.now(UTC))}.", "faint"),
        Span(_WHO_ANSWERS if last in open_requests(actions) else "", "faint"),
    )
    with st.expander("Who did what", key="actions"):
        show_actions(related)


def show_actions(actions: Sequence[Action]) -> None:
    """Show the latest first."""
    show_rows(action_layouts.ACTIONS, map(action_layouts.action_row, reversed(actions[-_MAX_ACTIONS:])))
    if (earlier := len(actions) - _MAX_ACTIONS) > 0:
        st.caption(f"{counted(earlier, 'earlier action')} left out. The view `actions` has them all.")
