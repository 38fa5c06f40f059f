"""Simulated nodes, the queues that give them work, and the delivery of their samples."""

from collections.abc import Iterable, Iterator, Mapping

from rackpulse.model import Sample
from rackpulse.simulator.node import Kind, SimulatedNode
from rackpulse.simulator.queue import Queue, QueueSpec
from rackpulse.simulator.timeline import TimeSpan


def node_name(number: int) -> str:
    return f"sim{number + 1:03}"


class Fleet:
    def __init__(
        self, kinds: Mapping[str, Kind], specs: Iterable[QueueSpec], seed: int, boot_us: int
    ) -> None:
        self.queues = [Queue(number, spec, seed, boot_us) for number, spec in enumerate(specs)]
        self.nodes: dict[str, SimulatedNode] = {}
        for name, kind in kinds.items():
            queues = [queue for queue in self.queues if name in queue.spec.nodes]
            self.nodes[name] = SimulatedNode(name, kind, seed, boot_us, queues)

    def deliveries(self, span: TimeSpan, tick_ms: int) -> Iterator[tuple[int, list[Sample]]]:
        """Each tick's true time, and the samples that reach the pipeline then."""
        spools: dict[str, list[Sample]] = {name: [] for name in self.nodes}
        for at_us in range(*span, tick_ms * 1000):
            delivered: list[Sample] = []
            for name, node in self.nodes.items():
                state = node.states.at(at_us)
                if not state.is_silent:
                    spools[name].append(node.sample(at_us, tick_ms))
                if not state.is_cut_off:
                    delivered += spools[name]
                    spools[name].clear()
            yield at_us, delivered
