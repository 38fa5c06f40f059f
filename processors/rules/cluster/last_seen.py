"""What each partition's latest checkpoint says of its nodes. So the cluster's rules need no second reader."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from rackpulse.model.readings.base import Origin
from rackpulse.processors.rules.cluster.liveness import Pulse
from rackpulse.processors.rules.episodes import Episodes
from rackpulse.processors.rules.node.state import NodeState


class _Node(msgspec.Struct):
    ts_us: int
    tick_ms: int
    origin: Origin
    jobs: tuple[str, ...]
    episodes: Episodes


class _Checkpoint(msgspec.Struct):
    offset: int
    rules: dict[str, _Node] = {}
    dead_letters: int = 0
    dead_letter_reason: str = ""


class Stored(NamedTuple):
    """What a partition's latest checkpoint says."""

    file: Path
    offset: int
    dead_letters: int
    dead_letter_reason: str
    pulses: dict[str, Pulse]


def pulse_of(node: NodeState | _Node, partition: str) -> Pulse:
    return Pulse(
        node.ts_us, node.tick_ms, node.origin, node.jobs, partition, frozenset(node.episodes.alert_ids())
    )


class Pulses:
    def __init__(self, checkpoints_folder: Path) -> None:
        self._folder = checkpoints_folder
        self.partitions: dict[str, Stored] = {}
        """By id, as of the last `read`."""
        self._pulses: dict[str, Pulse] = {}

    def read(self, now_us: int) -> dict[str, Pulse]:
        """A node that has moved between streams or partitions counts where it sent last.

        That is where its pulse has changed. At the first look, it is the one nearest to the present.
        """
        changed: dict[str, Pulse] = {}
        for folder in self._folder.iterdir():
            before = self.partitions[folder.name].pulses if folder.name in self.partitions else {}
            for name, pulse in self._update(folder).items():
                rival = changed.get(name)
                is_nearer = not rival or abs(pulse.ts_us - now_us) < abs(rival.ts_us - now_us)
                if pulse != before.get(name) and is_nearer:
                    changed[name] = pulse
        self._pulses = self._pulses | changed
        return self._pulses

    def _update(self, folder: Path) -> dict[str, Pulse]:
        """Give the partition's pulses if it has a new checkpoint."""
        while newest := max(folder.glob("*.msgpack"), default=None):
            if folder.name in self.partitions and newest == self.partitions[folder.name].file:
                break
            try:
                state = msgspec.msgpack.decode(newest.read_bytes(), type=_Checkpoint)
            except FileNotFoundError:  # Just replaced. Without the new one, its nodes would seem retired.
                continue
            except (ValueError, msgspec.DecodeError):  # Its owner sets it aside.
                break
            pulses = {name: pulse_of(node, folder.name) for name, node in state.rules.items()}
            self.partitions[folder.name] = Stored(
                newest, state.offset, state.dead_letters, state.dead_letter_reason, pulses
            )
            return pulses
        return {}
