"""The state, speed and error counts of one GPU's NVLinks."""

from contextlib import suppress

import pynvml

from rackpulse.producers.gpu.nvidia.client import Field, NvmlClient
from rackpulse.producers.gpu.nvidia.devices import NvmlDevice
from rackpulse.producers.host.sysfs import UINT64_MAX

_MAX_LINKS = 64
_ERRORS_BEFORE_BLACKWELL = {
    "nvlink_replays": pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    "nvlink_recoveries": pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    "nvlink_crc_errors": pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
}
_ERRORS_SINCE_BLACKWELL = {
    "nvlink_recoveries": pynvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
    "nvlink_failed_recoveries": pynvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS,
    "nvlink_malformed_packets": pynvml.NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,
    "nvlink_buffer_overruns": pynvml.NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,
    "nvlink_rcv_errors": pynvml.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    "nvlink_integrity_errors": pynvml.NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
    "nvlink_xmit_discards": pynvml.NVML_FI_DEV_NVLINK_COUNT_XMIT_DISCARDS,
    "nvlink_effective_errors": pynvml.NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
    "nvlink_symbol_errors": pynvml.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
}


class NvLinks:
    def __init__(self) -> None:
        self.active: list[int] | None = None  # The numbers of the links that were up at the last read.
        self._error_counts: dict[str, dict[int, int]] = {}  # By field and link.

    def read(self, nvml: NvmlClient, gpu: NvmlDevice) -> dict[str, int | None]:
        """Return the reading's fields, and fill in the number and speed of links in the GPU's inventory."""
        [count] = nvml.fields("NVLinks", gpu.handle, [pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT])
        if count is not None and 0 <= count <= _MAX_LINKS:
            gpu.facts.nvlinks = count
        if not (count := gpu.facts.nvlinks):
            return {}
        active = self.active = nvml.call("NVLinks", _active_links, gpu.handle, count)
        if active and gpu.facts.nvlink_mbps is None:
            fields: list[Field] = [
                (pynvml.NVML_FI_DEV_NVLINK_GET_SPEED, active[0]),
                pynvml.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON,
            ]
            speeds_mb_per_s = nvml.fields("NVLink speed", gpu.handle, fields)
            speeds_mbps = (8 * speed for speed in speeds_mb_per_s if speed and 0 < speed < 2**32)
            gpu.facts.nvlink_mbps = next(speeds_mbps, None)
        errors = self._sum_errors(nvml, gpu.handle, count)
        return {"nvlinks_up": None if active is None else len(active), **errors}

    def _sum_errors(self, nvml: NvmlClient, handle: object, link_count: int) -> dict[str, int]:
        """A link that stops answering keeps its last count, or the sum would fall and later jump."""
        for fields in (_ERRORS_BEFORE_BLACKWELL, _ERRORS_SINCE_BLACKWELL):
            wanted = [(name, link) for name in fields for link in range(link_count)]
            counts = nvml.fields("NVLink errors", handle, [(fields[name], link) for name, link in wanted])
            answered = {key: count for key, count in zip(wanted, counts, strict=True) if count is not None}
            for (name, link), count in answered.items():
                self._error_counts.setdefault(name, {})[link] = count
            if answered:
                return {name: min(sum(self._error_counts[name].values()), UINT64_MAX) for name, _ in answered}
        return {}


def link_states(handle: object, link_count: int) -> dict[int, int]:
    """Return whether each link is active, by its number. Links that give no state are left out."""
    states = {}
    for link in range(link_count):
        with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_InvalidArgument):
            states[link] = pynvml.nvmlDeviceGetNvLinkState(handle, link)
    return states


def _active_links(handle: object, link_count: int) -> list[int]:
    if not (states := link_states(handle, link_count)):  # The GPU reports on no link, as under MIG.
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return [link for link, is_active in states.items() if is_active]
