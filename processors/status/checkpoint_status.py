"""How far each partition is stored, by its newest checkpoint that can be read."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from rackpulse.processors.status.figures import PATIENCE_S
from rackpulse.stream.interface import Partition


class _Node(msgspec.Struct):
    ts_us: int = 0
    tick_ms: int = 1000


class _Checkpoint(msgspec.Struct):
    offset: int
    sequences: dict[str, msgspec.Raw] = {}
    rules: dict[str, _Node] = {}
    dead_letters: int | None = None
    expired_messages: int | None = None


class Mark(NamedTuple):
    offset: int
    saved_at: datetime
    ticks_s: list[float]
    """Of the nodes in the partition."""
    last_samples_us: dict[str, int]
    is_import: bool
    dead_letters: int | None
    """None from a release that did not count them."""
    expired_messages: int | None

    def is_overdue(self, now: datetime) -> bool:
        """Whether another checkpoint would have come by now, if all were well."""
        return (now - self.saved_at).total_seconds() > PATIENCE_S + min(self.ticks_s, default=0)

    @property
    def usual_backlog(self) -> float:
        """What its nodes send in `PATIENCE_S`. Messages' own times would depend on the nodes' clocks."""
        return sum(PATIENCE_S / tick_s + 1 for tick_s in self.ticks_s or [1])


class Marks(NamedTuple):
    newest: dict[Partition, Mark]
    previous: dict[Partition, Mark]
    unreadable: dict[Partition, datetime]
    """Partitions that have only damaged checkpoints, with the time of the last."""

    @property
    def latest(self) -> Partition | None:
        """Where the store last moved. An import is no sign that the pipeline works."""
        live = [partition for partition, mark in self.newest.items() if not mark.is_import]
        return max(live, key=lambda partition: self.newest[partition].saved_at, default=None)

    def nodes_in_two_partitions(self, now: datetime) -> list[str]:
        """No processor sees both of two namesakes if partitions were added between their first samples."""
        sending = Counter(
            (partition.stream, node)
            for partition, before in self.previous.items()
            if not self.newest[partition].is_overdue(now)
            for node, ts_us in self.newest[partition].last_samples_us.items()
            if ts_us != before.last_samples_us.get(node, ts_us)
        )
        return [node for (_, node), partitions in sending.items() if partitions > 1]

    @property
    def are_from_kafka(self) -> bool:
        return self.latest is not None and self.latest.stream.startswith("kafka-")


def read_marks(checkpoints_folder: Path) -> Marks:
    marks = Marks({}, {}, {})
    for partition, folder in _partitions(checkpoints_folder):
        while True:
            # Not `glob`, to which a folder that we may not read is empty.
            files = sorted((one for one in folder.iterdir() if one.suffix == ".msgpack"), reverse=True)[:2]
            try:
                whole = list(filter(None, map(_read, files)))
                if files and not whole:
                    marks.unreadable[partition] = _saved_at(files[0])
                break
            except FileNotFoundError:
                if all(file.exists() or file.is_symlink() for file in files):
                    raise  # It was not just replaced, so another look would not help.
        for kept, mark in zip((marks.newest, marks.previous), whole, strict=False):
            kept[partition] = mark
    return marks


def _partitions(checkpoints_folder: Path) -> Iterator[tuple[Partition, Path]]:
    for folder in checkpoints_folder.iterdir():
        stream, _, number = folder.name.rpartition(".")
        if number.isdecimal() and folder.is_dir():
            yield Partition(stream, int(number)), folder


def _read(file: Path) -> Mark | None:
    try:
        state = msgspec.msgpack.decode(file.read_bytes(), type=_Checkpoint)
    except (ValueError, msgspec.DecodeError):  # Its owner sets it aside.
        return None
    return Mark(
        state.offset,
        _saved_at(file),
        [max(node.tick_ms, 1) / 1000 for node in state.rules.values()],
        {name: node.ts_us for name, node in state.rules.items()},
        is_import=bool(state.sequences) and not state.rules,  # The rules pass over imported samples.
        dead_letters=state.dead_letters,
        expired_messages=state.expired_messages,
    )


def _saved_at(file: Path) -> datetime:
    return datetime.fromtimestamp(file.stat().st_mtime, UTC)
