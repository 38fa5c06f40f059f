"""Which nodes to check, and the command that starts the worker on each."""

import os
import shutil
import sys
from collections.abc import Sequence

from rackpulse.config.check import CheckSettings
from rackpulse.model.checks import MAX_NODE_NAME_LENGTH, MAX_NODES
from rackpulse.model.hostlists import expand
from rackpulse.system.errors import RackpulseError
from rackpulse.system.launching import RACKPULSE, SSH, command_on, is_host_name, split_command

_LAUNCHERS = {
    # One step for each node, so that a node's failure does not end the other workers.
    "srun": "srun --nodelist={node} --nodes=1 --ntasks=1 --overlap --whole --cpu-bind=none --mpi=none"
    " --job-name=rackpulse-check",
    "ssh": SSH,
}


def nodes_to_check(hostlist: str | None) -> list[str]:
    if hostlist is None and not (hostlist := _allocation()):
        raise RackpulseError("name the nodes, as in --nodes 'n[01-30]', or run this in a Slurm allocation")
    nodes = expand(hostlist, MAX_NODES)
    for node in nodes:
        if not is_host_name(node) or len(node) > MAX_NODE_NAME_LENGTH:
            raise RackpulseError(
                f"{node[:200]!r} is not a host name: use up to {MAX_NODE_NAME_LENGTH} of A-Z a-z 0-9 . - _"
            )
    if len(nodes) < 2:
        raise RackpulseError(f"a check needs two nodes or more, and {hostlist!r} has {len(nodes)}")
    return nodes


class Launcher:
    def __init__(self, settings: CheckSettings, nodes: Sequence[str]) -> None:
        is_allocated = set(nodes) <= set(expand(_allocation(), sys.maxsize))
        choice = settings.launcher.strip() or ("srun" if is_allocated else "ssh")
        self._words = split_command(_LAUNCHERS.get(choice, choice), "the launcher")
        program = split_command(settings.worker, "check_worker") or RACKPULSE
        self._worker = [*program, "check-worker"]
        self.name = self._words[0]
        if not shutil.which(self.command(nodes[0])[0]):
            raise RackpulseError(f"the launcher {self.name!r} is not installed; name another with --launcher")

    def command(self, node: str) -> list[str]:
        return command_on(node, self._words, self._worker)


def _allocation() -> str:
    return os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")
