"""A partition's state, kept with the offset that it stands at."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from rackpulse.processors.ingest.admission import Admission
from rackpulse.processors.ingest.events import NodeMemory
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rules.node.state import NodeState
from rackpulse.stream.interface import Partition
from rackpulse.system.errors import describe
from rackpulse.system.files import replacing, sync
from rackpulse.system.logs import log


class PartitionState(msgspec.Struct):
    """All that the records before `offset` have left behind. New fields need a default."""

    offset: int = 0
    sequences: dict[str, NodeSequences] = {}
    """By node."""
    baselines: dict[str, pa.Table] = {}
    """By family."""
    memories: dict[str, NodeMemory] = {}
    """By node."""
    rules: dict[str, NodeState] = {}
    """By node."""
    admissions: dict[str, Admission] = {}
    """By node."""
    needed_offsets: dict[str, int] = {}
    """By table: the offset that it has reached, unless it has lost a commit."""
    dead_letters: int = 0
    expired_messages: int = 0
    dead_letter_reason: str = ""
    """That of the latest."""
    refused_by: str = ""
    """The `reader_id` that has refused all dead letters which are still unstored."""
    replays: int = 0
    """How often the dead letters have been read again."""


def _encode_table(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue())


def _decode_table(_: type, content: bytes) -> pa.Table:
    try:
        return pa.ipc.open_stream(content).read_all()
    except OSError as error:  # Arrow reports some damage so.
        raise ValueError(str(error)) from error


class _Sequences(msgspec.Struct):
    sequences: dict[str, NodeSequences]


def _read_sequences(file: Path) -> dict[str, NodeSequences]:
    try:
        return msgspec.msgpack.decode(file.read_bytes(), type=_Sequences).sequences
    except (FileNotFoundError, ValueError, msgspec.DecodeError):  # Replaced or damaged: its owner's business.
        return {}


class Checkpoints:
    """Each is named after its offset, so a former owner that wakes late cannot undo a newer one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sequences_by_file: dict[Path, dict[str, NodeSequences]] = {}

    def load(
        self, partition: Partition, lacking: Callable[[PartitionState], list[str]] = lambda _: []
    ) -> PartitionState:
        """The newest that is whole. `lacking` names the tables that have lost rows which it stands on."""
        while files := self._files(partition):
            try:
                state = msgspec.msgpack.decode(
                    files[-1].read_bytes(), type=PartitionState, dec_hook=_decode_table
                )
            except FileNotFoundError:  # The former owner has just saved a newer one.
                continue
            except (msgspec.DecodeError, ValueError) as error:
                fault = describe(error)
            else:
                if not (tables := lacking(state)):
                    return state
                fault = f"it is ahead of the tables {', '.join(tables)}, so the stream is read again"
            with suppress(FileNotFoundError):
                aside = files[-1].rename(files[-1].with_suffix(".damaged"))
                log.warning("Set aside the checkpoint %s: %s", aside, fault)
        return PartitionState()

    def save(self, partition: Partition, state: PartitionState) -> None:
        folder = self._folder / partition.id
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            sync(self._folder)
        with replacing(folder / f"{state.offset:020}.msgpack") as scratch:
            scratch.write_bytes(msgspec.msgpack.encode(state, enc_hook=_encode_table))
        for older in self._files(partition)[:-2]:  # The last but one stands in if the last is damaged.
            older.unlink(missing_ok=True)

    def sequences(self, other_than: Collection[str]) -> dict[str, NodeSequences]:
        """Of each node, from that other stream in which it sent last."""
        folders = [one for one in self._folder.iterdir() if one.name.rpartition(".")[0] not in other_than]
        files = filter(None, (max(folder.glob("*.msgpack"), default=None) for folder in folders))
        known = self._sequences_by_file
        self._sequences_by_file = {
            file: known[file] if file in known else _read_sequences(file) for file in files
        }
        sent = (item for by_node in self._sequences_by_file.values() for item in by_node.items())
        return dict(sorted(sent, key=lambda item: item[1].last_ts_us))

    def _files(self, partition: Partition) -> list[Path]:
        return sorted((self._folder / partition.id).glob("*.msgpack"))
