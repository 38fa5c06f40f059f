"""What neither dcgm-exporter nor node_exporter tells, under the prefix `rackpulse_`.

These series carry no job, so they last as long as their device.
"""

from collections.abc import Iterator
from typing import get_args

from rackpulse.model import GpuReading
from rackpulse.model.catalogue import GPU
from rackpulse.model.units import MICRO
from rackpulse.producers.metrics.dcgm import gpu_labels
from rackpulse.producers.metrics.exposition import Field, Labels, MetricFamily, Series, field_series
from rackpulse.producers.metrics.infiniband import port_labels
from rackpulse.producers.metrics.snapshot import Snapshot
from rackpulse.producers.runtime.health import State

_GPU_STATES = ("ok", "reset required", "lost")
_CANNOT_COUNT = ("off", "paused", "denied", "stalled")
SAMPLE_AGE = MetricFamily("rackpulse_sample_age_seconds", "Time since the agent last read the node.")
_SOURCE_STATE = MetricFamily("rackpulse_source_state", "1 for the state that each source is in.")
_GPUS = MetricFamily("rackpulse_gpus", "GPUs that answer.")
_EXPECTED_GPUS = MetricFamily("rackpulse_gpus_expected", "The most GPUs that the node has lately had.")
_GPU_STATE = MetricFamily("rackpulse_gpu_state", "1 for the state that each GPU is in.")
_RECOVERY = MetricFamily("rackpulse_gpu_recovery_action", "1, with what the driver asks for.")
_FABRIC = MetricFamily("rackpulse_gpu_nvlink_fabric_state", "1, with the state of the NVLink fabric.")
_XIDS = MetricFamily("rackpulse_gpu_xids_total", "Xids since the agent started, by code.", "counter")
_LAST_XID = MetricFamily("rackpulse_gpu_last_xid_timestamp_seconds", "When each code was last reported.")
_LAST_FAULT = MetricFamily(
    "rackpulse_gpu_last_fault_timestamp_seconds", "When amdgpu last logged each fault."
)
_SATURATED = MetricFamily("rackpulse_rdma_counter_saturated", "1 for a counter that is stuck at its limit.")
_GPU_FIELDS = {
    MetricFamily(f"rackpulse_gpu_{name}", meaning): Field(field)
    for name, field, meaning in [
        ("reserved", "reserved", "1 if a job has the GPU; with MIG, the instances that jobs have."),
        ("temperature_margin_celsius", "temp_margin_c", "Degrees below the GPU's limit."),
        ("nvlinks_up", "nvlinks_up", "Links to other GPUs that are active."),
        ("pcie_width_top", "pcie_width_top", "Most PCIe lanes of GPU and slot."),
    ]
}


def own_series(snapshot: Snapshot) -> Iterator[Series]:
    for source, health in snapshot.health.items():
        for state in get_args(State):
            yield Series(_SOURCE_STATE, {"source": source, "state": state}, state == health.state)
    if (gpus := snapshot.health.get("gpu")) and gpus.state not in _CANNOT_COUNT:
        yield Series(_GPUS, {}, sum(gpu.state != "lost" for gpu in snapshot.gpus))
    yield Series(_EXPECTED_GPUS, {}, snapshot.expected_gpus)
    for gpu in snapshot.gpus:
        yield from _gpu_series(gpu, gpu_labels(snapshot, gpu.uuid, gpu.device))
    indexes = {gpu.uuid: gpu.device for gpu in snapshot.gpus}
    for index in snapshot.lost_devices:
        if index not in indexes.values():  # It was lost before the agent started, so its UUID is unknown.
            yield from _states("lost", gpu_labels(snapshot, "", index))
    for uuid, tallies in snapshot.xids.items():
        for code, tally in tallies.items():
            labels = {**gpu_labels(snapshot, uuid, indexes.get(uuid)), "code": str(code)}
            yield Series(_XIDS, labels, tally.times)
            yield Series(_LAST_XID, labels, tally.last_at_us / MICRO)
    for (uuid, kind), at_us in snapshot.amd_faults_us.items():
        labels = {**gpu_labels(snapshot, uuid, indexes.get(uuid)), "kind": kind}
        yield Series(_LAST_FAULT, labels, at_us / MICRO)
    for port in snapshot.ports:
        for counter in filter(None, port.saturated.split(",")):
            yield Series(_SATURATED, {**port_labels(port), "counter": counter}, 1)


def _gpu_series(gpu: GpuReading, labels: Labels) -> Iterator[Series]:
    yield from field_series(GPU, gpu, _GPU_FIELDS, labels)
    if gpu.state:
        yield from _states(gpu.state, labels)
    if gpu.recovery_action:
        yield Series(_RECOVERY, {**labels, "action": gpu.recovery_action}, 1)
    if gpu.nvlink_fabric:
        yield Series(_FABRIC, {**labels, "state": gpu.nvlink_fabric}, 1)


def _states(current: str, labels: Labels) -> Iterator[Series]:
    for state in dict.fromkeys([*_GPU_STATES, current]):
        yield Series(_GPU_STATE, {**labels, "state": state}, state == current)
