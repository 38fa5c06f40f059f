"""The messages of each topic, and how they are encoded and decoded."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import attrgetter
from typing import Any, Literal, TypeVar

import msgspec

from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.checks import Check, CheckPart
from rackpulse.model.readings.base import Origin, Severity
from rackpulse.model.sample import SAMPLE_VERSION, Sample

SAMPLES_TOPIC = "rackpulse.samples"
ALERTS_TOPIC = "rackpulse.alerts"
DEAD_LETTERS_TOPIC = "rackpulse.dead-letters"

WIRE_VERSION = 2
"""The version of `PackedSamples`. Appending a field keeps it, since old readers ignore that field."""
MAX_MESSAGE_BYTES = 512 * 1024

T = TypeVar("T")


class BadMessageError(ValueError):
    """A message that cannot be decoded. The text says why."""


class Alert(msgspec.Struct, kw_only=True, frozen=True):
    """One revision of an alert. A message with the same `id` and `revision` is a duplicate."""

    id: str
    revision: int
    rule: str
    severity: Severity
    state: Literal["firing", "resolved"]
    node: str | None
    device: str | None
    job_id: str | None
    started_at: datetime
    resolved_at: datetime | None
    summary: str
    action: str
    evidence: dict[str, Any]
    origin: Origin
    updated_at: datetime
    """When this revision was made."""
    jobs: tuple[str, ...] = ()
    """All the jobs that it has affected."""
    silenced: bool = False
    silenced_by: str | None = None
    silenced_until: datetime | None = None
    silence_reason: str | None = None
    acked_by: str | None = None
    acked_at: datetime | None = None
    ack_reason: str | None = None

    @property
    def nodes(self) -> list[str]:
        """The node at fault, or all the nodes involved if the alert blames none."""
        return [self.node] if self.node else self.evidence.get("nodes", [])


class DeadLetter(msgspec.Struct, kw_only=True, frozen=True):
    """A message from the samples topic that could not be decoded."""

    reason: str
    stream: str
    partition: int
    offset: int
    size_bytes: int
    payload: bytes
    """The message, cut at the size limit."""


class _Versioned(msgspec.Struct, array_like=True):
    version: int


_DEVICE_KEYS = {family: attrgetter(*family.device_keys) for family in FAMILIES if family.device_keys}
_readings_of_devices = attrgetter(*(family.name for family in _DEVICE_KEYS))
_SAMPLES = msgspec.msgpack.Decoder(Sample)
_VERSIONS = msgspec.msgpack.Decoder(_Versioned)
_ALERTS = msgspec.json.Decoder(Alert)
_DEAD_LETTERS = msgspec.json.Decoder(DeadLetter)


def encode(message: msgspec.Struct) -> bytes:
    """Encode a message for its topic: MessagePack for samples, JSON for the rest."""
    is_json = isinstance(message, Alert | DeadLetter)
    return msgspec.json.encode(message) if is_json else msgspec.msgpack.encode(message)


def check_messages(check: Check) -> Iterator[Sample]:
    position = 0
    for rows in in_batches(check.rows()):
        yield Sample(
            node=f"check:{check.id}",
            ts_us=check.outline.ts_us,
            tick_ms=1000,
            boot_id="",
            origin=check.origin,
            check=CheckPart(check.id, check.source, position, rows),
        )
        position += len(rows)


def in_batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Split the items so that each batch takes at most half of a message."""
    batch: list[T] = []
    batch_bytes = 0
    for item in items:
        item_bytes = len(msgspec.msgpack.encode(item))
        if batch and batch_bytes + item_bytes > MAX_MESSAGE_BYTES // 2:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(item)
        batch_bytes += item_bytes
    if batch:
        yield batch


def version_of(payload: bytes | None) -> int:
    """Return the wire version of a message of samples. Refuse a message that is too long or too new."""
    if payload and len(payload) > MAX_MESSAGE_BYTES:
        raise BadMessageError(f"the message has {len(payload)} bytes; the limit is {MAX_MESSAGE_BYTES}")
    version = decode_with(_VERSIONS, payload).version
    if version not in (SAMPLE_VERSION, WIRE_VERSION):
        raise BadMessageError(f"the message has wire version {version}; this release reads {WIRE_VERSION}")
    return version


def decode_single_sample(payload: bytes | None) -> Sample:
    """Decode a message whose `version_of` is `SAMPLE_VERSION`."""
    sample = decode_with(_SAMPLES, payload)
    for family, key_of in zip(_readings_of_devices(sample), _DEVICE_KEYS.values(), strict=True):
        if len(family) > 1 and len(set(map(key_of, family))) < len(family):
            raise BadMessageError("the message has two readings of one device")
    return sample


def decode_alert(payload: bytes | None) -> Alert:
    return decode_with(_ALERTS, payload)


def decode_dead_letter(payload: bytes | None) -> DeadLetter:
    return decode_with(_DEAD_LETTERS, payload)


def decode_with(decoder: msgspec.msgpack.Decoder[T] | msgspec.json.Decoder[T], payload: bytes | None) -> T:
    if not payload:
        raise BadMessageError("the message is empty")
    try:
        return decoder.decode(payload)
    except RecursionError:
        raise BadMessageError("the message is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadMessageError(f"the message is malformed: {str(error)[:300]}") from error
