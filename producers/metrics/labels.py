"""dcgm-exporter's labels. The port has no login, so it tells nothing about a job that dcgm-exporter hides."""

from rackpulse.model import GpuInventory, GpuReading, MigReading
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.producers.metrics.exposition import Labels
from rackpulse.producers.metrics.snapshot import Snapshot

_NVML_ADDRESS = "00000000:00:00.0"


def is_nvidia(uuid: str) -> bool:
    return uuid.startswith("GPU-")


def card_labels(snapshot: Snapshot, uuid: str, index: str | None) -> Labels:
    known = (card for card in snapshot.inventory.gpus if card.uuid == uuid)
    facts = next(known, GpuInventory(uuid, ""))
    drivers = (snapshot.inventory.gpu_driver or "").split(", ")  # With two vendors, NVIDIA's comes first.
    return {
        "gpu": index,
        "UUID": uuid,
        "pci_bus_id": facts.pci and facts.pci.upper().zfill(len(_NVML_ADDRESS)),
        "device": f"nvidia{index}" if index and is_nvidia(uuid) else None,
        "modelName": facts.name,
        # dcgm-exporter has renamed this label, and dashboards use both.
        "Hostname": snapshot.node,
        "hostname": snapshot.node,
        "DCGM_FI_DRIVER_VERSION": drivers[-1 if is_amd(uuid) else 0] or None,
    }


def owner_labels(snapshot: Snapshot, gpu: GpuReading | MigReading) -> Labels:
    """Name the job or pod that has it alone. Repeating a series for each sharer would inflate every sum."""
    if snapshot.holders is None:
        return {"hpc_job": gpu.job_id}
    names = [gpu.uuid]
    if isinstance(gpu, MigReading):
        names = [*(gpu.mig_uuids or "").split(","), f"{gpu.uuid}/gi{gpu.gpu_instance}"]  # The last is GKE's.
    holders = {holder for name in names for holder in snapshot.holders.get(name, ())}
    if len({(holder.namespace, holder.pod) for holder in holders}) != 1:
        return {}
    holder, *others = holders
    return {
        "container": None if others else holder.container,
        "namespace": holder.namespace,
        "pod": holder.pod,
    }
