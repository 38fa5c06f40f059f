"""What each partition's latest checkpoint says of its nodes. So the cluster's rules need no second reader."""

from pathlib import Path

import msgspec

from rackpulse.model.messages import Origin
from rackpulse.processors.rules.cluster.hearing import Pulse
from rackpulse.processors.rules.episodes import Episodes
from rackpulse.processors.rules.node.state import NodeState


class _Node(msgspec.Struct):
    ts_us: int
    tick_ms: int
    origin: Origin
    jobs: tuple[str, ...]
    episodes: Episodes


class _Checkpoint(msgspec.Struct):
    rules: dict[str, _Node] = {}


def pulse_of(node: NodeState | _Node, partition: str) -> Pulse:
    return Pulse(
        node.ts_us, node.tick_ms, node.origin, node.jobs, partition, frozenset(node.episodes.alert_ids())
    )


class Pulses:
    def __init__(self, checkpoints_folder: Path) -> None:
        self._folder = checkpoints_folder
        self._by_partition: dict[str, tuple[Path, dict[str, Pulse]]] = {}

    def read(self) -> dict[str, Pulse]:
        """A node that has moved between streams or partitions counts where it sent last."""
        for folder in self._folder.iterdir():
            newest = max(folder.glob("*.msgpack"), default=None)
            if newest and newest != self._by_partition.get(folder.name, (None,))[0]:
                try:
                    nodes = msgspec.msgpack.decode(newest.read_bytes(), type=_Checkpoint).rules
                except (FileNotFoundError, ValueError, msgspec.DecodeError):  # Replaced, or damaged.
                    continue
                self._by_partition[folder.name] = (
                    newest,
                    {name: pulse_of(node, folder.name) for name, node in nodes.items()},
                )
        pulses: dict[str, Pulse] = {}
        for _, nodes_here in self._by_partition.values():
            for name, pulse in nodes_here.items():
                if name not in pulses or pulse.ts_us > pulses[name].ts_us:
                    pulses[name] = pulse
        return pulses
