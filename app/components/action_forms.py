"""The controls by which a viewer who has logged in acts on an alert or a node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import streamlit as st

from rackpulse.analysis import action_layouts
from rackpulse.analysis.alerts.formatting import rule_title, short_id
from rackpulse.app.auth.viewer import current_viewer
from rackpulse.app.components.store import current_access
from rackpulse.app.components.tables import Span, show_line
from rackpulse.model import Alert
from rackpulse.model.actions import Silence, silence_of
from rackpulse.model.hostlists import fold
from rackpulse.model.readings.base import Origin
from rackpulse.model.selections import read_selection
from rackpulse.operations.actor import MAX_REASON_CHARACTERS, Actor
from rackpulse.presentation.periods import parse_span
from rackpulse.system.errors import RackpulseError

_SPANS = {text: parse_span(text) for text in ("1h", "2h", "8h", "1d", "3d", "7d", "30d")}
_ALL_RULES: dict[str, list[str]] = {"all": []}
_FORMS_SENT, _REFUSAL, _NAME = "forms sent", "refusal", "own name"


class Form(NamedTuple):
    label: str
    hint: str
    act: Callable[..., object]
    """It is called with the actor, `arguments`, the chosen value of each of `choices`, and the typed text."""
    arguments: Sequence[str] = ()
    choices: Sequence[tuple[str, Mapping[str, object]]] = ()
    """The label of each select box, and its options by their titles."""
    text_label: str = "Reason"


def show_node_controls(node: str, origin: Origin, firing: Sequence[Alert]) -> None:
    silences = [one for one in _silences() if read_selection(one.nodes).has(node)]
    rules = _ALL_RULES | {rule_title(one.rule): [one.rule] for one in firing}
    forms = [*_ack_forms(firing), _silence_form(node, rules), *unsilence_forms(silences), *_node_forms(node)]
    show_forms(forms, origin)


def show_alert_controls(alert: Alert) -> None:
    silences = [one for one in _silences() if silence_of([one], alert.rule, alert.nodes)]
    rules = {rule_title(alert.rule): [alert.rule]} | (_ALL_RULES if alert.nodes else {})
    forms = [*_ack_forms([alert]), _silence_form(fold(alert.nodes), rules), *unsilence_forms(silences)]
    forms += _node_forms(alert.node) if alert.node else []
    show_forms([*forms, *(breaker_forms() if alert.rule == "drain_breaker" else ())], alert.origin)


def _silences() -> list[Silence]:
    return current_access().actions().silences(datetime.now(UTC))


def _ack_forms(alerts: Sequence[Alert]) -> Iterator[Form]:
    firing = (one for one in alerts if one.state == "firing")
    if options := {f"{rule_title(one.rule)} {short_id(one)}": one for one in firing}:
        hint = "Say that you are on it. The alert goes on firing, but no longer drains its node."
        yield Form("Acknowledge", hint, Actor.acknowledge, choices=[("Alert", options)])


def _silence_form(nodes: str, rules: Mapping[str, Sequence[str]]) -> Form:
    def act(actor: Actor, chosen: Sequence[str], lasting: timedelta, reason: str) -> None:
        actor.silence(nodes, chosen, lasting, reason, custom_rules=chosen)

    hint = "The alerts are not delivered until the silence ends. They are still stored and counted."
    return Form("Silence", hint, act, choices=[("Rules", rules), ("For", _SPANS)])


def unsilence_forms(silences: Sequence[Silence]) -> Iterator[Form]:
    rows = map(action_layouts.silence_row, silences)
    if options := {f"{row['number']}: {row['named_rules']} on {row['place']}": row["number"] for row in rows}:
        hint = "The silence ends for all of its nodes. Alerts that still fire are then delivered."
        yield Form("End silence", hint, Actor.unsilence, choices=[("Silence", options)])


def breaker_forms() -> Iterator[Form]:
    if current_access().actions().breaker_trip:
        yield Form("Reset breaker", "Only new faults will drain nodes.", Actor.reset_breaker)


def _node_forms(node: str) -> Iterator[Form]:
    yield Form("Drain", "Running jobs finish, and no new one starts.", Actor.request_drain, [node])
    hint = "The node's alerts close. A fault that lasts fires again."
    yield Form("Record repair", hint, Actor.repair, [node], text_label="What was done")
    hint = "The node returns only if its health check and the site's checks pass."
    yield Form("Return to service", hint, Actor.request_undrain, [node])


def show_forms(forms: Sequence[Form], origin: Origin) -> None:
    if not forms or origin == "imported":
        return
    if not current_viewer().name:
        st.caption("Log in to silence, acknowledge, drain or repair, or use the command line.")
        return
    with st.container(horizontal=True, gap="xsmall"):
        for form in forms:
            _show_form(form, origin)
    if refusal := st.session_state.pop(_REFUSAL, None):
        show_line(Span(f"Nothing was done: {refusal}.", "bad"))


def _show_form(form: Form, origin: Origin) -> None:
    # Once a form was sent, all get new keys, which closes and empties them.
    key = f"{form.label} {st.session_state.get(_FORMS_SENT, 0)}"
    with st.popover(form.label, key=f"popover {key}"), st.form(key, border=False, width=320):
        st.caption(form.hint)
        for label, options in form.choices:
            st.selectbox(label, list(options), key=f"{key} {label}")
        st.text_input(form.text_label, key=f"{key} text", max_chars=MAX_REASON_CHARACTERS)
        if not current_viewer().subject:  # A token does not say who holds it.
            st.text_input("Your name", st.session_state.get(_NAME, ""), key=f"{key} name", max_chars=64)
        st.form_submit_button("Confirm", type="primary", on_click=_send, args=[form, origin, key])


def _send(form: Form, origin: Origin, key: str) -> None:
    state = st.session_state
    state[_NAME] = state.get(f"{key} name", "").strip()
    chosen = [options[state[f"{key} {label}"]] for label, options in form.choices]
    try:
        form.act(current_access().actor(origin, state[_NAME]), *form.arguments, *chosen, state[f"{key} text"])
    except RackpulseError as error:
        state[_REFUSAL] = str(error)
    else:
        state[_FORMS_SENT] = state.get(_FORMS_SENT, 0) + 1
