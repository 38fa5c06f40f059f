"""Identifies the devices in a message's blocks. The result is reused until a node's labels change."""

import hashlib
import sys
from collections.abc import Iterable
from typing import NamedTuple

from rackpulse.model.catalogue import FAMILY_NAMED, Family
from rackpulse.model.metrics import Epoch
from rackpulse.model.packed import Block, Labels, PackedSamples, decode_labels

Key = str | int | None | tuple[str | int | None, ...]
"""A device's value of `Family.device_keys`, as a tuple unless the family has only one."""


class Devices(NamedTuple):
    """The devices of one block, in its order."""

    source: tuple[str, bytes]
    """The boot id and the encoded labels that the rest was derived from."""
    labels: list[Labels]
    keys: frozenset[Key]
    ids: bytes
    """For each device, two int64: the ids of its series and of its counters' epoch."""


def identify(message: PackedSamples, block: Block, last: Devices | None) -> Devices:
    """Return `last` if it still describes the block. Raise `BadMessageError` for bad labels."""
    source = message.boot_id, block.labels
    if last and last.source == source and len(last.labels) * block.ticks == block.rows:
        return last
    family = FAMILY_NAMED[block.family]
    # Most texts are the same on every node, so share them.
    labels = [
        tuple(sys.intern(value) if isinstance(value, str) else value for value in device)
        for device in decode_labels(block)
    ]
    keys, epochs = _select(labels, family, family.device_keys), _select(labels, family, family.of_kind(Epoch))
    ids = b"".join(
        _digest(message.node, *key) + _digest(message.boot_id, *epoch)
        for key, epoch in zip(keys, epochs, strict=True)
    )
    return Devices(source, labels, frozenset(map(_unwrapped, keys)), ids)


def keys_in_order(block: Block, devices: Devices) -> list[Key]:
    family = FAMILY_NAMED[block.family]
    return list(map(_unwrapped, _select(devices.labels, family, family.device_keys)))


def id_of(text: str) -> int:
    """Return a 64-bit hash that is the same in every process and release."""
    return int.from_bytes(_digest(text), "little", signed=True)


def _digest(*values: str | int | None) -> bytes:
    # No node's name holds this separator, so one node cannot pose as a device of another.
    text = "\x1f".join("" if value is None else str(value) for value in values)
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def _select(labels: list[Labels], family: Family, names: Iterable[str]) -> list[Labels]:
    positions = [family.labels.index(name) for name in names]
    return [tuple(device[position] for position in positions) for device in labels]


def _unwrapped(key: Labels) -> Key:
    return key[0] if len(key) == 1 else key
