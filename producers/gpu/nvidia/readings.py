"""The values that are read from each GPU on every tick."""

from typing import Any

import pynvml

from rackpulse.model import GpuReading
from rackpulse.producers.gpu.nvidia.client import Field, NvmlClient, newest
from rackpulse.producers.gpu.nvidia.devices import NvmlDevice, NvmlDevices
from rackpulse.producers.host.sysfs import UINT64_MAX
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.timer import monotonic_us

_ALL_LINKS = 0xFFFFFFFF  # Without this scope, NVML gives a field for link 0 alone.
# Each field and the factor to its unit. Ids above 250 change between drivers, so none is used.
_FIELDS: dict[str, tuple[Field, int]] = {
    "mem_temp_c": (pynvml.NVML_FI_DEV_MEMORY_TEMP, 1),
    "power_instant_mw": (pynvml.NVML_FI_DEV_POWER_INSTANT, 1),
    "power_capped_ns": (pynvml.NVML_FI_DEV_PERF_POLICY_POWER, 1),
    "heat_capped_ns": (pynvml.NVML_FI_DEV_PERF_POLICY_THERMAL, 1),
    "nvlink_tx_bytes": ((pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS), 1024),
    "nvlink_rx_bytes": ((pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, _ALL_LINKS), 1024),
}


def read_gpus(gpus: NvmlDevices, guard: Guard) -> Readings[GpuReading]:
    for gpu, nvml in gpus.visit(guard):
        reading = _read_gpu(nvml, gpu)
        has_values = {reading.temp_c, reading.power_mw, reading.sm_clock_mhz} != {None}
        if pynvml.NVML_ERROR_RESET_REQUIRED in nvml.error_codes:
            reading.state = "reset required"
        elif pynvml.NVML_ERROR_UNKNOWN in nvml.error_codes and not has_values:
            nvml.error_codes.add(pynvml.NVML_ERROR_GPU_IS_LOST)  # A lost GPU usually answers "unknown".
        if pynvml.NVML_ERROR_GPU_IS_LOST in nvml.error_codes:
            reading = GpuReading(reading.monotonic_us, reading.uuid, reading.device, state="lost")
        yield reading.uuid, reading


def _read_gpu(nvml: NvmlClient, gpu: NvmlDevice) -> GpuReading:
    handle = gpu.handle
    reading = GpuReading(monotonic_us(), gpu.facts.uuid, gpu.facts.device, state="ok")
    # Counters are read first, so that the reading's time is as close to them as it can be.
    reading.energy_mj = nvml.call("energy", pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
    values = nvml.fields("field values", handle, [field for field, _ in _FIELDS.values()])
    for (name, (_, factor)), value in zip(_FIELDS.items(), values, strict=True):
        setattr(reading, name, None if value is None else min(value * factor, UINT64_MAX))
    if utilisation := nvml.call("busy", pynvml.nvmlDeviceGetUtilizationRates, handle):
        reading.util_pct, reading.mem_util_pct = utilisation.gpu, utilisation.memory
    if memory := nvml.call("memory", read_memory, handle):
        reading.mem_used_bytes, reading.mem_total_bytes = memory.used, memory.total
        reading.mem_reserved_bytes = getattr(memory, "reserved", None)
    reading.temp_c = nvml.call("temperature", _temperature, handle)
    if gpu.facts.slowdown_temp_c is None:
        reading.temp_margin_c = nvml.call("temperature margin", pynvml.nvmlDeviceGetMarginTemperature, handle)
    elif reading.temp_c is not None:
        reading.temp_margin_c = gpu.facts.slowdown_temp_c - reading.temp_c
    for name, (what, function, *arguments) in _CALLS.items():
        setattr(reading, name, nvml.call(what, function, handle, *arguments))
    activity = nvml.call("SM and tensor activity", gpu.activity.read, handle) or {}
    for name, other in (activity | gpu.slow_values).items():
        setattr(reading, name, other)
    return reading


def read_memory(handle: object) -> Any:
    # The older call counts the driver's reserve as used, as the nvidia-smi of those drivers does.
    return newest(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )


def _temperature(handle: object) -> Any:
    return newest(
        lambda: pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU),
        lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
    )


def _clock_reasons(handle: object) -> Any:
    return newest(
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )


_UNCORRECTED_SINCE_LOAD = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
# The fields that are one call each: its name for users, its function, and its arguments after the handle.
_CALLS: dict[str, tuple[Any, ...]] = {
    "power_mw": ("power", pynvml.nvmlDeviceGetPowerUsage),
    "power_limit_mw": ("power limit", pynvml.nvmlDeviceGetEnforcedPowerLimit),
    "sm_clock_mhz": ("SM clock", pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
    "mem_clock_mhz": ("memory clock", pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
    "held_back_bits": ("throttle reasons", _clock_reasons),
    "ecc_uncorrected": ("ECC errors", pynvml.nvmlDeviceGetTotalEccErrors, *_UNCORRECTED_SINCE_LOAD),
    "pcie_replays": ("PCIe replays", pynvml.nvmlDeviceGetPcieReplayCounter),
    "pcie_gen": ("PCIe generation", pynvml.nvmlDeviceGetCurrPcieLinkGeneration),
    "pcie_width": ("PCIe width", pynvml.nvmlDeviceGetCurrPcieLinkWidth),
}
