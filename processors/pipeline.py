"""The partitions that a processor owns, and the order in which their results become durable."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.model.settings import Settings
from rackpulse.processors.checkpoints import Checkpoints, PartitionState
from rackpulse.processors.flush_windows import FlushWindows
from rackpulse.processors.joint import process_jointly
from rackpulse.processors.ledger import MESSAGES, enter
from rackpulse.processors.partition import PartitionProcessor
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.sequences import NodeSequences
from rackpulse.sinks.schemas import LEDGER_HOURS, LEDGER_MINUTES, SAMPLE_TABLES
from rackpulse.sinks.store import Store
from rackpulse.sinks.summaries import summarise
from rackpulse.sinks.table import Slice
from rackpulse.stream.interface import Outgoing, Partition, Record

_BY_RAW_TABLE = {tables.raw.name: tables for tables in SAMPLE_TABLES}


class Pipeline:
    """All its methods block, and one thread at a time may call them."""

    def __init__(self, store: Store, rules: NodeRules | None = None) -> None:
        self._rules = rules or NodeRules(Settings())
        self._store = store
        self._tables = store.open_tables()
        self._checkpoints = Checkpoints(store.checkpoints_folder)
        self._owned: dict[Partition, PartitionProcessor] = {}
        self._elsewhere: dict[str, NodeSequences] = {}

    @property
    def offsets(self) -> dict[Partition, int]:
        """The next offset to process in each owned partition."""
        return {partition: processor.state.offset for partition, processor in self._owned.items()}

    @property
    def unflushed_rows(self) -> int:
        return sum(processor.unflushed_rows for processor in self._owned.values())

    def assign(self, partitions: Sequence[Partition]) -> None:
        """Drop all state, and resume these partitions from their checkpoints."""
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

    def commit_tables(self) -> None:
        """Store the rows so far. Each table skips those it has, so this is safe after losing a partition."""
        self._store.identity()  # A newer release may have taken the store over meanwhile.
        taken = defaultdict(list)
        for processor in self._owned.values():
            for name, part in processor.take_slices().items():
                taken[name].append(part)
        with self._store.errors():
            for name in self._tables:
                if slices := taken.get(name):
                    self._append(name, slices)
                    if tables := _BY_RAW_TABLE.get(name):
                        windows = FlushWindows(partial(summarise, families=tables.families, window_s=60))
                        self._append(tables.minutes.name, slices, windows.minutes)
                        self._append(tables.hours.name, slices, windows.hours)
            if messages := taken.get(MESSAGES):
                entries = FlushWindows(partial(enter, taken))
                self._append(LEDGER_MINUTES.name, messages, entries.minutes)
                self._append(LEDGER_HOURS.name, messages, entries.hours)

    def save_checkpoints(self) -> dict[Partition, int]:
        """Give the offsets that moved. Call it only once tables are committed and messages published."""
        moved = {}
        with self._store.errors():
            for partition, processor in self._owned.items():
                if processor.state.offset > processor.saved_offset:
                    self._checkpoints.save(partition, processor.state)
                    moved[partition] = processor.saved_offset = processor.state.offset
            self._look_elsewhere()
        return moved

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
        states = {partition.id: processor.state for partition, processor in self._owned.items()}
        for part in slices:
            if part.rows.num_rows:
                states[part.partition_id].needed_offsets[name] = pc.max(part.rows["offset"]).as_py() + 1

    def _look_elsewhere(self) -> None:
        if ours := {partition.stream for partition in self._owned}:
            self._elsewhere = self._checkpoints.sequences(other_than=ours)
