"""Recognises resent and missing samples by the sequence numbers that their spool gave them."""

import msgspec

from rackpulse.model import Sample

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

    def missing_before(self, sample: Sample) -> int:
        """How many samples should have come before this one. For a resend the number is negative."""
        latest = self.runs.get(_sender(sample))
        return sample.sequence - latest.last - 1 if latest and sample.spool_id else 0

    def has(self, sample: Sample) -> bool:
        latest = self.runs.get(_sender(sample))
        return bool(latest and sample.spool_id and latest.first <= sample.sequence <= latest.last)

    def record_number(self, sample: Sample) -> SequenceRange:
        """Extend the sender's latest range, or start a new one after a gap, and return it."""
        latest = self.runs.pop(_sender(sample), None)
        if not latest or sample.sequence != latest.last + 1:
            latest = SequenceRange(sample.sequence, sample.sequence, sample.ts_us)
        latest.last = sample.sequence
        self.runs[_sender(sample)] = latest
        if len(self.runs) > _SENDERS_KEPT:
            del self.runs[next(iter(self.runs))]
        return latest

    def has_returned(self, sample: Sample, other_stream: "NodeSequences") -> bool:
        """Whether this is the node's first sample here after a time in which it used the other stream."""
        was_silent = sample.ts_us - self.last_ts_us > sample.tick_ms * 1000
        has_sent = self.last_ts_us < other_stream.last_ts_us != self.passed_us
        return was_silent and has_sent and sample.origin != "imported"

    def accept(self, sample: Sample, offset: int, other_stream: "NodeSequences") -> None:
        if sample.ts_us >= other_stream.last_ts_us:
            self.passed_us = other_stream.last_ts_us
        self.accepted += 1
        self.last_ts_us, self.last_offset = sample.ts_us, offset


def _sender(sample: Sample) -> str:
    # A spool that is restored with the system image gives out the same numbers again after each boot.
    return f"{sample.spool_id}/{sample.boot_id}"
