"""Keeps a node that shares its name, or invents devices, from spoiling figures and memory."""

import msgspec

from rackpulse.model import Event, Sample
from rackpulse.model.catalogue import GPU, NIC, Family
from rackpulse.model.events import NAME_CLASH, NAMESAKE_MARK, TOO_MANY_DEVICES
from rackpulse.model.messages import DEVICE_KEYS, readings_of_devices
from rackpulse.model.readings import MICRO
from rackpulse.processors.ingest.increases import FORGET_AFTER_MESSAGES

_SPOOLS_KEPT = 16
_VACANT_AFTER_US = 60 * MICRO
MOST_DEVICES = dict.fromkeys(DEVICE_KEYS, 16_384) | {GPU: 256, NIC: 4096}
"""Of one node at once."""
_KeyPart = str | int | None


class _Tenure(msgspec.Struct, array_like=True):
    """The ticks that one spool has stored under the name."""

    first_ts_us: int
    last_ts_us: int


class Admission(msgspec.Struct):
    """What has been let in under one node name."""

    tenures: dict[str, _Tenure] = {}
    namesakes: list[str] = []
    """Spools that came second with a tick."""
    samples: int = 0
    devices: dict[str, set[_KeyPart | tuple[_KeyPart, ...]]] = {}
    """By family, those that it had when it last gained one."""
    overflowed: list[str] = []

    def rename_if_namesake(self, sample: Sample) -> None:
        """Figures of two machines under one name would be true of neither."""
        spool, ts_us = sample.spool_id, sample.ts_us
        others = [tenure for owner, tenure in self.tenures.items() if owner != spool]
        if spool in self.namesakes:
            if all(ts_us > other.last_ts_us + _VACANT_AFTER_US for other in others):
                self.namesakes.remove(spool)
        elif any(other.first_ts_us <= ts_us <= other.last_ts_us for other in others):
            self.namesakes = [*self.namesakes[-_SPOOLS_KEPT:], spool]
            told = f"Two agents send as this node. One's samples are stored as {_alias(sample)}: rename it."
            sample.events.append(Event(ts_us, NAME_CLASH, told))
        if spool in self.namesakes:
            sample.node = _alias(sample)
            return
        own = self.tenures.pop(spool, None)
        self.tenures[spool] = _Tenure(min(own.first_ts_us, ts_us) if own else ts_us, ts_us)
        if len(self.tenures) > _SPOOLS_KEPT:
            del self.tenures[next(iter(self.tenures))]

    def drop_excess_devices(self, sample: Sample) -> None:
        """Devices that are known go on being stored."""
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
        room = MOST_DEVICES[family] - len(known)
        known.update(new[:room])
        if not new[room:]:
            return
        setattr(sample, family.name, [one for one in readings if key_of(one) in known])
        if family.name not in self.overflowed:
            self.overflowed.append(family.name)
            told = (
                f"Over {MOST_DEVICES[family]:,} devices in {family.name} at once, so new ones are not "
                "stored. See exclude_devices and exclude_sources."
            )
            sample.events.append(Event(sample.ts_us, TOO_MANY_DEVICES, told))


def _alias(sample: Sample) -> str:
    return f"{sample.node}{NAMESAKE_MARK}{sample.spool_id[:6]}"
