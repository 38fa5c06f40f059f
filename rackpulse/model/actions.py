"""What people, and the automatic drain, have done about alerts and nodes. An action is never changed."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, NamedTuple

import msgspec

from rackpulse.model.readings.base import Origin
from rackpulse.model.selections import read_selection

KINDS = {
    "silence": "Silenced",
    "unsilence": "Ended a silence",
    "ack": "Acknowledged",
    "repair": "Repaired",
    "drain_request": "Asked to drain",
    "undrain_request": "Asked to return",
    "drain": "Drained",
    "would_drain": "Would have drained",
    "not_drained": "Did not drain",
    "checking": "Began the checks",
    "check_passed": "Passed a check",
    "check_failed": "Failed a check",
    "undrain": "Returned to service",
    "not_undrained": "Did not return",
    "drain_taken": "Drain taken over by someone else",
    "drain_ended": "Drain ended by someone else",
    "breaker_trip": "Tripped the breaker",
    "breaker_reset": "Reset the breaker",
}
"""Each kind of action, and its title. Readers ignore a kind that a later release has added."""
AUTOMATIC = "rackpulse"
"""The author of the actions that no person asked for."""
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Action(msgspec.Struct, kw_only=True, frozen=True):
    number: int = 0
    """Its place among the store's actions, from 1. Unlike `ts`, it does not depend on anyone's clock."""
    ts: _Time
    kind: str
    author: str
    reason: str = ""
    node: str | None = None
    nodes: str | None = None
    """A silence's nodes, as `read_selection` takes them."""
    rules: tuple[str, ...] = ()
    until: _Time | None = None
    alert_ids: tuple[str, ...] = ()
    refers_to: int | None = None
    """The number of the silence that it ends, or of the request that it answers."""
    is_automatic: bool = False
    origin: Origin = "measured"


class Silence(NamedTuple):
    number: int | None
    """None if it is from the settings file."""
    nodes: str
    rules: tuple[str, ...]
    until: datetime | None
    author: str
    reason: str


class Actions:
    """A store's actions in order, and the silences, acknowledgements and repairs that they add up to."""

    def __init__(self, actions: Iterable[Action] = ()) -> None:
        self.all = tuple(actions)
        self.last_number = self.all[-1].number if self.all else 0

    def of_kind(self, *kinds: str) -> list[Action]:
        return [action for action in self.all if action.kind in kinds]

    def about(self, node: str) -> list[Action]:
        return [
            one for one in self.all if one.node == node or (one.nodes and read_selection(one.nodes).has(node))
        ]

    def silences(self, now: datetime) -> list[Silence]:
        """The silences that are in force."""
        return [one for one in self._silences if one.until and now < one.until]

    @cached_property
    def _silences(self) -> list[Silence]:
        removed = {one.refers_to for one in self.of_kind("unsilence")}
        return [
            Silence(one.number, one.nodes or "*", one.rules or ("*",), one.until, one.author, one.reason)
            for one in self.of_kind("silence")
            if one.number not in removed
        ]

    @cached_property
    def acks(self) -> dict[str, Action]:
        """Each alert's latest acknowledgement, by the alert's id."""
        return {alert_id: one for one in self.of_kind("ack") for alert_id in one.alert_ids}

    @cached_property
    def repairs(self) -> dict[str, Action]:
        """Each node's latest repair."""
        return {one.node: one for one in self.of_kind("repair") if one.node}

    @cached_property
    def breaker_trip(self) -> Action | None:
        """The trip that has stopped automatic draining, unless somebody has reset it."""
        changes = self.of_kind("breaker_trip", "breaker_reset")
        return changes[-1] if changes and changes[-1].kind == "breaker_trip" else None


def silence_of(silences: Iterable[Silence], rule: str, nodes: Sequence[str]) -> Silence | None:
    """Return the silence that covers an alert for longest.

    An alert about several nodes is covered only while each of them is.
    """
    of_rule = [one for one in silences if any(fnmatchcase(rule, pattern) for pattern in one.rules)]
    longest = []
    for node in nodes or [""]:
        covering = [
            one for one in of_rule if one.nodes == "*" or (node and read_selection(one.nodes).has(node))
        ]
        if not covering:
            return None
        longest.append(max(covering, key=_end_s))
    return min(longest, key=_end_s)


def _end_s(silence: Silence) -> float:
    return silence.until.timestamp() if silence.until else float("inf")
