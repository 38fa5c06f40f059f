"""Keeps each sample within the size limit of a message."""

from collections import deque
from typing import Generic, TypeVar

import msgspec

from rackpulse.model import Event, JobRecord, LogLine, Sample, encode
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.system.logs import Warnings

T = TypeVar("T")


class SizeLimiter:
    """Holds back the events, log lines and job records that do not fit, and adds them to later samples."""

    def __init__(self) -> None:
        self._events = _Backlog[Event]("events", 20_000)
        self._logs = _Backlog[LogLine]("log lines", 20_000)
        self._records = _Backlog[JobRecord]("job records", 100_000)

    def fit(self, sample: Sample) -> None:
        events, logs, records = sample.events, sample.logs, sample.job_records
        sample.events, sample.logs, sample.job_records = [], [], []
        try:
            room_bytes = MAX_MESSAGE_BYTES - len(encode(sample))
        except OverflowError:
            _clamp_to_64_bits(sample)
            room_bytes = MAX_MESSAGE_BYTES - len(encode(sample))
        sample.events = self._events.exchange(events, room_bytes // 2)
        sample.logs = self._logs.exchange(logs, room_bytes // 4)
        sample.job_records = self._records.exchange(records, room_bytes // 8)


class _Backlog(Generic[T]):
    """A bounded queue that drops the newest items when it is full, since the first ones name the cause."""

    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit = name, limit
        self._waiting: deque[T] = deque()
        self._warnings = Warnings()

    def exchange(self, items: list[T], room_bytes: int) -> list[T]:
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
