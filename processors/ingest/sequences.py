"""Recognises resent and missing samples by their numbers."""

import msgspec

from rackpulse.model import Sample

_SENDERS_KEPT = 64


class Run(msgspec.Struct, array_like=True):
    """Numbers that have arrived without a hole."""

    first: int
    last: int
    first_ts_us: int


class NodeSequences(msgspec.Struct):
    """What one node has sent so far."""

    accepted: int = 0
    """Ages the node's baselines: one for each sample, and a leap to make them lapse."""
    last_ts_us: int = 0
    runs: dict[str, Run] = {}
    """The latest of each sender."""
    passed_us: int = 0
    """The node's last sample in another stream, once we have had a later one."""
    last_offset: int = 0
    """That of its last sample in the partition."""

    def missing_before(self, sample: Sample) -> int:
        """How many samples should have come before this one. For a resend the number is negative."""
        run = self.runs.get(_sender(sample))
        return sample.sequence - run.last - 1 if run and sample.spool_id else 0

    def has(self, sample: Sample) -> bool:
        run = self.runs.get(_sender(sample))
        return bool(run and sample.spool_id and run.first <= sample.sequence <= run.last)

    def note_number(self, sample: Sample) -> Run:
        run = self.runs.pop(_sender(sample), None)
        if not run or sample.sequence != run.last + 1:
            run = Run(sample.sequence, sample.sequence, sample.ts_us)
        run.last = sample.sequence
        self.runs[_sender(sample)] = run
        if len(self.runs) > _SENDERS_KEPT:
            del self.runs[next(iter(self.runs))]
        return run

    def is_back(self, sample: Sample, elsewhere: "NodeSequences") -> bool:
        """From a time in which the node sent through another stream."""
        was_silent = sample.ts_us - self.last_ts_us > sample.tick_ms * 1000
        has_sent = self.last_ts_us < elsewhere.last_ts_us != self.passed_us
        return was_silent and has_sent and sample.origin != "imported"

    def accept(self, sample: Sample, elsewhere: "NodeSequences") -> None:
        if sample.ts_us >= elsewhere.last_ts_us:
            self.passed_us = elsewhere.last_ts_us
        self.accepted += 1
        self.last_ts_us = sample.ts_us


def _sender(sample: Sample) -> str:
    # A spool that is restored with the system image counts the same numbers again after each boot.
    return f"{sample.spool_id}/{sample.boot_id}"
