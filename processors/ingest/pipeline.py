"""The partitions that a processor owns, and the order in which their results become durable."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.config.alerts import AlertSettings
from rackpulse.model import ALERTS_TOPIC
from rackpulse.processors.ingest.batch_processing import process_jointly
from rackpulse.processors.ingest.checkpoints import Checkpoints, PartitionState
from rackpulse.processors.ingest.partition import PartitionProcessor
from rackpulse.processors.ingest.replay import Replay, read_receipts
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rollups.minutes import FlushWindows
from rackpulse.processors.rollups.usage import MESSAGES, enter
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas import LEDGER_HOURS, LEDGER_MINUTES, RECEIPTS, SAMPLE_TABLES
from rackpulse.sinks.tables.summaries import summarise
from rackpulse.sinks.tables.table import Slice
from rackpulse.stream.interface import Outgoing, Partition, Record

_BY_RAW_TABLE = {tables.raw.name: tables for tables in SAMPLE_TABLES}


class Pipeline:
    """All its methods block, and one thread at a time may call them."""

    def __init__(self, store: Store, rules: NodeRules | None = None) -> None:
        self._rules = rules or NodeRules(AlertSettings())
        self._store = store
        self._tables = store.open_tables()
        self._checkpoints = Checkpoints(store.checkpoints_folder)
        self._owned: dict[Partition, PartitionProcessor] = {}
        self._elsewhere: dict[str, NodeSequences] = {}
        self._replay: Replay | None = None

    @property
    def offsets(self) -> dict[Partition, int]:
        """The next offset to process in each owned partition."""
        return {partition: processor.state.offset for partition, processor in self._owned.items()}

    @property
    def unflushed_rows(self) -> int:
        return sum(processor.unflushed_rows for processor in self._processors())

    @property
    def awaits_replay(self) -> bool:
        return any(processor.awaits_replay for processor in self._owned.values())

    @property
    def is_replaying(self) -> bool:
        return self._replay is not None

    def assign(self, partitions: Sequence[Partition]) -> None:
        """Drop all state, and resume these partitions from their checkpoints."""
        self._replay = None
        with self._store.errors():
            states = {one: self._checkpoints.load(one, partial(self._lacking, one)) for one in partitions}
            for table in self._tables.values():
                table.refresh()
            self._owned = {
                partition: PartitionProcessor(
                    partition,
                    state,
                    max(table.stored_offset(partition.id) for table in self._tables.values()),
                )
                for partition, state in states.items()
            }
            self._look_elsewhere()

    def process(self, records: Mapping[Partition, Sequence[Record]]) -> list[Outgoing]:
        batches = {self._owned[partition]: batch for partition, batch in records.items()}
        return process_jointly(self._rules, batches, self._elsewhere)

    def begin_replay(self) -> None:
        """Call it after a flush. Until `end_replay`, the pipeline takes dead letters and no records."""
        owners = [processor for processor in self._owned.values() if processor.awaits_replay]
        self._replay = Replay(owners, read_receipts(self._store))

    def replay(self, letters: Sequence[bytes | None]) -> list[Outgoing]:
        """Take those that can be read now, and give their alerts."""
        assert self._replay
        in_order, late = self._replay.sort(letters)
        if late:
            process_jointly(None, late, {})  # The rules have seen what came after these.
        outgoing = process_jointly(self._rules, in_order, self._elsewhere) if in_order else []
        return [message for message in outgoing if message.topic == ALERTS_TOPIC]

    def end_replay(self) -> None:
        assert self._replay
        self.commit_tables()
        self._replay.end()
        self._replay = None

    def commit_tables(self) -> None:
        """Store the rows so far. Each table skips those it has, so this is safe after losing a partition."""
        self._store.identity()  # A newer release may have taken the store over meanwhile.
        taken = defaultdict(list)
        for processor in self._processors():
            for name, part in processor.take_slices().items():
                taken[name].append(part)
        with self._store.errors():
            for name in self._tables:
                if (slices := taken.get(name)) and name != RECEIPTS.name:
                    self._append(name, slices)
                    if tables := _BY_RAW_TABLE.get(name):
                        windows = FlushWindows(partial(summarise, families=tables.families, window_s=60))
                        self._append(tables.minutes.name, slices, windows.minutes)
                        self._append(tables.hours.name, slices, windows.hours)
            if messages := taken.get(MESSAGES):
                entries = FlushWindows(partial(enter, taken))
                self._append(LEDGER_MINUTES.name, messages, entries.minutes)
                self._append(LEDGER_HOURS.name, messages, entries.hours)
            # Last, so that a sample with a receipt is in all tables.
            if receipts := taken.get(RECEIPTS.name):
                self._append(RECEIPTS.name, receipts)

    def save_checkpoints(self) -> dict[Partition, int]:
        """Give the offsets that moved. Call it only once tables are committed and messages published."""
        moved = {}
        with self._store.errors():
            for partition, processor in self._owned.items():
                if processor.state.offset > processor.saved_offset or processor.has_replayed:
                    self._checkpoints.save(partition, processor.state)
                    moved[partition] = processor.saved_offset = processor.state.offset
                    processor.has_replayed = False
            self._look_elsewhere()
        return moved

    def _processors(self) -> list[PartitionProcessor]:
        return [*self._owned.values(), *(self._replay.processors if self._replay else ())]

    def _lacking(self, partition: Partition, state: PartitionState) -> list[str]:
        def is_behind(name: str, offset: int) -> bool:
            table = self._tables[name]
            if table.stored_offset(partition.id) < offset:
                table.refresh()
            return table.stored_offset(partition.id) < offset

        needed = state.needed_offsets
        return [name for name in self._tables if name in needed and is_behind(name, needed[name])]

    def _append(
        self, name: str, slices: Sequence[Slice], shape: Callable[[pa.Table], pa.Table] | None = None
    ) -> None:
        self._tables[name].append(slices, shape)
        states = {processor.partition.id: processor.state for processor in self._processors()}
        for part in slices:
            if part.rows.num_rows:
                states[part.partition_id].needed_offsets[name] = pc.max(part.rows["offset"]).as_py() + 1

    def _look_elsewhere(self) -> None:
        if ours := {partition.stream for partition in self._owned}:
            self._elsewhere = self._checkpoints.sequences(other_than=ours)
