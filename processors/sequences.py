"""Recognises resent and missing samples by their numbers."""

import msgspec

from rackpulse.model import Sample
from rackpulse.system.logs import log

_SENDERS_KEPT = 8


class NodeSequences(msgspec.Struct):
    """What one node has sent so far."""

    accepted: int = 0
    last_by_sender: dict[str, int] = {}

    def accept(self, sample: Sample) -> bool:
        """Note the sample, and say whether it is new."""
        # A spool that is restored with the system image counts the same numbers again after each boot.
        sender = f"{sample.spool_id}/{sample.boot_id}"
        last = self.last_by_sender.get(sender)
        if last is not None and sample.sequence <= last:
            return False
        if last is not None and sample.sequence > last + 1:
            log.warning("%d samples from %s never arrived", sample.sequence - last - 1, sample.node)
        self.last_by_sender.pop(sender, None)
        self.last_by_sender[sender] = sample.sequence
        if len(self.last_by_sender) > _SENDERS_KEPT:
            del self.last_by_sender[next(iter(self.last_by_sender))]
        self.accepted += 1
        return True
