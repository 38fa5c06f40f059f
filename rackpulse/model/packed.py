"""Wire version 2: a few consecutive samples of one node in one message, with their numbers packed.

A processor turns such numbers into columns without making a Python object of each.
docs/reference/formats.md describes the format.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, groupby, product
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import astuple, replace

from rackpulse.model.catalogue import FAMILIES, FAMILY_NAMED, Family
from rackpulse.model.checks import CheckPart
from rackpulse.model.events import Event, LogLine
from rackpulse.model.inventory import Inventory
from rackpulse.model.jobs.node_states import NodeStateRecord, PendingJob
from rackpulse.model.jobs.records import JobRecord
from rackpulse.model.messages import (
    WIRE_VERSION,
    BadMessageError,
    decode_single_sample,
    decode_with,
    version_of,
)
from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings.base import END_OF_TIME_US, Origin, Reading, TimestampUs
from rackpulse.model.sample import NodeName, Sample, TickMs

MAX_TICKS = 10
NOT_MEASURED = -INT64_MAX - 1
"""The packed form of None."""
OUT_OF_RANGE = -INT64_MAX
"""The packed form of a number that int64 cannot hold. It fails every range check."""
_HEADER = ("node", "tick_ms", "boot_id", "spool_id", "origin", "slow_tick_ms")
"""The fields in which the samples of one message agree."""
_EXTRAS = ("events", "inventory", "job_records", "check", "node_states", "pending_jobs")
"""The fields that only a message's last sample may have."""
_header_of, _extras_of = attrgetter(*_HEADER), attrgetter(*_EXTRAS)
Labels = tuple[str | int | None, ...]
"""One device's values of `Family.labels`."""


class Block(msgspec.Struct, array_like=True, gc=False):
    """One family's readings over consecutive ticks in which its devices and their labels are the same."""

    family: str
    first_tick: Annotated[int, Meta(ge=0)]
    """Counted from the message's first sample."""
    ticks: Annotated[int, Meta(ge=1)]
    labels: bytes
    """A MessagePack array that holds each device's `Labels`."""
    fields: bytes
    """The position in the reading of each field that `numbers` has, in ascending order."""
    numbers: bytes
    """Little-endian `int64[field, tick, device]`."""

    @property
    def rows(self) -> int:
        return len(self.numbers) // (8 * len(self.fields))


class PackedSamples(msgspec.Struct, array_like=True, kw_only=True, gc=False):
    """Samples with consecutive ticks and sequence numbers. New fields must be appended at the end."""

    version: int = WIRE_VERSION
    node: NodeName
    ts_us: TimestampUs
    """The time of the first sample."""
    tick_ms: TickMs
    boot_id: Annotated[str, Meta(max_length=64)]
    spool_id: Annotated[str, Meta(max_length=64)]
    sequence: Annotated[int, Meta(ge=0, le=INT64_MAX)]
    """The number of the first sample."""
    origin: Origin
    slow_tick_ms: TickMs
    ticks: Annotated[int, Meta(ge=1, le=MAX_TICKS)]
    blocks: list[Block]
    logs: list[list[LogLine]] = []
    """Each sample's lines, or nothing if none has any."""
    # These belong to the last sample.
    events: list[Event] = []
    inventory: Inventory | None = None
    job_records: list[JobRecord] = []
    check: CheckPart | None = None
    node_states: list[NodeStateRecord] = []
    pending_jobs: list[PendingJob] = []

    @property
    def last_ts_us(self) -> int:
        return self.ts_us + (self.ticks - 1) * self.tick_ms * 1000

    @property
    def last_sequence(self) -> int:
        return self.sequence + self.ticks - 1


_MESSAGES = msgspec.msgpack.Decoder(PackedSamples)


def has_extras(sample: Sample | PackedSamples) -> bool:
    """Whether the sample holds more than readings and log lines, and so has to be the last of its message."""
    return any(_extras_of(sample))


def can_follow(previous: Sample, sample: Sample) -> bool:
    """Whether one message can hold `sample` right after `previous`."""
    return (
        sample.sequence == previous.sequence + 1
        and sample.ts_us == previous.ts_us + previous.tick_ms * 1000
        and _header_of(sample) == _header_of(previous)
        and not has_extras(previous)
    )


def pack(samples: Sequence[Sample]) -> PackedSamples:
    """Pack up to `MAX_TICKS` samples, each of which `can_follow` the one before it."""
    first, last = samples[0], samples[-1]
    return PackedSamples(
        **dict(zip(_HEADER + _EXTRAS, _header_of(first) + _extras_of(last), strict=True)),
        ts_us=first.ts_us,
        sequence=first.sequence,
        ticks=len(samples),
        blocks=[block for family in FAMILIES for block in _blocks(family, samples)],
        logs=[sample.logs for sample in samples] if any(sample.logs for sample in samples) else [],
    )


def _blocks(family: Family, samples: Sequence[Sample]) -> Iterator[Block]:
    by_tick = [getattr(sample, family.name) for sample in samples]
    if not any(by_tick):
        return
    first_tick = 0
    for labels, alike in groupby(by_tick, lambda readings: list(map(family.labels_of, readings))):
        ticks = list(alike)
        if labels:
            columns = list(zip(*map(astuple, chain.from_iterable(ticks)), strict=True))
            empty = (None,) * len(columns[0])
            fields = bytes(position for position in family.number_positions if columns[position] != empty)
            numbers = _pack_numbers(list(chain.from_iterable(map(columns.__getitem__, fields))))
            yield Block(family.name, first_tick, len(ticks), msgspec.msgpack.encode(labels), fields, numbers)
        first_tick += len(ticks)


def _pack_numbers(numbers: Sequence[int | None]) -> bytes:
    try:
        return struct.pack(f"<{len(numbers)}q", *numbers)
    except struct.error:
        return struct.pack(f"<{len(numbers)}q", *to_int64(numbers))


def to_int64(numbers: Sequence[Any]) -> list[int]:
    """Replace None, and numbers that do not fit, with their packed forms."""
    return [
        NOT_MEASURED if number is None else number if NOT_MEASURED < number <= INT64_MAX else OUT_OF_RANGE
        for number in numbers
    ]


def _unpack_numbers(block: Block) -> tuple[int, ...]:
    return struct.unpack(f"<{len(block.numbers) // 8}q", block.numbers)


def decode_packed(payload: bytes | None) -> PackedSamples:
    """Decode a message of either wire version. The blocks' labels are left to `decode_labels`."""
    if version_of(payload) != WIRE_VERSION:
        return pack([decode_single_sample(payload)])
    message = decode_with(_MESSAGES, payload)
    if message.last_ts_us >= END_OF_TIME_US or message.last_sequence > INT64_MAX:
        raise BadMessageError("the message's last time or sequence number is out of range")
    if len(message.logs) not in (0, message.ticks):
        raise BadMessageError("the message does not have a list of log lines for each sample")
    # A newer release may send families that we do not know.
    message.blocks = [block for block in message.blocks if block.family in FAMILY_NAMED]
    next_ticks: dict[str, int] = {}
    for block in message.blocks:
        if not next_ticks.get(block.family, 0) <= block.first_tick <= message.ticks - block.ticks:
            raise BadMessageError(f"a block of {block.family} has ticks that are repeated or out of range")
        next_ticks[block.family] = block.first_tick + block.ticks
        if not _is_ascending_from_zero(block.fields):
            raise BadMessageError(f"the fields of a block of {block.family} do not ascend from 0")
        if len(block.numbers) % (8 * len(block.fields) * block.ticks):
            raise BadMessageError(f"a block of {block.family} lacks some of its numbers")
        # The first field is `monotonic_us`, and the last byte of a number has its sign.
        if not block.numbers[7 : 8 * block.rows : 8].isascii():
            raise BadMessageError(f"a reading of {block.family} has no valid monotonic_us")
    return message


@lru_cache(maxsize=1024)
def _is_ascending_from_zero(fields: bytes) -> bool:
    return fields == bytes(sorted({0, *fields}))


def decode_labels(block: Block) -> list[Labels]:
    """Decode and check the labels of a block's devices."""
    family = FAMILY_NAMED[block.family]
    devices = decode_with(_labels_decoder(family), block.labels)
    if not devices or len(devices) * block.ticks != block.rows:
        raise BadMessageError(f"a block of {block.family} does not have numbers for each of its devices")
    keys = set(map(attrgetter(*family.device_keys), devices)) if family.device_keys else {None}
    if len(keys) < len(devices):
        raise BadMessageError("the message has two readings of one device")
    return list(map(astuple, devices))


@cache
def _labels_decoder(family: Family) -> msgspec.msgpack.Decoder[list[Any]]:
    """Labels are checked as the reading's own fields are, and may likewise be appended to."""
    fields = [
        (field.name, field.type) if field.required else (field.name, field.type, field.default)
        for field in msgspec.structs.fields(family.reading)
        if field.name in family.labels
    ]
    labels = msgspec.defstruct("Labels", fields, array_like=True, gc=False)
    return msgspec.msgpack.Decoder(list[labels])  # type: ignore[valid-type]


def decode_samples(payload: bytes | None) -> list[Sample]:
    """Return the samples in a message of the samples topic, oldest first. Raise `BadMessageError` if bad."""
    if version_of(payload) != WIRE_VERSION:
        return [decode_single_sample(payload)]
    message = decode_packed(payload)
    header = dict(zip(_HEADER, _header_of(message), strict=True))
    samples = [
        Sample(
            **header, ts_us=message.ts_us + tick * message.tick_ms * 1000, sequence=message.sequence + tick
        )
        for tick in range(message.ticks)
    ]
    for sample, lines in zip(samples, message.logs, strict=False):
        sample.logs = lines
    for block in message.blocks:
        for tick, reading in _readings(block):
            getattr(samples[tick], block.family).append(reading)
    samples[-1] = replace(samples[-1], **dict(zip(_EXTRAS, _extras_of(message), strict=True)))
    return samples


def decode_sample(payload: bytes | None) -> Sample:
    """Like `decode_samples`, for a message that holds only one, as those in a spool do."""
    samples = decode_samples(payload)
    if len(samples) > 1:
        raise BadMessageError(f"the message holds {len(samples)} samples, so read it with decode_samples")
    return samples[0]


def _readings(block: Block) -> Iterator[tuple[int, Reading]]:
    family, numbers, rows = FAMILY_NAMED[block.family], _unpack_numbers(block), block.rows
    names = [family.number_positions.get(position) for position in block.fields]
    ticks = range(block.first_tick, block.first_tick + block.ticks)
    for row, (tick, labels) in enumerate(product(ticks, decode_labels(block))):
        measured = zip(names, numbers[row::rows], strict=True)
        values = {name: number for name, number in measured if name and number != NOT_MEASURED}
        try:
            yield tick, family.reading(**dict(zip(family.labels, labels, strict=True)), **values)  # type: ignore[arg-type]
        except TypeError as error:
            raise BadMessageError(f"a reading of {block.family} is incomplete: {error}") from None


def without_first_ticks(message: PackedSamples, count: int) -> PackedSamples:
    """Return the message without its first samples. At least one must be left."""
    blocks = []
    for block in message.blocks:
        if (skipped := max(count - block.first_tick, 0)) < block.ticks:
            rows = range(block.rows // block.ticks * skipped, block.rows)
            ticks = {"first_tick": max(block.first_tick - count, 0), "ticks": block.ticks - skipped}
            blocks.append(replace(block, **ticks, numbers=_numbers_of_rows(block, rows)))
    start = {"ts_us": message.ts_us + count * message.tick_ms * 1000, "sequence": message.sequence + count}
    return replace(message, **start, ticks=message.ticks - count, blocks=blocks, logs=message.logs[count:])


def with_only_devices(block: Block, positions: Sequence[int]) -> Block:
    """Return the block with only the devices at these positions."""
    labels = decode_labels(block)
    rows = [tick * len(labels) + position for tick in range(block.ticks) for position in positions]
    kept = msgspec.msgpack.encode([labels[position] for position in positions])
    return replace(block, labels=kept, numbers=_numbers_of_rows(block, rows))


def _numbers_of_rows(block: Block, rows: Sequence[int]) -> bytes:
    numbers = _unpack_numbers(block)
    return _pack_numbers(
        [numbers[start + row] for start in range(0, len(numbers), block.rows) for row in rows]
    )
