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
        self._backlogs = {
            field: _Backlog(field.replace("_", " "), limit) for field, (limit, _) in _LISTS.items()
        }

    def fit(self, sample: Sample) -> None:
        new = {field: getattr(sample, field) for field in _LISTS}
        for field in _LISTS:
            setattr(sample, field, [])
        try:
            room_bytes = MAX_MESSAGE_BYTES - len(encode(sample))
        except OverflowError:
            _clamp_to_64_bits(sample)
            room_bytes = MAX_MESSAGE_BYTES - len(encode(sample))
        for field, (_, share) in _LISTS.items():
            setattr(sample, field, self._backlogs[field].exchange(new[field], int(share * room_bytes)))


class _Backlog:
    """A bounded queue that drops the newest items when it is full, since the first ones name the cause."""

    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit = name, limit
        self._waiting: deque[object] = deque()
        self._warnings = Warnings()

    def exchange(self, items: list[object], room_bytes: int) -> list[object]:
        """Queue these items, and return the oldest ones that fit."""
        free = self._limit - len(self._waiting)
        self._waiting += items[:free]
        if len(items) > free:
            self._warnings.warn("full", f"Some {self._name} are lost: they come faster than they can be sent")
        taken = []
        while self._waiting and room_bytes > 0:
            taken.append(self._waiting.popleft())
            room_bytes -= len(msgspec.msgpack.encode(taken[-1]))
        return taken


def _clamp_to_64_bits(sample: Sample) -> None:
    """Replace each garbled number that cannot be encoded with one that processors count as invalid."""
    for reading in (one for family in FAMILIES for one in getattr(sample, family.name)):
        for name, value in msgspec.structs.asdict(reading).items():
            if isinstance(value, int) and not -(2**63) <= value < 2**64:
                setattr(reading, name, 2**64 - 1)
