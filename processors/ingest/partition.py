"""Decodes a partition's records, and decides which are stored: no resends, bad messages or excess devices."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rackpulse import model
from rackpulse.model import DEAD_LETTERS_TOPIC, BadMessageError, DeadLetter, encode
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.model.packed import PackedSamples, decode_packed, without_first_ticks
from rackpulse.processors.ingest.admission import Admission
from rackpulse.processors.ingest.baselines import FORGET_AFTER_SAMPLES
from rackpulse.processors.ingest.buffer import RowBuffer
from rackpulse.processors.ingest.checkpoints import PartitionState
from rackpulse.processors.ingest.devices import Devices, identify
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.sinks.tables.schemas import checks as check_table
from rackpulse.sinks.tables.schemas import receipts
from rackpulse.sinks.tables.schemas.catalogue import CHECKS
from rackpulse.stream.interface import Outgoing, Partition, Record
from rackpulse.system.logs import Warnings, log

MAX_NODES = 20_000
"""How many nodes one partition keeps state for."""
_EVICT_AFTER_MESSAGES = 10
"""A full partition evicts a silent node once every other node could have sent this many messages."""
_NOTHING_SENT = NodeSequences()


class Accepted(NamedTuple):
    """A message, cut down to what is new and within the limits."""

    partition_id: str
    offset: int
    message_number: int
    """Despite its stored name it counts the node's samples: this is the number of the message's first."""
    message: PackedSamples
    devices: Sequence[Devices]
    """The devices of each of its blocks."""
    has_returned: bool
    """Whether the node has just come back from sending through another stream."""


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
        self.has_changed = False
        """Whether the state has changed without its offset, as by replayed dead letters or a repair."""
        self._decoder_id = f"{model_digest()}/{MAX_NODES}"
        """Changes with anything that could make a dead letter acceptable."""
        self._partition_id = partition.id
        self._last_devices: dict[str, dict[str, Devices]] = {}
        """By node and family."""
        self._warnings = Warnings(period_s=60)

    def receive(
        self,
        records: Sequence[Record],
        other_streams: Mapping[str, NodeSequences],
        buffer: RowBuffer,
        refused: list[Outgoing],
    ) -> list[Accepted]:
        """Return the messages that are new, and add a dead letter to `refused` for each bad one."""
        if records[0].offset > self.state.offset:
            self._note_expired(records[0].offset)
        accepted = []
        for offset, payload in records:
            try:
                message = decode_packed(payload)
                devices = self._identify(message)
                if message.node not in self.state.sequences and not message.check:
                    self._make_room_for_node(offset)
            except BadMessageError as error:
                refused.append(self._dead_letter(offset, payload or b"", error))
                continue
            if message.check:  # A fabric check's rows belong to no node, and the views drop repeated ones.
                for row in check_table.to_rows(message):
                    buffer.add_row(CHECKS.name, row, self._partition_id, offset)
                continue
            # A resend may be cut into messages differently, so that only its first samples are repeats.
            other_stream = other_streams.get(message.node, _NOTHING_SENT)
            missing = self._sequences_of(message).missing_before(message)
            repeats = max(-missing, other_stream.count_received(message))
            if repeats >= message.ticks:
                continue
            if repeats:
                message = without_first_ticks(message, repeats)
                devices = self._identify(message)
            self._record_arrival(offset, message, buffer)
            if message.origin != "imported":  # An import has its own limits, and may overlap an agent.
                devices = self._admit(message, devices)
            accepted.append(self._accept(offset, message, devices, other_streams))
        self.state.offset = records[-1].offset + 1
        return accepted

    def _identify(self, message: PackedSamples) -> list[Devices]:
        last = self._last_devices.get(message.node, {})
        return [identify(message, block, last.get(block.family)) for block in message.blocks]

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
        if offset - sequences.last_offset <= _EVICT_AFTER_MESSAGES * MAX_NODES:
            raise PartitionFullError(f"the partition has its limit of {MAX_NODES:,} nodes already")
        for by_node in (state.sequences, state.memories, state.rules, state.admissions, self._last_devices):
            by_node.pop(node, None)
        for baselines in state.baselines.values():
            baselines.forget_node(node)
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

    def _record_arrival(self, offset: int, message: PackedSamples, buffer: RowBuffer) -> None:
        sequences = self._sequences_of(message)
        if (missing := sequences.missing_before(message)) and message.origin != "imported":
            text = f"{missing} samples from {message.node} never arrived; see the view gaps for all losses"
            self._warnings.warn("missing", text)
        received = sequences.record_number(message)
        if message.spool_id and message.origin != "imported":
            row = receipts.to_row(message, received.first, received.first_ts_us)
            buffer.set_receipt(row, self._partition_id, offset)

    def _admit(self, message: PackedSamples, devices: list[Devices]) -> list[Devices]:
        """Rename a second agent's message, and drop excess devices. Return the devices that are left."""
        node = message.node
        self._admission_of(message).rename_if_duplicate(message)
        if message.node != node:
            devices = self._identify(message)
        has_dropped = self._admission_of(message).drop_excess_devices(message, devices)
        return self._identify(message) if has_dropped else devices

    def _accept(
        self,
        offset: int,
        message: PackedSamples,
        devices: Sequence[Devices],
        other_streams: Mapping[str, NodeSequences],
    ) -> Accepted:
        node, sequences = message.node, self._sequences_of(message)
        other_stream = other_streams.get(node, _NOTHING_SENT)  # `_admit` may have renamed the node.
        if has_returned := sequences.has_returned(message, other_stream):
            # The other stream has stored some of the growth since our baselines, so make them expire.
            sequences.accepted += FORGET_AFTER_SAMPLES
        first_number = sequences.accepted + 1
        sequences.accept(message, offset, other_stream)
        # Moving the node to the end keeps the one that has been silent longest first.
        self.state.sequences[node] = self.state.sequences.pop(node)
        last_devices = self._last_devices.setdefault(node, {})
        for block, its in zip(message.blocks, devices, strict=True):
            last_devices[block.family] = its
        return Accepted(self._partition_id, offset, first_number, message, devices, has_returned)

    def _sequences_of(self, message: PackedSamples) -> NodeSequences:
        known = self.state.sequences
        return known.get(message.node) or known.setdefault(message.node, NodeSequences())

    def _admission_of(self, message: PackedSamples) -> Admission:
        known = self.state.admissions
        return known.get(message.node) or known.setdefault(message.node, Admission())

    @property
    def awaits_replay(self) -> bool:
        """Whether the partition has dead letters that this processor's decoder has not tried yet."""
        return self.state.dead_letters > 0 and self.state.refused_by != self._decoder_id

    def finish_replay(self) -> None:
        self.state.refused_by = self._decoder_id
        self.state.replays += 1
        self.has_changed = True
