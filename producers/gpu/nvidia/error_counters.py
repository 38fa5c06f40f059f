"""A card's slow counters: memory errors, remapped rows and NVLink errors."""

import pynvml

from rackpulse.model.remedies import RECOVERY_ACTIONS
from rackpulse.producers.gpu.nvidia.client import NvmlClient

_RECOVERY_ACTIONS = dict(enumerate(RECOVERY_ACTIONS))
_ECC_COUNTS = {
    "ecc_corrected": (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_VOLATILE_ECC),
    "ecc_corrected_lifetime": (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_AGGREGATE_ECC),
    "ecc_uncorrected_lifetime": (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_AGGREGATE_ECC),
}
_REMAP_FIELDS = ("rows_remapped_corrected", "rows_remapped_uncorrected", "remap_pending", "remap_failed")
_LINK_ERRORS_BEFORE_BLACKWELL = {
    "nvlink_replays": pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    "nvlink_recoveries": pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    "nvlink_crc_errors": pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
}
_LINK_ERRORS_SINCE_BLACKWELL = {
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


def read_memory_errors(nvml: NvmlClient, handle: object) -> dict[str, int | str | None]:
    values = {
        name: nvml.call("ECC errors", pynvml.nvmlDeviceGetTotalEccErrors, handle, *kind)
        for name, kind in _ECC_COUNTS.items()
    }
    if remapped := nvml.call("remapped rows", pynvml.nvmlDeviceGetRemappedRows, handle):
        values |= zip(_REMAP_FIELDS, remapped, strict=True)
    fields = [
        pynvml.NVML_FI_DEV_RETIRED_SBE,
        pynvml.NVML_FI_DEV_RETIRED_DBE,
        pynvml.NVML_FI_DEV_RETIRED_PENDING,
        pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    ]
    single, double, values["retirement_pending"], action = nvml.fields("retired pages", handle, fields)
    if single is not None and double is not None:
        values["pages_retired"] = single + double
    if action is not None:
        values["recovery_action"] = _RECOVERY_ACTIONS.get(action, f"action {action}")
    return values


class LinkErrors:
    """Sums each error counter over a card's NVLinks.

    A link that stops answering keeps its last count. Otherwise the sum would fall, and would then seem to
    grow by that link's whole count when it answers again.
    """

    def __init__(self) -> None:
        self._counts: dict[str, dict[int, int]] = {}

    def read(self, nvml: NvmlClient, handle: object, link_count: int) -> dict[str, int]:
        for fields in (_LINK_ERRORS_BEFORE_BLACKWELL, _LINK_ERRORS_SINCE_BLACKWELL):
            wanted = [(name, link) for name in fields for link in range(link_count)]
            counts = nvml.fields("NVLink errors", handle, [(fields[name], link) for name, link in wanted])
            answered = {key: count for key, count in zip(wanted, counts, strict=True) if count is not None}
            for (name, link), count in answered.items():
                self._counts.setdefault(name, {})[link] = count
            if answered:
                return {name: min(sum(self._counts[name].values()), 2**64 - 1) for name, _ in answered}
        return {}
