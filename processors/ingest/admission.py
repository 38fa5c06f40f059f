"""Guards against two agents with one host name, and against a node that reports ever more devices."""

from collections.abc import Sequence

import msgspec

from rackpulse.model import Event
from rackpulse.model.catalogue import FAMILIES, FAMILY_NAMED, GPU, NIC, Family
from rackpulse.model.events import DUPLICATE_NAME_SEPARATOR, NAME_CLASH, TOO_MANY_DEVICES
from rackpulse.model.packed import Block, PackedSamples, with_only_devices
from rackpulse.model.units import MINUTE_US
from rackpulse.processors.ingest.baselines import FORGET_AFTER_SAMPLES
from rackpulse.processors.ingest.devices import Devices, Key, keys_in_order

_SPOOLS_KEPT = 16
_NAME_FREE_AFTER_US = MINUTE_US
MAX_DEVICES = dict.fromkeys(FAMILIES, 16_384) | {GPU: 256, NIC: 4096}
"""By family, how many devices one node may have at once."""


class _NameUse(msgspec.Struct, array_like=True):
    """The period in which one spool has sent under the node's name."""

    first_ts_us: int
    last_ts_us: int


class Admission(msgspec.Struct):
    """The spools and devices that have been accepted under one node name."""

    uses: dict[str, _NameUse] = msgspec.field(default_factory=dict, name="tenures")
    duplicates: list[str] = msgspec.field(default_factory=list, name="namesakes")
    """The spools that sent a sample for a time that another spool had already covered."""
    samples: int = 0
    """Counts samples, so that `overflowed` is emptied now and then and its events are raised again."""
    devices: dict[str, set[Key]] = {}
    """By family, the devices that the node had when it last gained one."""
    overflowed: list[str] = []
    """The families whose excess of devices has been reported."""

    def rename_if_duplicate(self, message: PackedSamples) -> None:
        """Store a second agent's samples under an alias, since mixing two machines gives wrong figures."""
        spool, ts_us, last_ts_us = message.spool_id, message.ts_us, message.last_ts_us
        others = [use for owner, use in self.uses.items() if owner != spool]
        if spool in self.duplicates:
            if all(ts_us > other.last_ts_us + _NAME_FREE_AFTER_US for other in others):
                self.duplicates.remove(spool)
        elif any(other.first_ts_us <= last_ts_us and ts_us <= other.last_ts_us for other in others):
            self.duplicates = [*self.duplicates[-_SPOOLS_KEPT:], spool]
            text = f"Two agents send as this node. One's samples are stored as {_alias(message)}: rename it."
            message.events.append(Event(ts_us, NAME_CLASH, text))
        if spool in self.duplicates:
            message.node = _alias(message)
            return
        own = self.uses.pop(spool, None)
        self.uses[spool] = _NameUse(min(own.first_ts_us, ts_us) if own else ts_us, last_ts_us)
        if len(self.uses) > _SPOOLS_KEPT:
            del self.uses[next(iter(self.uses))]

    def drop_excess_devices(self, message: PackedSamples, devices: Sequence[Devices]) -> bool:
        """Remove the readings of new devices that are over the limit, and say whether there were any."""
        self.samples += message.ticks
        if self.samples > FORGET_AFTER_SAMPLES:
            self.samples, self.overflowed = message.ticks, []
        blocks, has_excess = [], False
        for block, its in zip(message.blocks, devices, strict=True):
            known = self.devices.get(block.family)
            if (known and its.keys <= known) or len(kept := self._admit_new(block, its)) == len(its.labels):
                blocks.append(block)
            else:
                blocks.append(with_only_devices(block, kept))
                self._report_excess(message, FAMILY_NAMED[block.family])
                has_excess = True
        message.blocks = blocks
        return has_excess

    def _admit_new(self, block: Block, devices: Devices) -> list[int]:
        """Return the positions of the block's devices that are known or have room."""
        known, keys = self.devices.setdefault(block.family, set()), keys_in_order(block, devices)
        known &= devices.keys
        room = MAX_DEVICES[FAMILY_NAMED[block.family]] - len(known)
        known.update([key for key in keys if key not in known][:room])
        return [position for position, key in enumerate(keys) if key in known]

    def _report_excess(self, message: PackedSamples, family: Family) -> None:
        if family.name not in self.overflowed:
            self.overflowed.append(family.name)
            text = (
                f"Over {MAX_DEVICES[family]:,} devices in {family.name} at once, so new ones are not "
                "stored. See exclude_devices and exclude_sources."
            )
            message.events.append(Event(message.ts_us, TOO_MANY_DEVICES, text))


def _alias(message: PackedSamples) -> str:
    return f"{message.node}{DUPLICATE_NAME_SEPARATOR}{message.spool_id[:6]}"
