"""Acts on the nodes of Slurm, of Kubernetes, or of both."""

import shutil
from collections.abc import Callable

from rackpulse.model import NodeStateRecord
from rackpulse.model.readings.base import Origin
from rackpulse.producers.jobs.scheduler import NodeControl
from rackpulse.producers.jobs.slurm.nodes import SlurmNodes


class Schedulers:
    """Implements `NodeControl`. A node goes to the scheduler that lists it, and to Slurm if both do."""

    origin: Origin = "measured"

    def __init__(self, with_kubernetes: bool) -> None:
        self._controls: list[NodeControl] = []
        self._control_of: dict[str, NodeControl] = {}
        self._health_requests: dict[NodeControl, Callable[[str, str], None]] = {}
        if with_kubernetes:
            from rackpulse.producers.jobs.kubernetes.nodes import KubernetesNodes

            self._controls.append(kubernetes := KubernetesNodes())
            self._health_requests[kubernetes] = kubernetes.request_health
        if not with_kubernetes or shutil.which("sinfo"):
            self._controls.append(SlurmNodes())

    def read_states(self) -> dict[str, NodeStateRecord]:
        listed = [(control, control.read_states()) for control in self._controls]
        self._control_of = {node: control for control, states in listed for node in states}
        return {node: state for _, states in listed for node, state in states.items()}

    def drain(self, node: str, reason: str) -> None:
        self._control_of[node].drain(node, reason)

    def undrain(self, node: str) -> None:
        self._control_of[node].undrain(node)

    def health_requester(self, node: str) -> Callable[[str, str], None] | None:
        """Return a way to ask the node's agent for its health, if its scheduler has one."""
        control = self._control_of.get(node)
        return self._health_requests.get(control) if control else None
