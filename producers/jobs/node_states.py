"""Sends each node's state in the scheduler when it has changed, and all of them once an hour."""

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import NodeStateRecord
from rackpulse.model.jobs.node_states import IN_SERVICE, REPEAT_S
from rackpulse.producers.jobs.poller import Poller
from rackpulse.producers.jobs.scheduler import NodeControl
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.timer import Timer


class NodeStateCollector(Poller[NodeStateRecord]):
    name, measures, sample_field = "slurm_nodes", "the nodes' states and reasons", "node_states"

    def __init__(self, settings: AgentSettings, scheduler: NodeControl) -> None:
        super().__init__(settings)
        self._scheduler, self._repeat_timer = scheduler, Timer(REPEAT_S)
        self._states: dict[str, NodeStateRecord] = {}

    def poll(self, guard: Guard) -> list[NodeStateRecord]:
        if (states := guard.attempt(self.measures, self._scheduler.read_states)) is None:
            return []
        before, self._states, sends_all = self._states, states, self._repeat_timer.take_turn()
        return [
            replace(record, may_have_returned=node not in before or before[node].state not in IN_SERVICE)
            for node, record in states.items()
            if sends_all or record != before.get(node)
        ]
