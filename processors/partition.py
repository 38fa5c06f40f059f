"""Processes one partition's records. The same state and records always give the same rows and alerts."""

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
from rackpulse.model.catalogue import Family
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.model.metrics import Counter
from rackpulse.processors.admission import Admission
from rackpulse.processors.batches import Accepted, to_envelopes, to_readings
from rackpulse.processors.checkpoints import PartitionState
from rackpulse.processors.happenings import NodeMemory, happenings
from rackpulse.processors.increases import FORGET_AFTER_MESSAGES, add_increases
from rackpulse.processors.ledger import MESSAGE_SCHEMA, MESSAGES, to_messages
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.sequences import NodeSequences
from rackpulse.sinks import check_table, receipts
from rackpulse.sinks.alerts import to_row
from rackpulse.sinks.schemas import ALERTS, CHECKS, EVENTS, RECEIPTS, TABLES, TABLES_OF
from rackpulse.sinks.table import Slice
from rackpulse.stream.interface import Outgoing, Partition, Record
from rackpulse.system.logs import Warnings, log

MOST_NODES = 20_000
"""In one partition."""
_NOTHING = NodeSequences()
_SCHEMAS = {spec.name: spec.schema.append(pa.field("offset", pa.int64())) for spec in TABLES}
_SCHEMAS[MESSAGES] = MESSAGE_SCHEMA
_COLUMNS = {name: set(schema.names) for name, schema in _SCHEMAS.items()}


class PartitionProcessor:
    def __init__(
        self, partition: Partition, state: PartitionState, furthest_stored: int, rules: NodeRules
    ) -> None:
        """`furthest_stored` is the greatest offset that any table has for the partition."""
        self.partition = partition
        self.state = state
        self.saved_offset = state.offset
        self._furthest_stored = furthest_stored
        self._rules = rules
        self._unflushed: dict[str, list[pa.Table]] = defaultdict(list)
        self._receipts: dict[str, dict[str, Any]] = {}
        self._warnings = Warnings(period_s=60)

    @property
    def unflushed_rows(self) -> int:
        return sum(rows.num_rows for tables in self._unflushed.values() for rows in tables)

    def process(self, records: Sequence[Record], elsewhere: Mapping[str, NodeSequences]) -> list[Outgoing]:
        """Keep the records' rows for the next flush, and give their alerts and dead letters.

        `elsewhere` has what each node sent to the store through another stream.
        """
        if records[0].offset > self.state.offset:
            self._note_gap(records[0].offset)
        accepted, outgoing = [], []
        returns: set[int] = set()
        for offset, payload in records:
            try:
                sample = decode_sample(payload)
            except BadMessageError as error:
                outgoing.append(self._dead_letter(offset, payload or b"", str(error)))
                continue
            if sample.check:  # It is no sign of any node's life, and the views drop its repeats.
                self._keep(CHECKS.name, [row | {"offset": offset} for row in check_table.to_rows(sample)])
                continue
            if sample.node not in self.state.sequences and len(self.state.sequences) >= MOST_NODES:
                reason = f"the partition has its limit of {MOST_NODES:,} nodes already"
                outgoing.append(self._dead_letter(offset, payload or b"", reason))
                continue
            if not self._receive(offset, sample, elsewhere.get(sample.node, _NOTHING)):
                continue
            self._admit(sample)
            sequences = self._sequences_of(sample)
            if _is_back(sample, sequences, elsewhere.get(sample.node, _NOTHING).last_ts_us):
                # The other stream has stored growth from within this silence. Let the baselines lapse.
                sequences.accepted += FORGET_AFTER_MESSAGES
                returns.add(offset)
            sequences.accept(sample)
            accepted.append(Accepted(offset, sequences.accepted, sample))
        envelopes = to_envelopes(accepted)
        self._unflushed[MESSAGES].append(to_messages(envelopes, self.partition.id))
        readings = {
            family: self._process_readings(family, rows)
            for family, rows in to_readings(accepted, envelopes).items()
        }
        events = self._process_happenings(accepted)
        revisions = list(self._rules.check(self.state.rules, envelopes, readings, events, returns=returns))
        self._keep(ALERTS.name, [to_row(one.alert) | {"offset": offset} for offset, one in revisions])
        self.state.offset = records[-1].offset + 1
        return outgoing + [one.to_message() for _, one in revisions if one.is_published]

    def take_slices(self) -> dict[str, Slice]:
        """The rows since the last call, by raw table, and the messages that they came in."""
        self._keep(RECEIPTS.name, list(self._receipts.values()))
        self._receipts.clear()
        unflushed, self._unflushed = self._unflushed, defaultdict(list)
        return {
            name: Slice(self.partition.id, self.state.offset, _joined(tables, _SCHEMAS[name]))
            for name, tables in unflushed.items()
        }

    def _process_readings(self, family: Family, rows: pa.Table) -> pa.Table:
        if family.of_kind(Counter):
            baselines = self.state.baselines.get(family.name)
            rows, self.state.baselines[family.name] = add_increases(family, rows, baselines)
        name = TABLES_OF[family].raw.name
        self._unflushed[name].append(rows.select([one for one in rows.column_names if one in _COLUMNS[name]]))
        return rows

    def _process_happenings(self, accepted: Sequence[Accepted]) -> list[dict[str, Any]]:
        """Give the new events."""
        rows_by_table = defaultdict(list)
        for offset, _, sample in accepted:
            if sample.events or sample.logs or sample.inventory or sample.job_records:
                for name, row in happenings(
                    sample, self.state.memories.setdefault(sample.node, NodeMemory())
                ):
                    rows_by_table[name].append(row | {"offset": offset})
        for name, rows in rows_by_table.items():
            self._keep(name, rows)
        return rows_by_table[EVENTS.name]

    def _keep(self, table_name: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._unflushed[table_name].append(pa.Table.from_pylist(rows, _SCHEMAS[table_name]))

    def _sequences_of(self, sample: Sample) -> NodeSequences:
        return self.state.sequences.setdefault(sample.node, NodeSequences())

    def _receive(self, offset: int, sample: Sample, elsewhere: NodeSequences) -> bool:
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
            self._receipts[row["run"]] = row | {"offset": offset}
        return True

    def _admit(self, sample: Sample) -> None:
        if sample.origin == "imported":  # An import has its own limits, and may overlap an agent's time.
            return
        self.state.admissions.setdefault(sample.node, Admission()).rename_if_namesake(sample)
        self.state.admissions.setdefault(sample.node, Admission()).drop_excess_devices(sample)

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


def _is_back(sample: Sample, sequences: NodeSequences, seen_elsewhere_us: int) -> bool:
    """From a time in which the node sent through another stream."""
    was_silent = sample.ts_us - sequences.last_ts_us > sample.tick_ms * 1000
    return was_silent and seen_elsewhere_us > sequences.last_ts_us and sample.origin != "imported"


def _joined(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    """Families that share a table get NULL in each other's columns."""
    return pa.concat_tables([schema.empty_table(), *tables], promote_options="default").combine_chunks()
