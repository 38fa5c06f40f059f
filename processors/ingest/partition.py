"""One partition: which of its records count, and the rows that wait for the next flush."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rackpulse import model
from rackpulse.model import (
    DEAD_LETTERS_TOPIC,
    BadMessageError,
    DeadLetter,
    Sample,
    decode_sample,
    encode,
)
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.processors.ingest.admission import Admission
from rackpulse.processors.ingest.batches import Accepted
from rackpulse.processors.ingest.checkpoints import PartitionState
from rackpulse.processors.ingest.increases import FORGET_AFTER_MESSAGES
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.processors.rollups.usage import MESSAGE_SCHEMA, MESSAGES
from rackpulse.sinks.tables import check_table, receipts
from rackpulse.sinks.tables.schemas import CHECKS, RECEIPTS, TABLES
from rackpulse.sinks.tables.table import Slice
from rackpulse.stream.interface import Outgoing, Partition, Record
from rackpulse.system.logs import Warnings, log

MOST_NODES = 20_000
"""In one partition at once."""
_GONE_AFTER_ROUNDS = 10
"""In a full partition, a node gives up its place once the others could all have sent so many samples."""
_NOTHING = NodeSequences()
UNFLUSHED_SCHEMAS = {spec.name: spec.schema.append(pa.field("offset", pa.int64())) for spec in TABLES}
UNFLUSHED_SCHEMAS[MESSAGES] = MESSAGE_SCHEMA


def reader_id() -> str:
    """Changes with anything that may make a dead letter readable. Releases may share a version number."""
    return f"{_model_digest()}/{MOST_NODES}"


@cache
def _model_digest() -> str:
    sources = sorted(Path(model.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


class PartitionProcessor:
    def __init__(self, partition: Partition, state: PartitionState, furthest_stored: int) -> None:
        """`furthest_stored` is the greatest offset that any table has for the partition."""
        self.partition = partition
        self.state = state
        self.saved_offset = state.offset
        self.has_replayed = False
        """Whether dead letters have changed the state since it was saved."""
        self.furthest_stored = furthest_stored
        self._reader_id = reader_id()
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
                sample = self._decode(offset, payload)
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

    @property
    def awaits_replay(self) -> bool:
        """Whether it has dead letters that this processor may be able to store."""
        return self.state.dead_letters > 0 and self.state.refused_by != self._reader_id

    def note_replay(self) -> None:
        self.state.refused_by = self._reader_id
        self.state.replays += 1
        self.has_replayed = True

    def _decode(self, offset: int, payload: bytes | None) -> Sample:
        sample, known = decode_sample(payload), self.state.sequences
        if sample.node not in known and len(known) >= MOST_NODES and not sample.check:
            self._make_room(offset)
        return sample

    def _make_room(self, offset: int) -> None:
        state, refusal = self.state, f"the partition has its limit of {MOST_NODES:,} nodes already"
        node, sequences = next(iter(state.sequences.items()))
        if offset - sequences.last_offset <= _GONE_AFTER_ROUNDS * MOST_NODES:
            raise BadMessageError(refusal)
        for by_node in (state.sequences, state.memories, state.rules, state.admissions):
            by_node.pop(node, None)
        for name, rows in state.baselines.items():
            state.baselines[name] = rows.filter(pc.not_equal(rows["node"], node))
        if state.dead_letter_reason == refusal:
            state.refused_by = state.dead_letter_reason = ""  # Those that found it full may fit now.

    def _accept(self, offset: int, sample: Sample, elsewhere: NodeSequences) -> Accepted:
        sequences = self._sequences_of(sample)
        if is_back := sequences.is_back(sample, elsewhere):
            # The other stream has stored growth from within this silence. Let the baselines lapse.
            sequences.accepted += FORGET_AFTER_MESSAGES
        sequences.accept(sample, elsewhere)
        sequences.last_offset = offset
        # This keeps the longest silent node first.
        self.state.sequences[sample.node] = self.state.sequences.pop(sample.node)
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
        if lost := max(0, resumed_at - max(self.state.offset, self.furthest_stored)):
            self.state.expired_messages += lost
            log.warning("%d messages left partition %s before they were stored", lost, self.partition.id)
        if self.state.offset < self.furthest_stored:
            # A table already holds some of the growth since these baselines; it would be counted again.
            self.state.baselines.clear()

    def _dead_letter(self, offset: int, payload: bytes, reason: str) -> Outgoing:
        place = f"{self.partition.id}@{offset}"
        if not self.state.dead_letters:
            self.state.refused_by = self._reader_id
        self.state.dead_letters += 1
        self.state.dead_letter_reason = reason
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
