"""What one person can do about alerts and nodes without the scheduler. Commands and pages both use this."""

import fnmatch
import os
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rackpulse.analysis.alerts import search
from rackpulse.model import Alert
from rackpulse.model.actions import AUTOMATIC, KINDS, Action, Actions
from rackpulse.model.readings.base import Origin
from rackpulse.model.rules import RULES
from rackpulse.model.selections import read_selection
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.actions import PREFIX, action_log
from rackpulse.sinks.views.create import opened_views
from rackpulse.system.errors import RackpulseError, repeated_after_damage
from rackpulse.system.logs import printable
from rackpulse.system.permissions import keep_readable_inside

MAX_REASON_CHARACTERS = 500
_MAX_SILENCE = timedelta(days=366)
_MAX_SELECTION_CHARACTERS = 32 * 1024


class Actor:
    """Reads a store's actions, and adds new ones in one author's name. A refusal is a `RackpulseError`."""

    def __init__(self, store: Store, author: str | None = None, origin: Origin = "measured") -> None:
        """Without an author, the actions are those of automatic draining."""
        self._store, self.author, self.origin = store, author or AUTOMATIC, origin
        self._is_automatic = author is None

    @repeated_after_damage
    def firing_on(self, node: str) -> list[Alert]:
        with opened_views(self._store.data, search.VIEWS) as connection:
            return [one for one in search.firing_alerts(connection) if one.node == node]

    def read(self) -> Actions:
        with self._store.errors():
            return action_log(self._store.storage).read()

    def record(self, kind: str, reason: str, **fields: Any) -> Action:
        assert kind in KINDS
        self.require_store()
        action = Action(
            ts=datetime.now(UTC),
            kind=kind,
            author=printable(self.author)[:MAX_REASON_CHARACTERS],
            reason=printable(reason),
            is_automatic=self._is_automatic,
            origin=self.origin,
            **fields,
        )
        with self._store.errors():
            return action_log(self._store.storage).add(action)

    def require_store(self) -> None:
        """Check that an action can be stored. Call it before changing a node, so that no change is lost."""
        with self._store.errors():
            if self._store.identity() is None:
                raise RackpulseError(f"there is no store in {self._store}; name it with --data")
            if isinstance(folder := self._store.data, Path):
                if not os.access(folder / PREFIX, os.W_OK):
                    raise RackpulseError(
                        f"this user cannot write to {folder / PREFIX}, or no processor has created it yet"
                    )
                keep_readable_inside(folder)

    def silence(
        self,
        nodes: str,
        rules: Sequence[str],
        lasting: timedelta,
        reason: str,
        custom_rules: Collection[str] = (),
    ) -> Action:
        nodes, rules = nodes.strip(), [rule.strip() for rule in rules]
        if not nodes and not rules:
            raise RackpulseError("a silence needs nodes or a rule; to silence everything, give the nodes '*'")
        if len(nodes) > _MAX_SELECTION_CHARACTERS:
            raise RackpulseError(
                f"a silence's nodes may have {_MAX_SELECTION_CHARACTERS:,} characters at most"
            )
        if nodes and not any(read_selection(nodes, "the silence")):
            raise RackpulseError(f"{nodes!r} names no node")
        known_rules = [*RULES, *custom_rules]
        for pattern in rules:
            if not fnmatch.filter(known_rules, pattern):
                raise RackpulseError(f"there is no rule {pattern!r}; the rules are {', '.join(known_rules)}")
        if not timedelta(seconds=1) <= lasting <= _MAX_SILENCE:
            raise RackpulseError(f"a silence must last between 1 s and {_MAX_SILENCE.days} days")
        until, reason = datetime.now(UTC) + lasting, required(reason)
        return self.record("silence", reason, nodes=nodes or "*", rules=tuple(rules or "*"), until=until)

    def unsilence(self, number: int, reason: str = "") -> Action:
        for silence in self.read().silences(datetime.now(UTC)):
            if silence.number == number:
                return self.record(
                    "unsilence", optional(reason), nodes=silence.nodes, rules=silence.rules, refers_to=number
                )
        raise RackpulseError(f"no silence {number} is in force; see `rackpulse silence list`")

    def acknowledge(self, alert: Alert, reason: str = "") -> Action:
        if alert.state != "firing":
            raise RackpulseError(f"the alert {alert.id} is resolved already")
        return self.record("ack", optional(reason), node=alert.node, alert_ids=(alert.id,))

    def repair(self, node: str, note: str) -> Action:
        return self.record("repair", required(note, "note"), node=node)

    def request_drain(self, node: str, reason: str) -> Action:
        """Ask `DrainService` to drain the node. It answers with an action that refers to this one."""
        return self.record("drain_request", required(reason), node=node)

    def request_undrain(self, node: str, reason: str = "") -> Action:
        return self.record("undrain_request", optional(reason), node=node)

    def reset_breaker(self, reason: str = "") -> Action:
        if not (trip := self.read().breaker_trip):
            raise RackpulseError("the breaker has not tripped")
        return self.record("breaker_reset", optional(reason), refers_to=trip.number)


def required(text: str, name: str = "reason") -> str:
    if not text.strip():
        raise RackpulseError(f"a {name} is needed, for whoever looks at this next")
    return optional(text, name)


def optional(text: str, name: str = "reason") -> str:
    """A reason or a note as it is stored, on one line."""
    if len(text) > MAX_REASON_CHARACTERS:
        raise RackpulseError(
            f"the {name} has {len(text):,} characters, and the limit is {MAX_REASON_CHARACTERS}"
        )
    return " ".join(text.split())
