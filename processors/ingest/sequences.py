"""Recognises resent and missing samples by the sequence numbers that their spool gave them."""

import msgspec

from rackpulse.model.packed import PackedSamples

_SENDERS_KEPT = 64


class SequenceRange(msgspec.Struct, array_like=True):
    """Consecutive sequence numbers that have all arrived."""

    first: int
    last: int
    first_ts_us: int


class NodeSequences(msgspec.Struct):
    """What one node has sent through one stream."""

    accepted: int = 0
    """Counts the node's accepted samples. The age of a counter's baseline is measured in these."""
    last_ts_us: int = 0
    runs: dict[str, SequenceRange] = {}
    """The latest range of each sender, which is one spool during one boot."""
    passed_us: int = 0
    """The time of the node's last sample in another stream, once this stream has had a later one."""
    last_offset: int = 0
    """The offset of the node's last sample in the partition."""

    def missing_before(self, message: PackedSamples) -> int:
        """How many samples are missing before the message, or the negative of how many it repeats."""
        latest = self.runs.get(_sender(message))
        return message.sequence - latest.last - 1 if latest and message.spool_id else 0

    def count_received(self, message: PackedSamples) -> int:
        """How many samples have arrived here without a gap, from the message's first one on."""
        latest = self.runs.get(_sender(message))
        if latest and message.spool_id and latest.first <= message.sequence <= latest.last:
            return latest.last - message.sequence + 1
        return 0

    def record_number(self, message: PackedSamples) -> SequenceRange:
        """Extend the sender's latest range, or start a new one after a gap, and return it."""
        latest = self.runs.pop(_sender(message), None)
        if not latest or message.sequence != latest.last + 1:
            latest = SequenceRange(message.sequence, message.sequence, message.ts_us)
        latest.last = message.last_sequence
        self.runs[_sender(message)] = latest
        if len(self.runs) > _SENDERS_KEPT:
            del self.runs[next(iter(self.runs))]
        return latest

    def has_returned(self, message: PackedSamples, other_stream: "NodeSequences") -> bool:
        """Whether this is the node's first message here after a time in which it used the other stream."""
        was_silent = message.ts_us - self.last_ts_us > message.tick_ms * 1000
        other_us = other_stream.last_ts_us
        was_elsewhere = self.last_ts_us < other_us and other_us != self.passed_us
        return was_silent and was_elsewhere and message.origin != "imported"

    def accept(self, message: PackedSamples, offset: int, other_stream: "NodeSequences") -> None:
        if (last_ts_us := message.last_ts_us) >= other_stream.last_ts_us:
            self.passed_us = other_stream.last_ts_us
        self.accepted += message.ticks
        self.last_ts_us, self.last_offset = last_ts_us, offset


def _sender(message: PackedSamples) -> str:
    # A spool that is restored with the system image gives out the same numbers again after each boot.
    return f"{message.spool_id}/{message.boot_id}"
