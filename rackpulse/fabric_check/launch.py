"""Which nodes to check, and the command that starts the worker on each."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence

from rackpulse.config.check import CheckSettings
from rackpulse.model.checks import MAX_NODE_NAME_LENGTH, MAX_NODES
from rackpulse.presentation.hostlists import expand
from rackpulse.system.errors import RackpulseError

_LAUNCHERS = {
    # One step for each node, so that a node's failure does not end the other workers.
    "srun": "srun --nodelist={node} --nodes=1 --ntasks=1 --overlap --whole --cpu-bind=none --mpi=none"
    " --job-name=rackpulse-check",
    "ssh": "ssh -T -o BatchMode=yes {node} {command}",
}
_NODE = re.compile(rf"\w[\w.-]{{0,{MAX_NODE_NAME_LENGTH - 1}}}", re.ASCII)


def nodes_to_check(hostlist: str | None) -> list[str]:
    if hostlist is None and not (hostlist := _allocation()):
        raise RackpulseError("name the nodes, as in --nodes 'n[01-30]', or run this in a Slurm allocation")
    nodes = expand(hostlist, MAX_NODES)
    for node in nodes:
        if not _NODE.fullmatch(node):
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
        self._words = _split(_LAUNCHERS.get(choice, choice), "the launcher")
        program = _split(settings.worker, "check_worker") or [sys.executable, "-P", "-m", "rackpulse"]
        self._worker = [*program, "check-worker"]
        self.name = self._words[0]
        if not shutil.which(self.command(nodes[0])[0]):
            raise RackpulseError(f"the launcher {self.name!r} is not installed; name another with --launcher")

    def command(self, node: str) -> list[str]:
        """The launcher's command for a node. The worker's command is appended, or replaces `{command}`."""
        words = [word.replace("{node}", node) for word in self._words]
        worker = [word.replace("{node}", node) for word in self._worker]
        if any("{command}" in word for word in words):
            return [word.replace("{command}", shlex.join(worker)) for word in words]
        return [*words, *worker]


def _allocation() -> str:
    return os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")


def _split(command: str, owner: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise RackpulseError(f"{owner} {command!r} is not a valid command: {error}") from None
