"""What is read from each card on every tick."""

from collections.abc import Hashable, Iterator
from typing import Any

import pynvml

from rackpulse.model import GpuReading
from rackpulse.producers.gpu.nvidia.calls import Asker, Field, newest
from rackpulse.producers.gpu.nvidia.cards import Card, Cards
from rackpulse.producers.runtime.guard import Guard, monotonic_us

_ALL_LINKS = 0xFFFFFFFF  # Without it, a field is link 0's alone.
# Ids above 250 move between releases of the driver, so none is used.
_FIELDS: dict[str, tuple[Field, int]] = {
    "mem_temp_c": (pynvml.NVML_FI_DEV_MEMORY_TEMP, 1),
    "power_instant_mw": (pynvml.NVML_FI_DEV_POWER_INSTANT, 1),
    "power_capped_ns": (pynvml.NVML_FI_DEV_PERF_POLICY_POWER, 1),
    "heat_capped_ns": (pynvml.NVML_FI_DEV_PERF_POLICY_THERMAL, 1),
    "nvlink_tx_bytes": ((pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS), 1024),
    "nvlink_rx_bytes": ((pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, _ALL_LINKS), 1024),
}


class ReadingSource:
    def __init__(self, cards: Cards) -> None:
        self._cards = cards

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, GpuReading]]:
        for card, ask in self._cards.visit(guard):
            reading = _read_card(ask, card)
            has_values = any(
                value is not None for value in (reading.temp_c, reading.power_mw, reading.sm_clock_mhz)
            )
            if pynvml.NVML_ERROR_RESET_REQUIRED in ask.errors:
                reading.state = "reset required"
            elif pynvml.NVML_ERROR_UNKNOWN in ask.errors and not has_values:
                ask.errors.add(pynvml.NVML_ERROR_GPU_IS_LOST)  # "Unknown" is the usual word for it.
            if pynvml.NVML_ERROR_GPU_IS_LOST in ask.errors:
                reading = GpuReading(reading.monotonic_us, reading.uuid, reading.device, state="lost")
            yield reading.uuid, reading


def _read_card(ask: Asker, card: Card) -> GpuReading:
    handle = card.handle
    reading = GpuReading(monotonic_us(), card.facts.uuid, card.facts.device, state="ok")
    # Counters come first, so that the time above is theirs.
    reading.energy_mj = ask("energy", pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
    values = ask.fields("field values", handle, [field for field, _ in _FIELDS.values()])
    for (name, (_, factor)), value in zip(_FIELDS.items(), values, strict=True):
        setattr(reading, name, None if value is None else min(value * factor, 2**64 - 1))
    if utilisation := ask("busy", pynvml.nvmlDeviceGetUtilizationRates, handle):
        reading.util_pct, reading.mem_util_pct = utilisation.gpu, utilisation.memory
    if memory := ask("memory", read_memory, handle):
        reading.mem_used_bytes, reading.mem_total_bytes = memory.used, memory.total
        reading.mem_reserved_bytes = getattr(memory, "reserved", None)
    reading.temp_c = ask("temperature", _temperature, handle)
    if card.facts.slowdown_temp_c is None:
        reading.temp_margin_c = ask("temperature margin", pynvml.nvmlDeviceGetMarginTemperature, handle)
    elif reading.temp_c is not None:
        reading.temp_margin_c = card.facts.slowdown_temp_c - reading.temp_c
    reading.power_mw = ask("power", pynvml.nvmlDeviceGetPowerUsage, handle)
    reading.power_limit_mw = ask("power limit", pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    reading.sm_clock_mhz = ask("SM clock", pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM)
    reading.mem_clock_mhz = ask("memory clock", pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM)
    reading.held_back_bits = ask("hold-backs", _clock_reasons, handle)
    reading.ecc_uncorrected = ask(
        "ECC errors",
        pynvml.nvmlDeviceGetTotalEccErrors,
        handle,
        pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
        pynvml.NVML_VOLATILE_ECC,
    )
    reading.pcie_replays = ask("PCIe replays", pynvml.nvmlDeviceGetPcieReplayCounter, handle)
    reading.pcie_gen = ask("PCIe generation", pynvml.nvmlDeviceGetCurrPcieLinkGeneration, handle)
    reading.pcie_width = ask("PCIe width", pynvml.nvmlDeviceGetCurrPcieLinkWidth, handle)
    for name, other in (
        (ask("SM and tensor activity", card.activity.read, handle) or {}) | card.slow_values
    ).items():
        setattr(reading, name, other)
    return reading


def read_memory(handle: object) -> Any:
    # The older call counts the driver's reserve as used, as nvidia-smi did in its day.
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
