"""Builds a `GpuLog` from nvidia-smi's readings, whichever format they were printed in."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

from rackpulse.importers.contents import GpuId, GpuLog
from rackpulse.importers.nvidia.smi_fields import BUS_ID, INDEX, MODEL, UUID
from rackpulse.importers.nvidia.sweeps import find_sweeps, median_step_ms
from rackpulse.importers.text import count_notes
from rackpulse.model import GpuInventory
from rackpulse.model.catalogue import GPU
from rackpulse.model.metrics import Gauge
from rackpulse.model.pcie import is_placeholder

SLOWDOWN = "slowdown temperature"


def gpu_log(
    rows: Sequence[int], gpu_ids: dict[int, GpuId], times_us: list[int], values: dict[str, list[Any]]
) -> GpuLog:
    """`rows` are the numbers of the rows to keep, in order of time."""
    tick_ms = median_step_ms(rows, gpu_ids, times_us)
    return GpuLog(gpu_ids, times_us, values, find_sweeps(rows, gpu_ids, times_us, tick_ms), tick_ms)


def named_gpus(columns: Mapping[str, Sequence[Any]], row_count: int) -> list[GpuId | None]:
    unnamed = [None] * row_count
    names = list(zip(*(columns.get(name, unnamed) for name in (UUID, INDEX, BUS_ID)), strict=True))
    # A lost GPU keeps its index, but no longer reports its UUID.
    uuids = {index or address: uuid for uuid, index, address in names if uuid and (index or address)}

    @cache
    def gpu(uuid: str | None, index: str | None, address: str | None) -> GpuId | None:
        stand_in = f"index-{index}" if index else address and f"pci-{address}"
        key = uuid or uuids.get(index or address) or stand_in
        return GpuId(key, index or address) if key else None

    return [gpu(*name) for name in names]


def inventory_of(log: GpuLog, columns: Mapping[str, Sequence[Any]]) -> list[GpuInventory]:
    """Each GPU's inventory, from the last row that names its model."""
    if MODEL not in columns:
        return []
    rows = {log.gpu_ids[row]: row for sweep in log.sweeps for row in sweep if columns[MODEL][row]}
    facts = {"name": MODEL, "pci": BUS_ID, "slowdown_temp_c": SLOWDOWN}
    return [
        GpuInventory(
            uuid, device, **{fact: columns[name][row] for fact, name in facts.items() if name in columns}
        )
        for (uuid, device), row in rows.items()
        if device
    ]


def forget_placeholder_links(log: GpuLog) -> list[str]:
    """Set placeholder PCIe links to NULL. Only the GPU's model reveals them, which rules do not see."""
    uuids = {gpu.uuid for gpu in log.inventory if is_placeholder(gpu.name, None)}
    rows = [row for row, gpu in log.gpu_ids.items() if gpu.uuid in uuids] if uuids else []
    columns = [log.values[name] for name in ("pcie_gen", "pcie_width") if name in log.values]
    for column, row in product(columns, rows):
        column[row] = None
    note = "A GPU that is attached by NVLink-C2C reports a placeholder for its PCIe link, which is NULL."
    return [note] if rows and columns else []


def range_notes(values: Mapping[str, Sequence[Any]]) -> list[str]:
    """A note on the values that are outside their metric's valid range, if there are any."""
    ranges = {name: gauge.valid for name, gauge in GPU.of_kind(Gauge).items() if name in values}
    count = sum(
        value is not None and not least <= value <= greatest
        for name, (least, greatest) in ranges.items()
        for value in values[name]
    )
    return count_notes({"Impossible values, stored as NULL": count})
