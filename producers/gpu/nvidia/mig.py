"""Reads a GPU's MIG instances. Their handles go stale when MIG is changed, so each read finds them anew."""

import re
from typing import Any

import pynvml

from rackpulse.model import MigReading
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.producers.gpu.nvidia.activity import ActivityMeter
from rackpulse.producers.gpu.nvidia.client import NvmlClient
from rackpulse.producers.gpu.nvidia.devices import NvmlDevice
from rackpulse.producers.gpu.nvidia.readings import read_memory
from rackpulse.producers.runtime.timer import monotonic_us

_PROFILE = re.compile(r"\d+g\.\d+gb\S*")  # This drops the compute instance's part of a name like 1c.3g.71gb.


class MigInstances:
    def __init__(self) -> None:
        self._activities: dict[tuple[int, str | None], ActivityMeter] = {}

    def read(self, nvml: NvmlClient, gpu: NvmlDevice) -> list[MigReading] | None:
        """Return None unless MIG is on and its instances can be listed."""
        mode = nvml.call("MIG", pynvml.nvmlDeviceGetMigMode, gpu.handle)
        is_on = mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE
        readings = nvml.call("MIG instances", _walk, gpu) if is_on else None
        current = {(reading.gpu_instance, reading.mig_uuids): reading for reading in readings or ()}
        for key in self._activities.keys() - current.keys():
            nvml.call("MIG activity", self._activities.pop(key).free)
        for key, reading in current.items():
            activity = self._activities.setdefault(key, ActivityMeter(reading.gpu_instance))
            for name, value in (nvml.call("MIG activity", activity.read, gpu.handle) or {}).items():
                setattr(reading, name, value)
        return readings


def _walk(gpu: NvmlDevice) -> list[MigReading]:
    devices: dict[int, list[Any]] = {}
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu.handle)):
        try:
            device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu.handle, index)
        except pynvml.NVMLError_NotFound:
            continue
        devices.setdefault(pynvml.nvmlDeviceGetGpuInstanceId(device), []).append(device)
    return [_read_instance(gpu, instance, its_devices) for instance, its_devices in devices.items()]


def _read_instance(gpu: NvmlDevice, instance: int, devices: list[Any]) -> MigReading:
    memory = read_memory(devices[0])  # Each compute instance reports the whole GPU instance's memory.
    profile = _PROFILE.search(pynvml.nvmlDeviceGetName(devices[0]))
    return MigReading(
        monotonic_us(),
        gpu.facts.uuid,
        instance,
        gpu.facts.device,
        profile=profile[0] if profile else None,
        mig_uuids=wire_text(",".join(map(pynvml.nvmlDeviceGetUUID, devices)), LONG_TEXT_BYTES),
        sms=sum(pynvml.nvmlDeviceGetAttributes(device).multiprocessorCount for device in devices),
        mem_used_bytes=memory.used,
        mem_total_bytes=memory.total,
    )
