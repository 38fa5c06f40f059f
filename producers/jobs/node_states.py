"""Picks the nodes' states to send: each one when it has changed, and all of them once an hour."""

from collections.abc import Mapping

from msgspec.structs import replace

from rackpulse.model import NodeStateRecord
from rackpulse.model.jobs.node_states import IN_SERVICE, REPEAT_S
from rackpulse.producers.runtime.timer import Timer


class NodeStates:
    def __init__(self) -> None:
        self._repeat_timer = Timer(REPEAT_S)
        self._states: Mapping[str, NodeStateRecord] = {}

    def changes(self, states: Mapping[str, NodeStateRecord]) -> list[NodeStateRecord]:
        before, self._states, sends_all = self._states, states, self._repeat_timer.take_turn()
        return [
            replace(record, may_have_returned=node not in before or before[node].state not in IN_SERVICE)
            for node, record in states.items()
            if sends_all or record != before.get(node)
        ]
