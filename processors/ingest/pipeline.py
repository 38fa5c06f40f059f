"""Holds the partitions that a processor owns, and makes their rows and states durable."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse.config.alerts import AlertSettings
from rackpulse.model import ALERTS_TOPIC
from rackpulse.processors.ingest.batch_processing import process_batch
from rackpulse.processors.ingest.checkpoints import Checkpoints, PartitionState
from rackpulse.processors.ingest.partition import PartitionProcessor
from rackpulse.processors.ingest.replay import Replay, read_receipts
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rollups.minutes import FlushWindows
from rackpulse.processors.rollups.usage import MESSAGES, usage_minutes
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas import RECEIPTS, SAMPLE_TABLES, USAGE_HOURS, USAGE_MINUTES
from rackpulse.sinks.tables.summaries import summarise
from rackpulse.sinks.tables.table import Slice
from rackpulse.stream.interface import Outgoing, Partition, Record

_BY_RAW_TABLE = {tables.raw.name: tables for tables in SAMPLE_TABLES}


class Pipeline:
    """Call `assign`, then repeat `process`, `commit_tables` and `save_checkpoints`. It is not thread-safe."""

    def __init__(self, store: Store, rules: NodeRules | None = None) -> None:
        self._rules = rules or NodeRules(AlertSettings())
        self._store = store
        self._tables = store.open_tables()
        self._checkpoints = Checkpoints(store.storage)
        self._owned: dict[Partition, PartitionProcessor] = {}
        self._other_streams: dict[str, NodeSequences] = {}
        self._replay: Replay | None = None

    @property
    def offsets(self) -> dict[Partition, int]:
        """The next offset to process in each owned partition."""
        return {partition: processor.state.offset for partition, processor in self._owned.items()}

    @property
    def unflushed_rows(self) -> int:
        return sum(processor.unflushed_rows for processor in self._processors())

    def assign(self, partitions: Sequence[Partition]) -> None:
        """Drop all state, and resume these partitions from their checkpoints."""
        self._replay = None
        with self._store.errors():
            states = [self._checkpoints.load(one, partial(self.tables_behind, one)) for one in partitions]
            for table in self._tables.values():
                table.refresh()
            self._owned = {}
            for partition, state in zip(partitions, states, strict=True):
                furthest = max(table.stored_offset(partition.id) for table in self._tables.values())
                self._owned[partition] = PartitionProcessor(partition, state, furthest)
            self._read_other_streams()

    def process(self, records: Mapping[Partition, Sequence[Record]]) -> list[Outgoing]:
        """Buffer the records' rows, and return the alerts and dead letters to publish."""
        batches = {self._owned[partition]: batch for partition, batch in records.items()}
        return process_batch(self._rules, batches, self._other_streams)

    def commit_tables(self) -> None:
        """Store the buffered rows. Tables skip rows that they have, so a former owner may call this too."""
        self._store.identity()  # This raises if a newer release has upgraded the store meanwhile.
        buffered = defaultdict(list)
        for processor in self._processors():
            for name, part in processor.take_slices().items():
                buffered[name].append(part)
        with self._store.errors():
            for name in self._tables:
                if (slices := buffered.get(name)) and name != RECEIPTS.name:
                    self._append(name, slices)
                    if tables := _BY_RAW_TABLE.get(name):
                        windows = FlushWindows(partial(summarise, families=tables.families, window_s=60))
                        self._append(tables.minutes.name, slices, windows.minutes)
                        self._append(tables.hours.name, slices, windows.hours)
            if messages := buffered.get(MESSAGES):
                usage = FlushWindows(partial(usage_minutes, buffered))
                self._append(USAGE_MINUTES.name, messages, usage.minutes)
                self._append(USAGE_HOURS.name, messages, usage.hours)
            # Receipts come last, so that a sample with a receipt is known to be in all tables.
            if receipts := buffered.get(RECEIPTS.name):
                self._append(RECEIPTS.name, receipts)

    def _append(
        self, name: str, slices: Sequence[Slice], shape: Callable[[pa.Table], pa.Table] | None = None
    ) -> None:
        self._tables[name].append(slices, shape)
        states = {processor.partition.id: processor.state for processor in self._processors()}
        for part in slices:
            if part.rows.num_rows:
                states[part.partition_id].needed_offsets[name] = pc.max(part.rows["offset"]).as_py() + 1

    def save_checkpoints(self) -> dict[Partition, int]:
        """Return the offsets that advanced. The tables must be committed, and the messages published."""
        advanced = {}
        with self._store.errors():
            for partition, processor in self._owned.items():
                if processor.state.offset > processor.saved_offset or processor.has_replayed:
                    self._checkpoints.save(partition, processor.state)
                    advanced[partition] = processor.saved_offset = processor.state.offset
                    processor.has_replayed = False
            self._read_other_streams()
        return advanced

    def tables_behind(self, partition: Partition, state: PartitionState) -> list[str]:
        """The tables that have lost a commit which the checkpoint `state` relies on."""

        def is_behind(name: str, offset: int) -> bool:
            table = self._tables[name]
            if table.stored_offset(partition.id) < offset:
                table.refresh()
            return table.stored_offset(partition.id) < offset

        needed = state.needed_offsets
        return [name for name in self._tables if name in needed and is_behind(name, needed[name])]

    def _read_other_streams(self) -> None:
        """Learn what each node has sent through other topics or spools. The one it used last counts."""
        if ours := {partition.stream for partition in self._owned}:
            summaries = self._checkpoints.summaries(without_streams=ours).values()
            sent = (item for newest in summaries if newest for item in newest[0].sequences.items())
            self._other_streams = dict(sorted(sent, key=lambda item: item[1].last_ts_us))

    def _processors(self) -> list[PartitionProcessor]:
        return [*self._owned.values(), *(self._replay.processors if self._replay else ())]

    @property
    def awaits_replay(self) -> bool:
        return any(processor.awaits_replay for processor in self._owned.values())

    @property
    def is_replaying(self) -> bool:
        return self._replay is not None

    def begin_replay(self) -> None:
        """Call this after a flush. Until `end_replay`, the pipeline takes dead letters instead of records."""
        owners = [processor for processor in self._owned.values() if processor.awaits_replay]
        self._replay = Replay(owners, read_receipts(self._store))

    def replay(self, letters: Sequence[bytes | None]) -> list[Outgoing]:
        """Buffer the rows of the dead letters that can be decoded now, and return their alerts."""
        assert self._replay
        in_order, late = self._replay.sort(letters)
        if late:
            process_batch(None, late, {})  # No rules run, since they have already seen later samples.
        outgoing = process_batch(self._rules, in_order, self._other_streams) if in_order else []
        return [message for message in outgoing if message.topic == ALERTS_TOPIC]

    def end_replay(self) -> None:
        assert self._replay
        self.commit_tables()
        self._replay.end()
        self._replay = None
