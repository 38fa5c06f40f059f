"""Decides which of a partition's records are stored, and buffers their rows until the next flush."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse import model
from rackpulse.model import DEAD_LETTERS_TOPIC, BadMessageError, DeadLetter, Sample, decode_sample, encode
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.processors.ingest.admission import Admission
from rackpulse.processors.ingest.checkpoints import PartitionState
from rackpulse.processors.ingest.columns import AcceptedSample
from rackpulse.processors.ingest.increases import FORGET_AFTER_MESSAGES
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rollups.usage import MESSAGE_SCHEMA, MESSAGES
from rackpulse.sinks.tables import check_table, receipts
from rackpulse.sinks.tables.schemas import CHECKS, RECEIPTS, TABLES
from rackpulse.sinks.tables.table import Slice
from rackpulse.stream.interface import Outgoing, Partition, Record
from rackpulse.system.logs import Warnings, log

MAX_NODES = 20_000
"""How many nodes one partition keeps state for."""
_EVICT_AFTER_SAMPLES = 10
"""A full partition evicts a silent node once every other node could have sent this many samples."""
_NOTHING_SENT = NodeSequences()
BUFFER_SCHEMAS = {spec.name: spec.schema.append(pa.field("offset", pa.int64())) for spec in TABLES}
BUFFER_SCHEMAS[MESSAGES] = MESSAGE_SCHEMA


class PartitionFullError(BadMessageError):
    """The message is from a new node, and the partition has no room for another."""


@cache
def model_digest() -> str:
    """A hash of the decoder's source. The version number would not do, since two builds may share one."""
    sources = sorted(Path(model.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


class PartitionProcessor:
    def __init__(self, partition: Partition, state: PartitionState, furthest_stored: int) -> None:
        """`furthest_stored` is the greatest offset that any table has for the partition."""
        self.partition, self.state, self.furthest_stored = partition, state, furthest_stored
        self.saved_offset = state.offset
        self.has_replayed = False
        """Whether replayed dead letters have changed the state since it was saved."""
        self.unflushed_rows = 0
        self._decoder_id = f"{model_digest()}/{MAX_NODES}"
        """Changes with anything that could make a dead letter acceptable."""
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._receipts: dict[str, tuple[int, dict[str, Any]]] = {}
        self._warnings = Warnings(period_s=60)

    def receive(
        self, records: Sequence[Record], other_streams: Mapping[str, NodeSequences], refused: list[Outgoing]
    ) -> list[AcceptedSample]:
        """Return the samples that are new, and add a dead letter to `refused` for each bad message."""
        if records[0].offset > self.state.offset:
            self._note_expired(records[0].offset)
        accepted = []
        for offset, payload in records:
            try:
                sample = decode_sample(payload)
                if sample.node not in self.state.sequences and not sample.check:
                    self._make_room_for_node(offset)
            except BadMessageError as error:
                refused.append(self._dead_letter(offset, payload or b"", error))
                continue
            if sample.check:  # A fabric check's rows belong to no node, and the views drop repeated ones.
                for row in check_table.to_rows(sample):
                    self.buffer_row(CHECKS.name, row, offset)
            elif self._record_if_new(offset, sample, other_streams.get(sample.node, _NOTHING_SENT)):
                if sample.origin != "imported":  # An import has its own limits, and may overlap an agent.
                    self._admission_of(sample).rename_if_duplicate(sample)  # This may change `sample.node`.
                    self._admission_of(sample).drop_excess_devices(sample)
                accepted.append(self._accept(offset, sample, other_streams.get(sample.node, _NOTHING_SENT)))
        self.state.offset = records[-1].offset + 1
        return accepted

    def _note_expired(self, resumed_at: int) -> None:
        """Account for the records that the stream dropped before we read them."""
        if lost := max(0, resumed_at - max(self.state.offset, self.furthest_stored)):
            self.state.expired_messages += lost
            log.warning("%d messages left partition %s before they were stored", lost, self.partition.id)
        if self.state.offset < self.furthest_stored:
            # A table already holds some of the growth since these baselines, which would be counted again.
            self.state.baselines.clear()

    def _make_room_for_node(self, offset: int) -> None:
        """In a full partition, evict the node that has been silent longest, or refuse the new one."""
        state = self.state
        if len(state.sequences) < MAX_NODES:
            return
        node, sequences = next(iter(state.sequences.items()))
        if offset - sequences.last_offset <= _EVICT_AFTER_SAMPLES * MAX_NODES:
            raise PartitionFullError(f"the partition has its limit of {MAX_NODES:,} nodes already")
        for by_node in (state.sequences, state.memories, state.rules, state.admissions):
            by_node.pop(node, None)
        for name, rows in state.baselines.items():
            state.baselines[name] = rows.filter(pc.not_equal(rows["node"], node))
        if state.was_full:  # The refused nodes may fit now, so have their dead letters replayed.
            state.refused_by, state.was_full = "", False

    def _dead_letter(self, offset: int, payload: bytes, error: BadMessageError) -> Outgoing:
        state, position = self.state, f"{self.partition.id}@{offset}"
        if not state.dead_letters:
            state.refused_by = self._decoder_id
        state.dead_letters += 1
        state.dead_letter_reason, state.was_full = str(error), isinstance(error, PartitionFullError)
        self._warnings.warn("dead letter", f"Sent {position} to {DEAD_LETTERS_TOPIC}: {error}")
        letter = DeadLetter(
            reason=str(error),
            stream=self.partition.stream,
            partition=self.partition.number,
            offset=offset,
            size_bytes=len(payload),
            payload=payload[:MAX_MESSAGE_BYTES],
        )
        return Outgoing(DEAD_LETTERS_TOPIC, position.encode(), encode(letter))

    def _record_if_new(self, offset: int, sample: Sample, other_stream: NodeSequences) -> bool:
        """Record the sample's sequence number and its receipt. Return False for a resend."""
        sequences = self._sequences_of(sample)
        if (missing := sequences.missing_before(sample)) < 0 or other_stream.has(sample):
            return False
        if missing and sample.origin != "imported":
            message = f"{missing} samples from {sample.node} never arrived; see the view gaps for all losses"
            self._warnings.warn("missing", message)
        received = sequences.record_number(sample)
        if sample.spool_id and sample.origin != "imported":
            row = receipts.to_row(sample, received.first, received.first_ts_us)
            self._receipts[row["run"]] = offset, row
        return True

    def _accept(self, offset: int, sample: Sample, other_stream: NodeSequences) -> AcceptedSample:
        sequences = self._sequences_of(sample)
        if has_returned := sequences.has_returned(sample, other_stream):
            # The other stream has stored some of the growth since our baselines, so make them expire.
            sequences.accepted += FORGET_AFTER_MESSAGES
        sequences.accept(sample, offset, other_stream)
        # Moving the node to the end keeps the one that has been silent longest first.
        self.state.sequences[sample.node] = self.state.sequences.pop(sample.node)
        return AcceptedSample(offset, sequences.accepted, sample, has_returned)

    def _sequences_of(self, sample: Sample) -> NodeSequences:
        known = self.state.sequences
        return known.get(sample.node) or known.setdefault(sample.node, NodeSequences())

    def _admission_of(self, sample: Sample) -> Admission:
        known = self.state.admissions
        return known.get(sample.node) or known.setdefault(sample.node, Admission())

    def buffer(self, table_name: str, rows: pa.Table) -> None:
        self._tables[table_name].append(rows)
        self.unflushed_rows += rows.num_rows

    def buffer_row(self, table_name: str, row: dict[str, Any], offset: int) -> None:
        self._rows[table_name].append(row | {"offset": offset})
        self.unflushed_rows += 1

    def take_slices(self) -> dict[str, Slice]:
        """Empty the buffer, and return its rows by table name. `MESSAGES` has one row for each sample."""
        for offset, row in self._receipts.values():
            self.buffer_row(RECEIPTS.name, row, offset)
        for name, rows in self._rows.items():
            self.buffer(name, pa.Table.from_pylist(rows, BUFFER_SCHEMAS[name]))
        slices = {
            name: Slice(self.partition.id, self.state.offset, pa.concat_tables(tables))
            for name, tables in self._tables.items()
        }
        for buffered in (self._receipts, self._rows, self._tables):
            buffered.clear()
        self.unflushed_rows = 0
        return slices

    @property
    def awaits_replay(self) -> bool:
        """Whether the partition has dead letters that this processor's decoder has not tried yet."""
        return self.state.dead_letters > 0 and self.state.refused_by != self._decoder_id

    def finish_replay(self) -> None:
        self.state.refused_by = self._decoder_id
        self.state.replays += 1
        self.has_replayed = True
