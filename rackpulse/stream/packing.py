"""Decides when a node's samples are sent, and packs those that go together into one message.

Brokers and processors spend far more time on each message than on the numbers in it. So a healthy node
sends once in each `SEND_EVERY_S`. An event, a new error or a change of state is sent at once.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rackpulse.model import BadMessageError, Sample, decode_sample, encode
from rackpulse.model.catalogue import FAMILIES, GPU_PROCESS, PROCESS, Family
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.model.metrics import Gauge
from rackpulse.model.packed import MAX_TICKS, can_follow, has_extras, pack
from rackpulse.model.readings.base import YES_OR_NO
from rackpulse.model.units import MICRO
from rackpulse.stream.interface import Record

SEND_EVERY_S = 5
_HARDWARE_STATES = ("rate_mbps", "pcie_width", "nvlinks_up")
"""The gauges, besides those that are yes or no, whose change may be a fault."""


def _watched_fields(family: Family) -> list[str]:
    gauges = family.of_kind(Gauge)
    states = [name for name, gauge in gauges.items() if gauge.valid == YES_OR_NO or name in _HARDWARE_STATES]
    return [*family.labels, *family.error_counters, *states]


_WATCHED = {
    family: Family.getter(_watched_fields(family))
    for family in FAMILIES
    if family not in (PROCESS, GPU_PROCESS)  # Processes come and go all the time.
}


class SendPolicy:
    def __init__(self) -> None:
        self._last_seen: dict[Family, list[tuple[object, ...]]] = {}

    def is_due(self, sample: Sample) -> bool:
        """Whether to send this sample, and all that wait before it, now. Call this for every sample."""
        has_changed = False
        for family, watched in _WATCHED.items():
            if (readings := getattr(sample, family.name)) or not family.is_slow:
                seen = list(map(watched, readings))
                has_changed |= seen != self._last_seen.get(family)
                self._last_seen[family] = seen
        return has_changed or has_extras(sample) or _ends_period(sample)


def _ends_period(sample: Sample) -> bool:
    """Periods follow the wall clock, so that a minute's last samples arrive before the flush that ends it."""
    period_us = SEND_EVERY_S * MICRO
    return (sample.ts_us + sample.tick_ms * 1000) // period_us != sample.ts_us // period_us


class Message(NamedTuple):
    payload: bytes
    end_offset: int
    """The spool's offset after the last record in it."""


def to_messages(records: Sequence[Record]) -> Iterator[Message]:
    """Pack a spool's records. One that cannot be decoded is sent unchanged, to become a dead letter."""
    held: list[tuple[Record, Sample]] = []
    for record in records:
        try:
            sample = decode_sample(record.payload)
        except BadMessageError:
            yield from _packed(held)
            yield Message(record.payload or b"", record.offset + 1)
            held = []
            continue
        if held and (len(held) == MAX_TICKS or not can_follow(held[-1][1], sample)):
            yield from _packed(held)
            held = []
        held.append((record, sample))
    yield from _packed(held)


def _packed(held: Sequence[tuple[Record, Sample]]) -> Iterator[Message]:
    if not held:
        return
    payload, last = encode(pack([sample for _, sample in held])), held[-1][0]
    if len(payload) <= MAX_MESSAGE_BYTES:
        yield Message(payload, last.offset + 1)
    elif len(held) == 1:  # Packed numbers take more room until Kafka compresses them.
        yield Message(last.payload or b"", last.offset + 1)
    else:
        yield from (*_packed(held[: len(held) // 2]), *_packed(held[len(held) // 2 :]))
