"""One partition: which of its records count, and the rows that wait for the next flush."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from rackpulse.model import (
    DEAD_LETTERS_TOPIC,
    BadMessageError,
    DeadLetter,
    Sample,
    decode_sample,
    encode,
)
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.processors.admission import Admission
from rackpulse.processors.batches import Accepted
from rackpulse.processors.checkpoints import PartitionState
from rackpulse.processors.increases import FORGET_AFTER_MESSAGES
from rackpulse.processors.ledger import MESSAGE_SCHEMA, MESSAGES
from rackpulse.processors.sequences import NodeSequences
from rackpulse.sinks import check_table, receipts
from rackpulse.sinks.schemas import CHECKS, RECEIPTS, TABLES
from rackpulse.sinks.table import Slice
from rackpulse.stream.interface import Outgoing, Partition, Record
from rackpulse.system.logs import Warnings, log

MOST_NODES = 20_000
"""In one partition."""
_NOTHING = NodeSequences()
UNFLUSHED_SCHEMAS = {spec.name: spec.schema.append(pa.field("offset", pa.int64())) for spec in TABLES}
UNFLUSHED_SCHEMAS[MESSAGES] = MESSAGE_SCHEMA


class PartitionProcessor:
    def __init__(self, partition: Partition, state: PartitionState, furthest_stored: int) -> None:
        """`furthest_stored` is the greatest offset that any table has for the partition."""
        self.partition = partition
        self.state = state
        self.saved_offset = state.offset
        self._furthest_stored = furthest_stored
        self.unflushed_rows = 0
        self._unflushed: dict[str, list[pa.Table]] = defaultdict(list)
        self._loose_rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._receipts: dict[str, tuple[int, dict[str, Any]]] = {}
        self._warnings = Warnings(period_s=60)

    def receive(
        self, records: Sequence[Record], elsewhere: Mapping[str, NodeSequences], refused: list[Outgoing]
    ) -> list[Accepted]:
        """Give the samples that are new, and add dead letters to `refused`."""
        if records[0].offset > self.state.offset:
            self._note_gap(records[0].offset)
        accepted = []
        for offset, payload in records:
            try:
                sample = self._decode(payload)
            except BadMessageError as error:
                refused.append(self._dead_letter(offset, payload or b"", str(error)))
                continue
            if sample.check:  # It is no sign of any node's life, and the views drop its repeats.
                for row in check_table.to_rows(sample):
                    self.keep_row(CHECKS.name, row, offset)
            elif self._is_new(offset, sample, elsewhere.get(sample.node, _NOTHING)):
                self._admit(sample)
                accepted.append(self._accept(offset, sample, elsewhere.get(sample.node, _NOTHING)))
        self.state.offset = records[-1].offset + 1
        return accepted

    def keep(self, table_name: str, rows: pa.Table) -> None:
        self._unflushed[table_name].append(rows)
        self.unflushed_rows += rows.num_rows

    def keep_row(self, table_name: str, row: dict[str, Any], offset: int) -> None:
        self._loose_rows[table_name].append(row | {"offset": offset})
        self.unflushed_rows += 1

    def take_slices(self) -> dict[str, Slice]:
        """The rows since the last call, by raw table, and the messages that they came in."""
        for offset, row in self._receipts.values():
            self.keep_row(RECEIPTS.name, row, offset)
        for name, rows in self._loose_rows.items():
            self.keep(name, pa.Table.from_pylist(rows, UNFLUSHED_SCHEMAS[name]))
        slices = {
            name: Slice(self.partition.id, self.state.offset, pa.concat_tables(tables))
            for name, tables in self._unflushed.items()
        }
        for kept in (self._receipts, self._loose_rows, self._unflushed):
            kept.clear()
        self.unflushed_rows = 0
        return slices

    def _decode(self, payload: bytes | None) -> Sample:
        sample, known = decode_sample(payload), self.state.sequences
        if sample.node not in known and len(known) >= MOST_NODES and not sample.check:
            raise BadMessageError(f"the partition has its limit of {MOST_NODES:,} nodes already")
        return sample

    def _accept(self, offset: int, sample: Sample, elsewhere: NodeSequences) -> Accepted:
        sequences = self._sequences_of(sample)
        if is_back := sequences.is_back(sample, elsewhere):
            # The other stream has stored growth from within this silence. Let the baselines lapse.
            sequences.accepted += FORGET_AFTER_MESSAGES
        sequences.accept(sample, elsewhere)
        return Accepted(offset, sequences.accepted, sample, is_back)

    def _sequences_of(self, sample: Sample) -> NodeSequences:
        known = self.state.sequences
        return known.get(sample.node) or known.setdefault(sample.node, NodeSequences())

    def _is_new(self, offset: int, sample: Sample, elsewhere: NodeSequences) -> bool:
        """Note the sample's number, and say whether it is new."""
        sequences = self._sequences_of(sample)
        if (missing := sequences.missing_before(sample)) < 0 or elsewhere.has(sample):
            return False
        if missing and sample.origin != "imported":
            told = f"{missing} samples from {sample.node} never arrived; the view gaps has all such holes"
            self._warnings.warn("missing", told)
        run = sequences.note_number(sample)
        if sample.spool_id and sample.origin != "imported":
            row = receipts.to_row(sample, run.first, run.first_ts_us)
            self._receipts[row["run"]] = offset, row
        return True

    def _admit(self, sample: Sample) -> None:
        if sample.origin == "imported":  # An import has its own limits, and may overlap an agent's time.
            return
        self._admission_of(sample).rename_if_namesake(sample)
        self._admission_of(sample).drop_excess_devices(sample)

    def _admission_of(self, sample: Sample) -> Admission:
        known = self.state.admissions
        return known.get(sample.node) or known.setdefault(sample.node, Admission())

    def _note_gap(self, resumed_at: int) -> None:
        if lost := max(0, resumed_at - max(self.state.offset, self._furthest_stored)):
            self.state.expired_messages += lost
            log.warning("%d messages left partition %s before they were stored", lost, self.partition.id)
        if self.state.offset < self._furthest_stored:
            # A table already holds some of the growth since these baselines; it would be counted again.
            self.state.baselines.clear()

    def _dead_letter(self, offset: int, payload: bytes, reason: str) -> Outgoing:
        place = f"{self.partition.id}@{offset}"
        self.state.dead_letters += 1
        self._warnings.warn("dead letter", f"Sent {place} to {DEAD_LETTERS_TOPIC}: {reason}")
        letter = DeadLetter(
            reason=reason,
            stream=self.partition.stream,
            partition=self.partition.number,
            offset=offset,
            size_bytes=len(payload),
            payload=payload[:MAX_MESSAGE_BYTES],
        )
        return Outgoing(DEAD_LETTERS_TOPIC, place.encode(), encode(letter))
