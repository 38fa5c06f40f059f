"""A partition's state, kept with the offset that it stands at."""

from collections.abc import Collection
from pathlib import Path

import msgspec
import pyarrow as pa

from rackpulse.processors.happenings import NodeMemory
from rackpulse.processors.rules.node.state import NodeState
from rackpulse.processors.sequences import NodeSequences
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


def _read_last_ticks_us(file: Path) -> dict[str, int]:
    try:
        sequences = msgspec.msgpack.decode(file.read_bytes(), type=_Sequences).sequences
    except (FileNotFoundError, ValueError, msgspec.DecodeError):  # Replaced or damaged: its owner's business.
        return {}
    return {node: sent.last_ts_us for node, sent in sequences.items()}


class Checkpoints:
    """Each is named after its offset, so a former owner that wakes late cannot undo a newer one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._ticks_by_file: dict[Path, dict[str, int]] = {}

    def load(self, partition: Partition) -> PartitionState:
        while files := self._files(partition):
            try:
                return msgspec.msgpack.decode(
                    files[-1].read_bytes(), type=PartitionState, dec_hook=_decode_table
                )
            except FileNotFoundError:  # The former owner has just saved a newer one.
                continue
            except (msgspec.DecodeError, ValueError) as error:
                aside = files[-1].rename(files[-1].with_suffix(".damaged"))
                log.warning("Set aside the checkpoint %s: %s", aside, describe(error))
        return PartitionState()

    def save(self, partition: Partition, state: PartitionState) -> None:
        folder = self._folder / partition.id
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            sync(self._folder)
        with replacing(folder / f"{state.offset:020}.msgpack") as scratch:
            scratch.write_bytes(msgspec.msgpack.encode(state, enc_hook=_encode_table))
        for older in self._files(partition)[:-1]:
            older.unlink(missing_ok=True)

    def last_ticks_us(self, other_than: Collection[str]) -> dict[str, int]:
        """Each node's last tick in the checkpoints of all other streams."""
        folders = [one for one in self._folder.iterdir() if one.name.rpartition(".")[0] not in other_than]
        known = self._ticks_by_file
        self._ticks_by_file = {
            file: known[file] if file in known else _read_last_ticks_us(file)
            for folder in folders
            for file in folder.glob("*.msgpack")
        }
        latest_us: dict[str, int] = {}
        for ticks_us in self._ticks_by_file.values():
            for node, ts_us in ticks_us.items():
                latest_us[node] = max(ts_us, latest_us.get(node, 0))
        return latest_us

    def _files(self, partition: Partition) -> list[Path]:
        return sorted((self._folder / partition.id).glob("*.msgpack"))
