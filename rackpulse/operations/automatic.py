"""Drains the nodes of critical alerts, within limits. Each alert is acted on once, or not at all.

Its past decisions are read from the store's actions, so a restart changes nothing.
"""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

from rackpulse.analysis.alerts.formatting import short_id
from rackpulse.analysis.checks.formatting import short_list
from rackpulse.config.drain import DrainSettings
from rackpulse.model import Alert
from rackpulse.model.actions import Actions
from rackpulse.model.hostlists import fold
from rackpulse.model.jobs.node_states import IN_SERVICE
from rackpulse.operations.actor import Actor
from rackpulse.operations.drains import (
    Drains,
    RefusedError,
    States,
    is_ours,
    is_unanswered_fault,
    our_drains,
    why_not_drain,
)
from rackpulse.presentation.formatting import counted, duration_s
from rackpulse.sinks.storage.store import Store
from rackpulse.system.logs import log

WATCH_HELD_EVERY_S = 10
"""How often to check whether somebody has ended or taken over one of our drains."""
RETRY_AFTER = timedelta(minutes=1)
"""How long to wait after the scheduler has failed to drain a node."""
_PIPELINE_RULES = ("pipeline_outage", "pipeline_backlog")
_DECISIONS = ("drain", "would_drain", "not_drained", "breaker_trip")
_OVERRULING = ("undrain", "drain_taken", "drain_ended", "repair")
"""After one of these, a person has decided about all of the node's earlier alerts."""
_ByNode = Mapping[str, list[Alert]]


class AutomaticDrain:
    def __init__(self, store: Store, drains: Drains, settings: DrainSettings) -> None:
        self._actor, self._drains, self.settings = Actor(store, origin=drains.origin), drains, settings
        self._watched_s = -math.inf

    def run_once(self, firing: Collection[Alert]) -> None:
        """Raises `RackpulseError` if the store or the scheduler cannot be read. Nothing is then drained."""
        actions = self._actor.read()
        is_watch_due = time.monotonic() - self._watched_s >= WATCH_HELD_EVERY_S and our_drains(actions)
        if not is_watch_due and not _undecided(self._faults_by_node(firing, actions), actions):
            return
        self._watched_s, states = time.monotonic(), self._drains.read_states()
        self._note_ended_drains(actions, states)
        actions = self._actor.read()
        faults, wanted = self._faults_by_node(firing, actions), {}
        for node, alerts in _undecided(faults, actions).items():
            if why := why_not_drain(node, states) or (is_ours(states[node]) and "it is drained already"):
                self._decline({node: alerts}, why)
            else:
                wanted[node] = alerts
        for scheduler in sorted({states[node].scheduler for node in wanted}):
            its_states = {node: state for node, state in states.items() if state.scheduler == scheduler}
            to_drain = {node: alerts for node, alerts in wanted.items() if node in its_states}
            if self._actor.read().breaker_trip:
                self._decline(to_drain, "the breaker has tripped")
            elif burst := self._burst(faults, actions, its_states):
                self._trip(to_drain, burst)
            else:
                self._drain_within_limits(to_drain, actions, its_states, {alert.id for alert in firing})

    def _note_ended_drains(self, actions: Actions, states: States) -> None:
        for node, drain in our_drains(actions).items():
            if drain.origin == self._drains.origin and (state := states.get(node)) and not is_ours(state):
                kind = "drain_ended" if state.state in IN_SERVICE else "drain_taken"
                if kind != drain.kind:
                    whose = f", by {state.reason_by}: {state.reason}" if state.reason else ""
                    reason = f"it is now {state.state}{whose}"
                    self._actor.record(kind, reason, node=node, refers_to=drain.number)

    def _faults_by_node(self, firing: Collection[Alert], actions: Actions) -> _ByNode:
        """Return the recent alerts that call for a drain, and that no person has answered."""
        now, by_node = datetime.now(UTC), defaultdict(list)
        silences, recent = actions.silences(now), timedelta(seconds=self.settings.recent_s)
        is_pipeline_in_doubt = any(alert.rule in _PIPELINE_RULES for alert in firing)
        overruled_at = {one.node: one.ts for one in actions.of_kind(*_OVERRULING)}
        for alert in firing:
            if (
                alert.node
                and alert.origin == self._drains.origin
                and is_unanswered_fault(alert, actions, silences)
                and any(fnmatchcase(alert.rule, pattern) for pattern in self.settings.rules)
                and not (alert.rule == "node_silent" and is_pipeline_in_doubt)
                and abs(now - (since := _critical_since(alert))) <= recent
                and since >= overruled_at.get(alert.node, since)
            ):
                by_node[alert.node].append(alert)
        return by_node

    def _burst(self, faults: _ByNode, actions: Actions, states: States) -> list[str]:
        """Return the nodes that have failed together, if they are too many for separate faults."""
        reset_number = max((one.number for one in actions.of_kind("breaker_reset")), default=0)
        new = _undecided(faults, Actions(one for one in actions.all if one.number < reset_number))
        nodes = [node for node in new if not why_not_drain(node, states)]  # Not those under maintenance.
        least = max(2, min(self.settings.burst_nodes, math.ceil(len(states) / 2)))
        return nodes if len(nodes) >= least else []

    def _trip(self, wanted: _ByNode, burst: Sequence[str]) -> None:
        within = duration_s(self.settings.recent_s)
        why = f"{counted(len(burst), 'node')} failed within {within}: {short_list(burst)}"
        if self.settings.dry_run:
            self._decline(wanted, f"the breaker would have tripped, since {why}")
        else:
            log.warning("Automatic draining has stopped, since %s", why)
            self._actor.record("breaker_trip", why, nodes=fold(wanted), alert_ids=_ids(wanted))

    def _drain_within_limits(
        self, wanted: _ByNode, actions: Actions, states: States, firing_ids: set[str]
    ) -> None:
        settings, now = self.settings, datetime.now(UTC)
        most = max(math.floor(len(states) * settings.most_held_pct / 100), int(settings.most_held_pct > 0))
        held = sum(map(is_ours, states.values()))
        attempted = actions.of_kind("drain", "would_drain" if settings.dry_run else "drain")
        # In a dry run, a node counts as held for as long as its alert fires.
        dry_drains = [one for one in attempted if one.kind == "would_drain"]
        held += len({one.node for one in dry_drains if firing_ids & {*one.alert_ids}})
        oldest = now - timedelta(days=settings.attempts_days)
        earlier = [one.node for one in attempted if one.is_automatic and one.ts >= oldest]
        failed = [one for one in actions.of_kind("not_drained") if not one.alert_ids]
        paused = {one.node for one in failed if now - one.ts < RETRY_AFTER}
        for node, alerts in wanted.items():
            if node in paused:
                continue
            # No text from a node goes to the scheduler, whose reasons end up in many scripts.
            reason = ", ".join(f"{alert.rule} alert {short_id(alert)}" for alert in alerts)
            if (attempts := earlier.count(node)) >= settings.attempts:
                why = f"it was drained {counted(attempts, 'time')} in {settings.attempts_days:g} days already"
                self._decline({node: alerts}, why)
            elif held >= most:
                why = f"rackpulse holds {held:,} of {len(states):,} nodes, and most_held_pct allows {most:,}"
                self._decline({node: alerts}, why)
            elif settings.dry_run:
                held += 1
                log.info("Dry run: would have drained %s, for %s", node, reason)
                self._actor.record("would_drain", reason, node=node, alert_ids=_ids({node: alerts}))
            else:
                with suppress(RefusedError):  # The refusal is recorded as an action.
                    self._drains.drain(self._actor, node, reason, alert_ids=_ids({node: alerts}))
                    held += 1
                    log.info("Drained %s, for %s", node, reason)

    def _decline(self, alerts: _ByNode, why: str) -> None:
        log.info("Not draining %s: %s", short_list(alerts), why)
        place = {"node": next(iter(alerts))} if len(alerts) == 1 else {"nodes": fold(alerts)}
        self._actor.record("not_drained", why, alert_ids=_ids(alerts), **place)


def _critical_since(alert: Alert) -> datetime:
    """When the fault was first known to be critical, by its node's clock."""
    with suppress(KeyError, TypeError, ValueError):
        if "last_row_at" in alert.evidence:  # A window's rows may be from a backlog.
            return min(alert.started_at, datetime.fromisoformat(alert.evidence["last_row_at"]))
        if "escalated_at" in alert.evidence:
            return datetime.fromisoformat(alert.evidence["escalated_at"]).astimezone(UTC)
        if alert.revision == 1:  # It may have had a long hold, or be an old Xid that was only read now.
            return min(alert.updated_at, datetime.fromisoformat(alert.evidence["last_found_at"]))
    return alert.started_at


def _undecided(alerts: _ByNode, actions: Actions) -> _ByNode:
    """Return the alerts for which no drain has been made or refused yet."""
    if not alerts:
        return {}
    decided = {alert_id for one in actions.of_kind(*_DECISIONS) for alert_id in one.alert_ids}
    new = {node: [one for one in its if one.id not in decided] for node, its in alerts.items()}
    return {node: its for node, its in new.items() if its}


def _ids(alerts: _ByNode) -> tuple[str, ...]:
    return tuple(alert.id for its in alerts.values() for alert in its)
