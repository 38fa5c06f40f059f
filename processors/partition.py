"""Processes one partition's records. The same state and records always give the same rows and alerts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
import pyarrow as pa

from rackpulse.model import (
    ALERTS_TOPIC,
    DEAD_LETTERS_TOPIC,
    Alert,
    BadMessageError,
    DeadLetter,
    Sample,
    decode_sample,
    encode,
)
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.processors.batches import Accepted, to_readings
from rackpulse.processors.checkpoints import PartitionState
from rackpulse.processors.error_rule import check_errors
from rackpulse.processors.increases import FORGET_AFTER_MESSAGES, add_increases
from rackpulse.processors.sequences import NodeSequences
from rackpulse.sinks.schemas import ALERTS, RAW_TABLES
from rackpulse.sinks.table import Slice
from rackpulse.stream.interface import Outgoing, Partition, Record
from rackpulse.system.logs import Warnings, log

_ALERT_ROWS = ALERTS.schema.append(pa.field("offset", pa.int64()))


class PartitionProcessor:
    def __init__(self, partition: Partition, state: PartitionState, furthest_stored: int) -> None:
        """`furthest_stored` is the greatest offset that any table has for the partition."""
        self.partition = partition
        self.state = state
        self.saved_offset = state.offset
        self._furthest_stored = furthest_stored
        self._unflushed: dict[str, list[pa.Table]] = defaultdict(list)
        self._warnings = Warnings(period_s=60)

    @property
    def unflushed_rows(self) -> int:
        return sum(rows.num_rows for tables in self._unflushed.values() for rows in tables)

    def process(self, records: Sequence[Record], seen_elsewhere_us: Mapping[str, int]) -> list[Outgoing]:
        """Keep the records' rows for the next flush, and give their alerts and dead letters.

        `seen_elsewhere_us` has each node's last tick that reached the store through another stream.
        """
        if records[0].offset > self.state.offset:
            self._note_gap(records[0].offset)
        accepted, outgoing = [], []
        for offset, payload in records:
            try:
                sample = decode_sample(payload)
            except BadMessageError as error:
                outgoing.append(self._dead_letter(offset, payload or b"", str(error)))
                continue
            if (number := self._admit(sample, seen_elsewhere_us.get(sample.node, 0))) is not None:
                accepted.append(Accepted(offset, number, sample))
        for family, readings in to_readings(accepted).items():
            baselines = self.state.baselines.get(family.name)
            rows, self.state.baselines[family.name] = add_increases(family, readings, baselines)
            self._unflushed[family.name].append(rows.select(["offset", *RAW_TABLES[family].schema.names]))
            if alerts := list(check_errors(family, rows, self.state.episodes.setdefault(family.name, {}))):
                self._unflushed[ALERTS.name].append(_alert_rows(alerts))
                outgoing += [Outgoing(ALERTS_TOPIC, alert.id.encode(), encode(alert)) for _, alert in alerts]
        self.state.offset = records[-1].offset + 1
        return outgoing

    def take_slices(self) -> dict[str, Slice]:
        """The rows since the last call, by raw table."""
        unflushed, self._unflushed = self._unflushed, defaultdict(list)
        return {
            name: Slice(self.partition.id, self.state.offset, pa.concat_tables(tables).combine_chunks())
            for name, tables in unflushed.items()
        }

    def _admit(self, sample: Sample, seen_elsewhere_us: int) -> int | None:
        """The sample's number among its node's, or None for a resend."""
        sequences = self.state.sequences.setdefault(sample.node, NodeSequences())
        missing = sequences.missing_before(sample)
        if missing < 0:
            return None
        if missing:
            self._warnings.warn(
                ("missing", sample.node), f"{missing} samples from {sample.node} never arrived"
            )
        was_silent = sample.ts_us - sequences.last_ts_us > sample.tick_ms * 1000
        if was_silent and seen_elsewhere_us > sequences.last_ts_us:
            # The other stream has stored growth from within this silence. Let the baselines lapse.
            sequences.accepted += FORGET_AFTER_MESSAGES
        sequences.accept(sample)
        return sequences.accepted

    def _note_gap(self, resumed_at: int) -> None:
        if lost := max(0, resumed_at - max(self.state.offset, self._furthest_stored)):
            log.warning("%d messages left partition %s before they were stored", lost, self.partition.id)
        if self.state.offset < self._furthest_stored:
            # A table already holds some of the growth since these baselines; it would be counted again.
            self.state.baselines.clear()

    def _dead_letter(self, offset: int, payload: bytes, reason: str) -> Outgoing:
        place = f"{self.partition.id}@{offset}"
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


def _alert_rows(alerts: Sequence[tuple[int, Alert]]) -> pa.Table:
    rows = [
        msgspec.structs.asdict(alert)
        | {"evidence": msgspec.json.encode(alert.evidence).decode(), "offset": offset}
        for offset, alert in alerts
    ]
    return pa.Table.from_pylist(rows, _ALERT_ROWS)
