"""Saves and reads partitions' states. Only this module knows the format of a checkpoint."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

import msgspec
import pyarrow as pa

from rackpulse.model.catalogue import FAMILY_NAMED, Family
from rackpulse.model.readings.base import Origin
from rackpulse.processors.ingest.admission import Admission
from rackpulse.processors.ingest.baselines import Baselines
from rackpulse.processors.ingest.events import EventMemory
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.ingest.summary import CheckpointSummary, LastSample
from rackpulse.processors.rules.episodes import Episodes
from rackpulse.processors.rules.node.state import NodeState
from rackpulse.processors.state_files import DECODE_ERRORS, StateFiles, version_of
from rackpulse.sinks.storage.interface import Storage, StoredObject
from rackpulse.stream.interface import Partition

PREFIX = "checkpoints"


class PartitionState(msgspec.Struct):
    """A partition's state after processing every record before `offset`. New fields need a default."""

    offset: int = 0
    # These four are by node.
    sequences: dict[str, NodeSequences] = {}
    memories: dict[str, EventMemory] = {}
    rules: dict[str, NodeState] = {}
    admissions: dict[str, Admission] = {}
    baselines: dict[str, Baselines] = {}
    """By family."""
    needed_offsets: dict[str, int] = {}
    """By table, the offset that it had reached. A table with a lower one has lost a commit."""
    expired_messages: int = 0
    dead_letters: int = 0
    dead_letter_reason: str = ""
    was_full: bool = False
    """Whether the latest dead letter was refused because the partition had its limit of nodes."""
    refused_by: str = ""
    """The id of the last decoder to try the dead letters. A processor with another decoder replays them."""
    replays: int = 0
    """How often the dead letters have been read again."""

    def baselines_of(self, family: Family) -> Baselines:
        if family.name not in self.baselines:
            self.baselines[family.name] = Baselines(family)
        return self.baselines[family.name]


class Checkpoint(NamedTuple):
    """A partition's state, encoded so that processing can go on while it is saved."""

    partition: Partition
    offset: int
    content: bytes

    @classmethod
    def of(cls, partition: Partition, state: PartitionState) -> "Checkpoint":
        return cls(partition, state.offset, msgspec.msgpack.encode(state, enc_hook=_encode_baselines))


class _NodeSubset(msgspec.Struct):
    ts_us: int
    tick_ms: int
    origin: Origin
    jobs: tuple[str, ...]
    episodes: Episodes


class _StateSubset(msgspec.Struct):
    """The fields of `PartitionState` that a summary needs. Decoding the rest would cost many times more."""

    offset: int
    sequences: dict[str, NodeSequences]
    rules: dict[str, _NodeSubset]
    expired_messages: int
    dead_letters: int
    dead_letter_reason: str = ""


class Checkpoints:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._summaries: dict[StoredObject, CheckpointSummary | None] = {}

    def save(self, checkpoint: Checkpoint) -> None:
        self._files_of(checkpoint.partition).save(checkpoint.offset, checkpoint.content)

    def load(
        self, partition: Partition, tables_behind: Callable[[PartitionState], list[str]] = lambda _: []
    ) -> PartitionState:
        """For the partition's owner: the newest state that is neither damaged nor ahead of a table."""

        def find_fault(state: PartitionState) -> str:
            names = ", ".join(tables_behind(state))
            return names and f"it is ahead of the tables {names}, so the stream is read again"

        return self._files_of(partition).load(_decode_state, find_fault) or PartitionState()

    def files(self) -> dict[Partition, list[StoredObject]]:
        """Each partition's checkpoints, newest first."""
        files = defaultdict(list)
        for stored in reversed(self._storage.list(PREFIX)):
            folder = stored.key.split("/")[1]
            stream, _, number = folder.rpartition(".")
            if number.isdecimal() and version_of(stored, f"{PREFIX}/{folder}") is not None:
                files[Partition(stream, int(number))].append(stored)
        return dict(files)

    def summaries(
        self, count: int = 1, without_streams: Collection[str] = ()
    ) -> dict[Partition, list[CheckpointSummary]]:
        """For any other reader: each partition's `count` newest checkpoints, without the damaged ones.

        This changes no file, and decodes only those that are new since the last call.
        """
        cached, self._summaries = self._summaries, {}
        found: dict[Partition, list[CheckpointSummary]] = {}
        for partition, files in self.files().items():
            if partition.stream in without_streams:
                continue
            found[partition] = []
            for file in files:
                if file not in cached:
                    if (content := self._storage.get(file.key)) is None:  # Its owner has just replaced it.
                        self._summaries = cached
                        return self.summaries(count, without_streams)
                    cached[file] = _summarise(content, file, partition)
                self._summaries[file] = summary = cached[file]
                found[partition] += [summary] if summary else []
                if len(found[partition]) == count:
                    break
        return found

    def _files_of(self, partition: Partition) -> StateFiles:
        return StateFiles(self._storage, f"{PREFIX}/{partition.id}", "the checkpoint")


def _summarise(content: bytes, file: StoredObject, partition: Partition) -> CheckpointSummary | None:
    try:
        state = msgspec.msgpack.decode(content, type=_StateSubset)
    except DECODE_ERRORS:  # Only the partition's owner sets it aside.
        return None
    samples = {}
    for name, node in state.rules.items():
        alert_ids = frozenset(node.episodes.alert_ids())
        samples[name] = LastSample(node.ts_us, node.tick_ms, node.origin, node.jobs, partition.id, alert_ids)
    counts = state.dead_letters, state.dead_letter_reason, state.expired_messages
    return CheckpointSummary(state.offset, file.modified_at, samples, state.sequences, *counts)


def _encode_baselines(baselines: Baselines) -> memoryview:
    sink, table = pa.BufferOutputStream(), baselines.to_table()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue())


class _SavedState(PartitionState):
    baselines: dict[str, bytes] = {}  # type: ignore[assignment]


def _decode_state(content: bytes) -> PartitionState:
    saved = msgspec.msgpack.decode(content, type=_SavedState)
    try:
        baselines = {
            name: Baselines(FAMILY_NAMED[name], pa.ipc.open_stream(table).read_all())
            for name, table in saved.baselines.items()
            if name in FAMILY_NAMED
        }
    except OSError as error:  # Arrow reports some kinds of damage as an `OSError`.
        raise ValueError(str(error)) from error
    return msgspec.structs.replace(PartitionState(**msgspec.structs.asdict(saved)), baselines=baselines)
