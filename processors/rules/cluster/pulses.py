"""What each partition's latest checkpoint says of its nodes. So the cluster's rules need no second reader."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Origin
from rackpulse.processors.rules.cluster.hearing import Pulse
from rackpulse.processors.rules.episodes import Episodes
from rackpulse.processors.rules.node.state import NodeState

_FRESH_US = 30 * MICRO
_FLUSH_JITTER_US = 10 * MICRO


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
            self._update(folder)
        pulses: dict[str, Pulse] = {}
        for _, nodes_here in self._by_partition.values():
            for name, pulse in nodes_here.items():
                if name not in pulses or pulse.ts_us > pulses[name].ts_us:
                    pulses[name] = pulse
        return pulses

    def _update(self, folder: Path) -> None:
        while newest := max(folder.glob("*.msgpack"), default=None):
            if newest == self._by_partition.get(folder.name, (None,))[0]:
                return
            try:
                nodes = msgspec.msgpack.decode(newest.read_bytes(), type=_Checkpoint).rules
            except FileNotFoundError:  # Just replaced. Without the new one, its nodes would seem retired.
                continue
            except (ValueError, msgspec.DecodeError):  # Its owner sets it aside.
                return
            pulses = {name: pulse_of(node, folder.name) for name, node in nodes.items()}
            self._by_partition[folder.name] = newest, pulses
            return


def held_up(
    before: Mapping[str, Pulse], pulses: Mapping[str, Pulse], elapsed_us: int, now_us: int
) -> set[str]:
    """The nodes that have no new pulse while a backlog is worked off, in their partition or in its place.

    A backlog shows as old samples that gain on the clock, which those of a node with a wrong clock do not.
    """
    moved, behind = set(), set()
    for name, pulse in pulses.items():
        if name in before and (gain_us := pulse.ts_us - before[name].ts_us):
            moved.add(pulse.partition)
            tick_us = pulse.tick_ms * 1000
            is_old = now_us - pulse.ts_us > _FRESH_US + tick_us
            if is_old and gain_us > 2 * elapsed_us + _FLUSH_JITTER_US + tick_us:
                behind.add(pulse.partition)
    return {
        name
        for name, pulse in pulses.items()
        if behind
        and pulse == before.get(name)
        and (pulse.partition in behind or pulse.partition not in moved)
    }
