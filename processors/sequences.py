"""Recognises resent and missing samples by their numbers."""

import msgspec

from rackpulse.model import Sample

_SENDERS_KEPT = 64


class NodeSequences(msgspec.Struct):
    """What one node has sent so far."""

    accepted: int = 0
    """Ages the node's baselines: one for each sample, and a leap to make them lapse."""
    last_ts_us: int = 0
    last_by_sender: dict[str, int] = {}

    def missing_before(self, sample: Sample) -> int:
        """How many samples should have come before this one. For a resend the number is negative."""
        last = self.last_by_sender.get(_sender(sample))
        return 0 if last is None or not sample.spool_id else sample.sequence - last - 1

    def accept(self, sample: Sample) -> None:
        self.last_by_sender.pop(_sender(sample), None)
        self.last_by_sender[_sender(sample)] = sample.sequence
        if len(self.last_by_sender) > _SENDERS_KEPT:
            del self.last_by_sender[next(iter(self.last_by_sender))]
        self.accepted += 1
        self.last_ts_us = sample.ts_us


def _sender(sample: Sample) -> str:
    # A spool that is restored with the system image counts the same numbers again after each boot.
    return f"{sample.spool_id}/{sample.boot_id}"
