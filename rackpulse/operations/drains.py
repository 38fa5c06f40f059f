"""Drains a node and returns it to service, without ever touching a drain that is not ours.

A scheduler has no compare-and-set, so each change comes straight after a fresh reading of the node's state.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from rackpulse.analysis.alerts.formatting import short_id
from rackpulse.model import Alert, NodeStateRecord
from rackpulse.model.actions import Action, Actions, Silence, silence_of
from rackpulse.model.jobs.node_states import DOWN, DRAINING, IN_SERVICE, OUR_PREFIX, OUT_OF_SERVICE
from rackpulse.model.rules import can_drain
from rackpulse.operations.actor import Actor
from rackpulse.operations.checks import NodeChecks
from rackpulse.producers.jobs.scheduler import NodeControl
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.launching import is_host_name
from rackpulse.system.logs import printable

_CLOSED_WITHIN = timedelta(seconds=15)
States = Mapping[str, NodeStateRecord]


class RefusedError(RackpulseError):
    """The node was left as it was. The text says why."""


class _SchedulerError(RefusedError):
    """The scheduler did not answer, so another try may succeed."""


def is_ours(state: NodeStateRecord) -> bool:
    return state.state in OUT_OF_SERVICE and (state.reason or "").startswith(OUR_PREFIX)


def our_drains(actions: Actions) -> dict[str, Action]:
    """Return the last action of each node that we have drained, and have not seen in service since."""
    latest = {one.node: one for one in actions.of_kind("drain", "drain_taken", "undrain", "drain_ended")}
    return {node: one for node, one in latest.items() if node and one.kind in ("drain", "drain_taken")}


def is_unanswered_fault(alert: Alert, actions: Actions, silences: Sequence[Silence]) -> bool:
    """Whether it is a critical fault of its node that nobody has silenced or acknowledged."""
    return (
        alert.severity == "critical"
        and can_drain(alert.rule)
        and not (alert.silenced or silence_of(silences, alert.rule, alert.nodes) or alert.id in actions.acks)
    )


def why_not_drain(node: str, states: States) -> str | None:
    """Why we may not drain the node, or None if we may. A node that we have drained may be drained again."""
    if not is_host_name(node) or (state := states.get(node)) is None:
        return "the scheduler has no node of that name"
    if is_ours(state):
        return None
    if state.reason or state.state in OUT_OF_SERVICE:
        return _held_by_another(state)
    return None if state.state in IN_SERVICE else f"its state is {state.scheduler_state}"


def _held_by_another(state: NodeStateRecord) -> str:
    author, reason = state.reason_by or "somebody else", state.reason or "no reason given"
    return f"it is {state.state}, by {author}: {reason}"


class Drains:
    """Changes nodes in the scheduler. Each change is recorded. A refusal is recorded, and then raised."""

    def __init__(self, scheduler: NodeControl, checks: NodeChecks) -> None:
        self.origin, self._scheduler, self._checks = scheduler.origin, scheduler, checks

    def read_states(self) -> States:
        try:
            return self._scheduler.read_states()
        except OSError as error:
            raise _SchedulerError(f"the nodes' states cannot be read: {describe(error)}") from None

    def drain(
        self,
        actor: Actor,
        node: str,
        reason: str,
        refers_to: int | None = None,
        alert_ids: tuple[str, ...] = (),
    ) -> Action:
        actor.require_store()
        record = partial(actor.record, node=node, refers_to=refers_to)
        try:
            if why := why_not_drain(node, self.read_states()):
                raise RefusedError(why)
            self._scheduler.drain(node, printable(f"{OUR_PREFIX}{reason} ({actor.author})"))
        except (RefusedError, OSError) as error:
            # If the scheduler has failed, the alerts stay undecided, so that the drain is tried again.
            may_retry = isinstance(error, _SchedulerError | OSError)
            record("not_drained", describe(error), alert_ids=() if may_retry else alert_ids)
            raise RefusedError(f"{node} was not drained: {describe(error)}") from None
        return record("drain", reason, alert_ids=alert_ids)

    def undrain(
        self, actor: Actor, node: str, reason: str, refers_to: int | None = None, asked_after: int = 0
    ) -> Action:
        """Any drain after the request `refers_to`, or after the action `asked_after`, cancels this."""
        actor.require_store()
        record = partial(actor.record, node=node, refers_to=refers_to)
        asked_after = asked_after or refers_to or actor.read().last_number
        try:
            held = self._require_our_drain(node)
            _refuse_if_drained_again(actor, node, asked_after)
            if held.state == DRAINING and self._checks.need_idle_node:
                raise RefusedError("jobs still run on it, and the checks would disturb them")
            record("checking", reason)
            for name, has_passed, outcome in self._checks.run(node, _repaired_s_ago(actor, node)):
                record("check_passed" if has_passed else "check_failed", f"{name}: {outcome}")
                if not has_passed:
                    raise RefusedError(f"the check {name} has failed: {outcome}")
            _refuse_if_failing(actor, node)
            _refuse_if_drained_again(actor, node, asked_after)
            if self._require_our_drain(node).reason != held.reason:
                raise RefusedError("it was drained again during the checks")
            self._scheduler.undrain(node)
        except (RefusedError, OSError) as error:
            record("not_undrained", describe(error))
            raise RefusedError(f"{node} was not returned to service: {describe(error)}") from None
        return record("undrain", reason)

    def _require_our_drain(self, node: str) -> NodeStateRecord:
        """The node's current state, if it is one that we may end."""
        if not is_host_name(node) or (state := self.read_states().get(node)) is None:
            raise RefusedError("the scheduler has no node of that name")
        if state.state not in OUT_OF_SERVICE:
            raise RefusedError(f"it is not drained, but {state.state}")
        if not is_ours(state):
            raise RefusedError(f"{_held_by_another(state)}; only they can release it")
        if state.state == DOWN:
            raise RefusedError("it is down, and an administrator must resume it in the scheduler")
        return state


def _repaired_s_ago(actor: Actor, node: str) -> float | None:
    repair = actor.read().repairs.get(node)
    return (datetime.now(UTC) - repair.ts).total_seconds() if repair else None


def _refuse_if_drained_again(actor: Actor, node: str, asked_after: int) -> None:
    for drain in actor.read().of_kind("drain", "drain_request"):
        if drain.node == node and (drain.refers_to or drain.number) > asked_after:
            raise RefusedError(f"it was drained again, by {drain.author}: {drain.reason}")


def _refuse_if_failing(actor: Actor, node: str) -> None:
    """Refuse while a critical alert fires, since no check finds some faults, such as a flapping port."""
    actions = actor.read()
    silences, repair = actions.silences(datetime.now(UTC)), actions.repairs.get(node)
    for alert in actor.firing_on(node):
        # A repair closes an older alert within seconds.
        is_repaired = repair and alert.started_at < repair.ts > datetime.now(UTC) - _CLOSED_WITHIN
        if alert.origin == actor.origin and not is_repaired and is_unanswered_fault(alert, actions, silences):
            raise RefusedError(
                f"its {alert.rule} alert {short_id(alert)} still fires; record a repair, or `ack` it"
            )
