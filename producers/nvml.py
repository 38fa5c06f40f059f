"""NVIDIA GPUs, through NVML. This runs in the child process that `gpu` starts."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any

import pynvml

from rackpulse.model import GpuReading
from rackpulse.producers.guard import Guard, monotonic_us
from rackpulse.system.logs import Warnings

_DRIVER_TOO_OLD = (pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_ArgumentVersionMismatch)
# These say what a card, its mode or its driver lacks, which is normal.
_NOT_OFFERED = (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission, *_DRIVER_TOO_OLD)
# The member of a field's union, by its valueType.
_UNION_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


class NvmlSource:
    """NVML must have been initialised."""

    def __init__(self) -> None:
        self._warnings = Warnings()
        self._card_count = pynvml.nvmlDeviceGetCount()

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, GpuReading]]:
        for index in range(self._card_count):
            if reading := self._read_card(guard, index):
                yield reading.uuid, reading

    def _read_card(self, guard: Guard, index: int) -> GpuReading | None:
        def ask(function: Callable[..., Any], *arguments: object) -> Any:
            try:
                return guard.call(f"GPU {index}", function.__name__, function, *arguments)
            except pynvml.NVMLError as error:
                if not isinstance(error, _NOT_OFFERED):
                    self._warnings.warn(index, f"GPU {index} failed {function.__name__.lstrip('_')}: {error}")
                return None

        # A lost card has no handle, and a null one would crash the library.
        card = ask(pynvml.nvmlDeviceGetHandleByIndex, index)
        uuid = card and ask(pynvml.nvmlDeviceGetUUID, card)
        if not uuid:
            return None
        reading = GpuReading(monotonic_us(), uuid, str(index))
        if utilisation := ask(pynvml.nvmlDeviceGetUtilizationRates, card):
            reading.util_pct = utilisation.gpu
        if memory := ask(_memory, card):
            reading.mem_used_bytes, reading.mem_total_bytes = memory.used, memory.total
        reading.temp_c = ask(_temperature, card)
        reading.mem_temp_c = ask(_memory_temperature, card)
        reading.power_mw = ask(pynvml.nvmlDeviceGetPowerUsage, card)
        reading.power_limit_mw = ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, card)
        reading.sm_clock_mhz = ask(pynvml.nvmlDeviceGetClockInfo, card, pynvml.NVML_CLOCK_SM)
        reading.held_back_bits = ask(_clock_reasons, card)
        reading.ecc_uncorrected = ask(
            pynvml.nvmlDeviceGetTotalEccErrors,
            card,
            pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            pynvml.NVML_VOLATILE_ECC,
        )
        reading.pcie_replays = ask(pynvml.nvmlDeviceGetPcieReplayCounter, card)
        return reading


def _memory(card: object) -> Any:
    # The older call counts the driver's reserve as used, as nvidia-smi did in its day.
    with suppress(*_DRIVER_TOO_OLD):
        return pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2)
    return pynvml.nvmlDeviceGetMemoryInfo(card)


def _temperature(card: object) -> Any:
    with suppress(*_DRIVER_TOO_OLD):
        return pynvml.nvmlDeviceGetTemperatureV(card, pynvml.NVML_TEMPERATURE_GPU)
    return pynvml.nvmlDeviceGetTemperature(card, pynvml.NVML_TEMPERATURE_GPU)


def _clock_reasons(card: object) -> Any:
    with suppress(*_DRIVER_TOO_OLD):
        return pynvml.nvmlDeviceGetCurrentClocksEventReasons(card)
    return pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card)


def _memory_temperature(card: object) -> Any:
    [field] = pynvml.nvmlDeviceGetFieldValues(card, [pynvml.NVML_FI_DEV_MEMORY_TEMP])
    if field.nvmlReturn != pynvml.NVML_SUCCESS:  # The call succeeds all the same, and the field reads 0.
        raise pynvml.NVMLError(field.nvmlReturn)
    return round(getattr(field.value, _UNION_MEMBERS[field.valueType]))
