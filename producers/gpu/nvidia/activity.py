"""SM, tensor core and memory activity, from the GPU performance monitoring (GPM) of Hopper and later."""

import math
import time
from typing import Any

import pynvml

_MBPS_PER_MIB_PER_S = 8 * 2**20 / 10**6
# Each field's metric, and the factor to its unit.
_INSTANCE_METRICS = {
    "sm_active_bp": (pynvml.NVML_GPM_METRIC_SM_UTIL, 100.0),
    "sm_occupancy_bp": (pynvml.NVML_GPM_METRIC_SM_OCCUPANCY, 100.0),
    "tensor_active_bp": (pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL, 100.0),
    "dram_active_bp": (pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL, 100.0),
}
_GPU_METRICS = _INSTANCE_METRICS | {
    "pcie_tx_mbps": (pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, _MBPS_PER_MIB_PER_S),
    "pcie_rx_mbps": (pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC, _MBPS_PER_MIB_PER_S),
}
_MIN_SPAN_S = 0.11


class ActivityMeter:
    """Each value is the mean between two GPM samples, so the first read returns none."""

    def __init__(self, gpu_instance: int | None = None) -> None:
        self._gpu_instance = gpu_instance
        self._metrics = _GPU_METRICS if gpu_instance is None else _INSTANCE_METRICS
        self._buffers: list[Any] = []
        self._sampled_at_s: float | None = None
        # The request is reused, because the binding's structures are slow to fill.
        self._request = request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(self._metrics)
        self._slots = request.metrics[: len(self._metrics)]
        for slot, (metric, _) in zip(self._slots, self._metrics.values(), strict=True):
            slot.metricId = metric

    def read(self, gpu: object) -> dict[str, int]:
        if not self._buffers:
            if not pynvml.nvmlGpmQueryDeviceSupport(gpu).isSupportedDevice:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            self._buffers = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        previous_s, now_s = self._sampled_at_s, time.monotonic()
        if previous_s is not None and now_s - previous_s < _MIN_SPAN_S:
            return {}
        self._sampled_at_s = None
        self._buffers.reverse()
        if self._gpu_instance is None:
            pynvml.nvmlGpmSampleGet(gpu, self._buffers[1])
        else:
            pynvml.nvmlGpmMigSampleGet(gpu, self._gpu_instance, self._buffers[1])
        self._sampled_at_s = time.monotonic()
        return {} if previous_s is None else self._between_samples()

    def free(self) -> None:
        while self._buffers:
            pynvml.nvmlGpmSampleFree(self._buffers.pop())

    def _between_samples(self) -> dict[str, int]:
        self._request.sample1, self._request.sample2 = self._buffers
        pynvml.nvmlGpmMetricsGet(self._request)
        return {
            name: round(min(max(value * factor, -(2**62)), 2**62))
            for (name, (_, factor)), slot in zip(self._metrics.items(), self._slots, strict=True)
            if slot.nvmlReturn == pynvml.NVML_SUCCESS and math.isfinite(value := slot.value)
        }
