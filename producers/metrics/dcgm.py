"""The GPUs' readings, with dcgm-exporter's names, units and labels."""

from collections.abc import Iterator

from rackpulse.model import GpuInventory, GpuReading, MigReading
from rackpulse.model.catalogue import GPU, MIG, Family
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.model.gpus.xids import explain
from rackpulse.model.units import MILLI
from rackpulse.producers.host.pci import nvml_address
from rackpulse.producers.jobs.scheduler import mig_alias
from rackpulse.producers.metrics.exposition import Field, Labels, MetricFamily, Series, field_series
from rackpulse.producers.metrics.snapshot import Snapshot

_MIB = 2**20
_BASIS_POINTS = 10_000
_BYTES_PER_MEGABIT = 125_000
_NVLINK_UNIT_BYTES = 1000 * 1024


def _gauge(name: str, meaning: str) -> MetricFamily:
    return MetricFamily(f"DCGM_FI_{name}", meaning)


def _counter(name: str, meaning: str) -> MetricFamily:
    return MetricFamily(f"DCGM_FI_{name}", meaning, "counter")


_CLOCK_REASONS = "Bit mask of what holds the clocks down."
_GPU_FIELDS = {
    _gauge("DEV_GPU_UTIL", "Time in which a kernel ran, in %."): Field("util_pct"),
    _gauge("DEV_MEM_COPY_UTIL", "Time in which memory was read or written, in %."): Field("mem_util_pct"),
    _gauge("DEV_GPU_TEMP", "Core temperature, in C."): Field("temp_c"),
    _gauge("DEV_MEMORY_TEMP", "Memory temperature, in C."): Field("mem_temp_c"),
    _gauge("DEV_SM_CLOCK", "SM clock, in MHz."): Field("sm_clock_mhz"),
    _gauge("DEV_MAX_SM_CLOCK", "Highest SM clock, in MHz."): Field("sm_clock_top_mhz"),
    _gauge("DEV_MEM_CLOCK", "Memory clock, in MHz."): Field("mem_clock_mhz"),
    _gauge("DEV_CLOCK_THROTTLE_REASONS", _CLOCK_REASONS): Field("held_back_bits"),
    _gauge("DEV_CLOCKS_EVENT_REASONS", _CLOCK_REASONS): Field("held_back_bits"),
    _gauge("DEV_POWER_USAGE", "Power drawn, in W."): Field("power_mw", per=MILLI),
    _gauge("DEV_ENFORCED_POWER_LIMIT", "Power limit in force, in W."): Field("power_limit_mw", per=MILLI),
    _counter("DEV_TOTAL_ENERGY_CONSUMPTION", "Energy used, in mJ."): Field("energy_mj"),
    _counter("DEV_POWER_VIOLATION", "Time held back by the power limit, in ns."): Field("power_capped_ns"),
    _counter("DEV_THERMAL_VIOLATION", "Time held back by heat, in ns."): Field("heat_capped_ns"),
    _counter("DEV_ECC_SBE_VOL_TOTAL", "Corrected memory errors."): Field("ecc_corrected"),
    _counter("DEV_ECC_DBE_VOL_TOTAL", "Uncorrected memory errors."): Field("ecc_uncorrected"),
    _counter("DEV_ECC_SBE_AGG_TOTAL", "Corrected memory errors ever."): Field("ecc_corrected_lifetime"),
    _counter("DEV_ECC_DBE_AGG_TOTAL", "Uncorrected memory errors ever."): Field("ecc_uncorrected_lifetime"),
    _counter("DEV_CORRECTABLE_REMAPPED_ROWS", "Rows replaced after corrected errors."): Field(
        "rows_remapped_corrected"
    ),
    _counter("DEV_UNCORRECTABLE_REMAPPED_ROWS", "Rows replaced after uncorrected errors."): Field(
        "rows_remapped_uncorrected"
    ),
    _gauge("DEV_ROW_REMAP_PENDING", "1 while a row waits for a reset."): Field("remap_pending"),
    _gauge("DEV_ROW_REMAP_FAILURE", "1 once a row could not be replaced."): Field("remap_failed"),
    _counter("DEV_PCIE_REPLAY_COUNTER", "PCIe packets sent again."): Field("pcie_replays"),
    _gauge("DEV_PCIE_LINK_GEN", "PCIe generation in use."): Field("pcie_gen"),
    _gauge("DEV_PCIE_LINK_WIDTH", "PCIe lanes in use."): Field("pcie_width"),
    _gauge("PROF_PCIE_TX_BYTES", "Sent over PCIe, in B/s."): Field("pcie_tx_mbps", _BYTES_PER_MEGABIT),
    _gauge("PROF_PCIE_RX_BYTES", "Received over PCIe, in B/s."): Field("pcie_rx_mbps", _BYTES_PER_MEGABIT),
    _counter("DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", "NVLink packets sent again."): Field("nvlink_replays"),
    _counter("DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", "NVLink retrainings."): Field("nvlink_recoveries"),
}
_ACTIVITY_FIELDS = {
    _gauge(f"PROF_{name}", f"{meaning}, 0 to 1."): Field(field, per=_BASIS_POINTS)
    for name, field, meaning in [
        ("SM_ACTIVE", "sm_active_bp", "Share of the SMs that had work"),
        ("SM_OCCUPANCY", "sm_occupancy_bp", "Share of the SMs' warp slots in use"),
        ("PIPE_TENSOR_ACTIVE", "tensor_active_bp", "Share of time in which tensor cores worked"),
        ("DRAM_ACTIVE", "dram_active_bp", "Share of the memory's bandwidth in use"),
    ]
}
_USED = _gauge("DEV_FB_USED", "GPU memory in use, in MiB.")
_RESERVED = _gauge("DEV_FB_RESERVED", "GPU memory that the driver keeps, in MiB.")
_FREE = _gauge("DEV_FB_FREE", "GPU memory that is free, in MiB.")
_TOTAL = _gauge("DEV_FB_TOTAL", "GPU memory installed, in MiB.")
_XID = _gauge("DEV_XID_ERRORS", "The code of the last Xid since the agent started, or 0.")
# dcgm-exporter declares this rate as a counter.
_NVLINK = _counter("DEV_NVLINK_BANDWIDTH_TOTAL", "NVLink traffic in both directions, in 1000 KiB/s.")


def dcgm_series(snapshot: Snapshot) -> Iterator[Series]:
    """A split GPU gives memory and activity for each instance, and the rest once, so that sums are right."""
    for gpu in snapshot.gpus:
        identity = gpu_labels(snapshot, gpu.uuid, gpu.device)
        labels = {**identity, **_owner_labels(snapshot, gpu)}
        yield from field_series(GPU, gpu, _GPU_FIELDS, labels)
        if (bytes_per_s := snapshot.nvlink_bytes_per_s.get(gpu.uuid)) is not None:
            yield Series(_NVLINK, labels, round(bytes_per_s / _NVLINK_UNIT_BYTES, 3))
        yield from _last_xid(snapshot, gpu, labels)
        instances = [one for one in snapshot.instances if one.uuid == gpu.uuid and gpu.mig_instances]
        for instance in instances:
            own = {"GPU_I_PROFILE": instance.profile, "GPU_I_ID": str(instance.gpu_instance)}
            yield from _usage(MIG, instance, {**identity, **own, **_owner_labels(snapshot, instance)})
        if not instances:
            yield from _usage(GPU, gpu, labels)


def _usage(family: Family, gpu: GpuReading | MigReading, labels: Labels) -> Iterator[Series]:
    yield from field_series(family, gpu, _ACTIVITY_FIELDS, labels)
    used, reserved, total = (
        family.if_valid(name, getattr(gpu, name, None))
        for name in ("mem_used_bytes", "mem_reserved_bytes", "mem_total_bytes")
    )
    # A driver that names no reserve counts it as used.
    free = None if used is None or total is None else total - used - (reserved or 0)
    for exported, size_bytes in {_USED: used, _RESERVED: reserved, _FREE: free, _TOTAL: total}.items():
        if size_bytes is not None and size_bytes >= 0:
            yield Series(exported, labels, size_bytes // _MIB)


def _last_xid(snapshot: Snapshot, gpu: GpuReading, labels: Labels) -> Iterator[Series]:
    if codes := list(snapshot.xids.get(gpu.uuid, ())):
        explanation = explain("xid", codes[-1], "")
        meaning = explanation.meaning if explanation else None
        yield Series(_XID, {**labels, "err_code": str(codes[-1]), "err_msg": meaning}, codes[-1])
    elif _is_nvidia(gpu.uuid) and gpu.state != "lost" and _would_see_xids(snapshot):
        yield Series(_XID, {**labels, "err_code": "0", "err_msg": "No Error"}, 0)


def _would_see_xids(snapshot: Snapshot) -> bool:
    kernel_log, gpu = snapshot.health.get("kernel_log"), snapshot.health.get("gpu")
    if kernel_log and kernel_log.has_values:
        return True
    return gpu is not None and all(error.what != "Xids" for error in gpu.errors)


def _is_nvidia(uuid: str) -> bool:
    return uuid.startswith("GPU-")


def gpu_labels(snapshot: Snapshot, uuid: str, index: str | None) -> Labels:
    known = (gpu for gpu in snapshot.inventory.gpus if gpu.uuid == uuid)
    facts = next(known, GpuInventory(uuid, ""))
    drivers = (snapshot.inventory.gpu_driver or "").split(", ")  # With two vendors, NVIDIA's comes first.
    return {
        "gpu": index,
        "UUID": uuid,
        "pci_bus_id": facts.pci and nvml_address(facts.pci),
        "device": f"nvidia{index}" if index and _is_nvidia(uuid) else None,
        "modelName": facts.name,
        # dcgm-exporter has renamed this label, and dashboards use both.
        "Hostname": snapshot.node,
        "hostname": snapshot.node,
        "DCGM_FI_DRIVER_VERSION": drivers[-1 if is_amd(uuid) else 0] or None,
    }


def _owner_labels(snapshot: Snapshot, gpu: GpuReading | MigReading) -> Labels:
    """Name the job or pod that has the GPU alone. A series for each sharer would inflate every sum.

    The port has no login, so these labels tell no more about a job than dcgm-exporter's do.
    """
    if snapshot.holders is None:
        return {"hpc_job": gpu.job_id}
    names = [gpu.uuid]
    if isinstance(gpu, MigReading):
        names = [*(gpu.mig_uuids or "").split(","), mig_alias(gpu.uuid, gpu.gpu_instance)]
    holders = {holder for name in names for holder in snapshot.holders.get(name, ())}
    if len({(holder.namespace, holder.pod) for holder in holders}) != 1:
        return {}
    holder, *others = holders
    container = None if others else holder.container
    return {"container": container, "namespace": holder.namespace, "pod": holder.pod}
