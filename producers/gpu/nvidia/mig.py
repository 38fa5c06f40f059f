"""A card's GPU instances. Handles go stale when MIG is reconfigured, so each read walks them anew."""

import re
from typing import Any

import pynvml

from rackpulse.model import MigReading
from rackpulse.model.readings.base import PROSE_BYTES, wire_text
from rackpulse.producers.gpu.nvidia.activity import Activity
from rackpulse.producers.gpu.nvidia.calls import Asker
from rackpulse.producers.gpu.nvidia.cards import Card
from rackpulse.producers.gpu.nvidia.readings import read_memory
from rackpulse.producers.runtime.guard import monotonic_us

_PROFILE = re.compile(r"\d+g\.\d+gb\S*")  # Without the compute instance's part, as in 1c.3g.71gb.


class MigInstances:
    def __init__(self) -> None:
        self._activities: dict[tuple[int, str | None], Activity] = {}

    def read(self, ask: Asker, card: Card) -> list[MigReading] | None:
        """None unless MIG is on and its instances can be listed."""
        mode = ask("MIG", pynvml.nvmlDeviceGetMigMode, card.handle)
        readings = (
            ask("MIG instances", _walk, card) if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE else None
        )
        current = {(reading.gpu_instance, reading.mig_uuids): reading for reading in readings or ()}
        for key in self._activities.keys() - current.keys():
            ask("MIG activity", self._activities.pop(key).free)
        for key, reading in current.items():
            activity = self._activities.setdefault(key, Activity(reading.gpu_instance))
            for name, value in (ask("MIG activity", activity.read, card.handle) or {}).items():
                setattr(reading, name, value)
        return readings


def _walk(card: Card) -> list[MigReading]:
    devices: dict[int, list[Any]] = {}
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card.handle)):
        try:
            device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card.handle, index)
        except pynvml.NVMLError_NotFound:
            continue
        devices.setdefault(pynvml.nvmlDeviceGetGpuInstanceId(device), []).append(device)
    return [_read_instance(card, instance, its_devices) for instance, its_devices in devices.items()]


def _read_instance(card: Card, instance: int, devices: list[Any]) -> MigReading:
    memory = read_memory(devices[0])  # Each of them reports the whole instance's.
    profile = _PROFILE.search(pynvml.nvmlDeviceGetName(devices[0]))
    return MigReading(
        monotonic_us(),
        card.facts.uuid,
        instance,
        card.facts.device,
        profile=profile[0] if profile else None,
        mig_uuids=wire_text(",".join(map(pynvml.nvmlDeviceGetUUID, devices)), PROSE_BYTES),
        sms=sum(pynvml.nvmlDeviceGetAttributes(device).multiprocessorCount for device in devices),
        mem_used_bytes=memory.used,
        mem_total_bytes=memory.total,
    )
