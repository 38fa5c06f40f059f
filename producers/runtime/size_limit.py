"""Keeps each sample within the size limit of a message."""

from collections import deque

import msgspec

from rackpulse.model import Sample, encode
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.system.logs import Warnings

_LISTS = {
    "events": (20_000, 0.4),
    "logs": (20_000, 0.25),
    "job_records": (100_000, 0.125),
    "node_states": (100_000, 0.05),
    "pending_jobs": (500_000, 0.05),
}
"""For each of a sample's lists, the most items that may wait, and its share of a message's room."""


class SizeLimiter:
    """Holds back the events, log lines and scheduler's records that do not fit, for later samples."""

    def __init__(self) -> None:
        self._backlogs = {field: deque[object]() for field in _LISTS}
        self._warnings = Warnings()

    def fit(self, sample: Sample) -> None:
        for field, (limit, _) in _LISTS.items():
            self._enqueue(field, getattr(sample, field), limit)
            setattr(sample, field, [])
        try:
            room_bytes = MAX_MESSAGE_BYTES - len(encode(sample))
        except OverflowError:
            _clamp_to_64_bits(sample)
            room_bytes = MAX_MESSAGE_BYTES - len(encode(sample))
        for field, (_, share) in _LISTS.items():
            backlog, left_bytes = self._backlogs[field], int(share * room_bytes)
            while backlog and left_bytes > 0:
                left_bytes -= len(msgspec.msgpack.encode(backlog[0]))
                getattr(sample, field).append(backlog.popleft())

    def _enqueue(self, field: str, items: list[object], limit: int) -> None:
        """A full backlog drops the newest items, since the first ones name the cause."""
        free = limit - len(self._backlogs[field])
        self._backlogs[field] += items[:free]
        if len(items) > free:
            name = field.replace("_", " ")
            self._warnings.warn(field, f"Some {name} are lost: they come faster than they can be sent")


def _clamp_to_64_bits(sample: Sample) -> None:
    """Replace each garbled number that cannot be encoded with one that processors count as invalid."""
    for reading in (one for family in FAMILIES for one in getattr(sample, family.name)):
        for name, value in msgspec.structs.asdict(reading).items():
            if isinstance(value, int) and not -(2**63) <= value < 2**64:
                setattr(reading, name, 2**64 - 1)
