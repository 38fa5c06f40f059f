"""Guards against two agents with one host name, and against a node that reports ever more devices."""

import msgspec

from rackpulse.model import Event, Sample
from rackpulse.model.catalogue import GPU, NIC, Family
from rackpulse.model.events import DUPLICATE_NAME_SEPARATOR, NAME_CLASH, TOO_MANY_DEVICES
from rackpulse.model.messages import DEVICE_KEYS, readings_of_devices
from rackpulse.model.readings import MICRO
from rackpulse.processors.ingest.increases import FORGET_AFTER_MESSAGES

_SPOOLS_KEPT = 16
_NAME_FREE_AFTER_US = 60 * MICRO
MAX_DEVICES = dict.fromkeys(DEVICE_KEYS, 16_384) | {GPU: 256, NIC: 4096}
"""By family, how many devices one node may have at once."""
_KeyPart = str | int | None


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
    devices: dict[str, set[_KeyPart | tuple[_KeyPart, ...]]] = {}
    """By family, the devices that the node had when it last gained one."""
    overflowed: list[str] = []

    def rename_if_duplicate(self, sample: Sample) -> None:
        """Give the second agent's samples an alias, since the mixed figures of two machines are wrong."""
        spool, ts_us = sample.spool_id, sample.ts_us
        others = [use for owner, use in self.uses.items() if owner != spool]
        if spool in self.duplicates:
            if all(ts_us > other.last_ts_us + _NAME_FREE_AFTER_US for other in others):
                self.duplicates.remove(spool)
        elif any(other.first_ts_us <= ts_us <= other.last_ts_us for other in others):
            self.duplicates = [*self.duplicates[-_SPOOLS_KEPT:], spool]
            text = f"Two agents send as this node. One's samples are stored as {_alias(sample)}: rename it."
            sample.events.append(Event(ts_us, NAME_CLASH, text))
        if spool in self.duplicates:
            sample.node = _alias(sample)
            return
        own = self.uses.pop(spool, None)
        self.uses[spool] = _NameUse(min(own.first_ts_us, ts_us) if own else ts_us, ts_us)
        if len(self.uses) > _SPOOLS_KEPT:
            del self.uses[next(iter(self.uses))]

    def drop_excess_devices(self, sample: Sample) -> None:
        """Remove the readings of new devices that are over the limit. Known devices are still stored."""
        self.samples += 1
        if self.samples > FORGET_AFTER_MESSAGES:
            self.samples, self.overflowed = 1, []
        for (family, key_of), readings in zip(DEVICE_KEYS.items(), readings_of_devices(sample), strict=True):
            if readings:
                known = self.devices.setdefault(family.name, set())
                if not known.issuperset(map(key_of, readings)):
                    self._admit_new(sample, family)

    def _admit_new(self, sample: Sample, family: Family) -> None:
        readings, known, key_of = getattr(sample, family.name), self.devices[family.name], DEVICE_KEYS[family]
        known.intersection_update(map(key_of, readings))
        new = [key for key in map(key_of, readings) if key not in known]
        room = MAX_DEVICES[family] - len(known)
        known.update(new[:room])
        if not new[room:]:
            return
        setattr(sample, family.name, [one for one in readings if key_of(one) in known])
        if family.name not in self.overflowed:
            self.overflowed.append(family.name)
            text = (
                f"Over {MAX_DEVICES[family]:,} devices in {family.name} at once, so new ones are not "
                "stored. See exclude_devices and exclude_sources."
            )
            sample.events.append(Event(sample.ts_us, TOO_MANY_DEVICES, text))


def _alias(sample: Sample) -> str:
    return f"{sample.node}{DUPLICATE_NAME_SEPARATOR}{sample.spool_id[:6]}"
