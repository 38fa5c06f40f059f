"""Holds the partitions that a processor owns, and makes their rows and states durable."""

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from rackpulse.config.alerts import AlertSettings
from rackpulse.model import ALERTS_TOPIC
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.processors.ingest.batch_processing import process_batch
from rackpulse.processors.ingest.buffer import RowBuffer
from rackpulse.processors.ingest.checkpoints import Checkpoint, Checkpoints, PartitionState
from rackpulse.processors.ingest.committing import Flush, commit_flush
from rackpulse.processors.ingest.flush_policy import Buffered
from rackpulse.processors.ingest.partition import PartitionProcessor
from rackpulse.processors.ingest.replay import Replay, read_receipts
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.alerts import to_row
from rackpulse.sinks.tables.schemas.catalogue import ALERTS
from rackpulse.stream.interface import Outgoing, Partition, Record


class Pipeline:
    """Call `assign`, then repeat `process`, `commit_tables` and `save_checkpoints`.

    To go on processing meanwhile, take the flush and the checkpoints first, and pass them to those two in
    a second thread. No other call may overlap another.
    """

    def __init__(self, store: Store, rules: NodeRules | None = None) -> None:
        self._rules = rules or NodeRules(AlertSettings())
        self._store, self._tables, self._buffer = store, store.open_tables(), RowBuffer()
        self._checkpoints = Checkpoints(store.storage)
        self._owned: dict[Partition, PartitionProcessor] = {}
        self._other_streams: dict[str, NodeSequences] = {}
        self._replay: Replay | None = None

    @property
    def offsets(self) -> dict[Partition, int]:
        """The next offset to process in each owned partition."""
        return {partition: processor.state.offset for partition, processor in self._owned.items()}

    @property
    def buffered(self) -> Buffered:
        nodes = sum(len(processor.state.sequences) for processor in self._owned.values())
        return Buffered(self._buffer.row_count, self._buffer.sample_count / max(nodes, 1))

    def drop_state(self) -> None:
        self._owned, self._replay, self._buffer = {}, None, RowBuffer()

    def assign(self, partitions: Sequence[Partition]) -> None:
        """Drop all state, and resume these partitions from their checkpoints."""
        self.drop_state()
        with self._store.errors():
            # Refresh first: the log that we last read of an idle table may have expired.
            for table in self._tables.values():
                table.refresh()
            states = [self._checkpoints.load(one, partial(self.tables_behind, one)) for one in partitions]
            for partition, state in zip(partitions, states, strict=True):
                furthest = max(table.stored_offset(partition.id) for table in self._tables.values())
                self._owned[partition] = PartitionProcessor(partition, state, furthest)
            self._read_other_streams()

    def process(self, records: Mapping[Partition, Sequence[Record]]) -> list[Outgoing]:
        """Buffer the records' rows, and return the alerts and dead letters to publish."""
        batches = {self._owned[partition]: batch for partition, batch in records.items()}
        return process_batch(self._rules, batches, self._other_streams, self._buffer)

    def respond(self) -> list[Outgoing]:
        """Store the revisions that new silences, acknowledgements and repairs cause. Return those to publish.

        They come from no record, so a crash may store one twice. The views show it once.
        """
        revisions = []
        for processor in self._owned.values():
            revised = self._rules.respond(processor.state.rules, wall_clock_us())
            processor.has_changed |= bool(revised)
            revisions += revised
        if revisions:
            rows = pa.Table.from_pylist([to_row(one.alert) for one in revisions], ALERTS.schema)
            with self._store.errors():  # The flush's own handle belongs to another thread.
                self._store.open_table(ALERTS).add(rows)
        return [one.to_message() for one in revisions if one.is_published]

    def take_flush(self) -> Flush:
        """Empty the buffer. The states must not be saved until the flush is committed."""
        processors = [*self._owned.values(), *(self._replay.processors if self._replay else ())]
        states = {processor.partition.id: processor.state for processor in processors}
        flush = Flush(self._buffer.take(), {name: state.offset for name, state in states.items()})
        for name, offsets in flush.last_offsets().items():
            for partition_id, offset in offsets.items():
                states[partition_id].needed_offsets[name] = offset + 1
        return flush

    def take_checkpoints(self) -> list[Checkpoint]:
        """Encode the states that have changed. The buffer must be empty, and the messages published."""
        checkpoints = []
        for partition, processor in self._owned.items():
            if processor.state.offset > processor.saved_offset or processor.has_changed:
                checkpoints.append(Checkpoint.of(partition, processor.state))
                processor.saved_offset, processor.has_changed = processor.state.offset, False
        return checkpoints

    def commit_tables(self, flush: Flush | None = None) -> None:
        commit_flush(flush or self.take_flush(), self._store, self._tables)

    def save_checkpoints(self, checkpoints: Sequence[Checkpoint] | None = None) -> dict[Partition, int]:
        """Save the states, and return their offsets. The tables must be committed first."""
        checkpoints = self.take_checkpoints() if checkpoints is None else checkpoints
        with self._store.errors():
            for checkpoint in checkpoints:
                self._checkpoints.save(checkpoint)
            self._read_other_streams()
        return {checkpoint.partition: checkpoint.offset for checkpoint in checkpoints}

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
            # No rules run, since they have already seen later samples.
            process_batch(None, late, {}, self._buffer)
        outgoing = process_batch(self._rules, in_order, self._other_streams, self._buffer)
        return [message for message in outgoing if message.topic == ALERTS_TOPIC]

    def end_replay(self) -> None:
        assert self._replay
        self.commit_tables()
        self._replay.end()
        self._replay = None
