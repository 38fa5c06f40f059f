"""Merges the GPUs that imported files describe into the node's stored inventory."""

from collections.abc import Sequence

import duckdb
import msgspec

from rackpulse.importers.contents import GpuId
from rackpulse.model import GpuInventory, Inventory

VIEWS = ("node_inventory", "gpu_inventory")

_FROM_AN_AGENT = "FROM node_inventory WHERE node = ? AND origin != 'imported'"
_GPUS = "SELECT json_merge_patch('{}', to_json(gpu)) FROM gpu_inventory AS gpu WHERE node = ?"
"""The patch drops NULLs, so that those fields take their defaults."""


def merged_inventory(
    views: duckdb.DuckDBPyConnection, node: str, gpus: Sequence[GpuInventory]
) -> Inventory | None:
    """The new inventory, where later GPUs replace earlier ones. None if unchanged or from an agent."""
    if not gpus or views.execute(_FROM_AN_AGENT, [node]).fetchall():
        return None
    stored = [
        msgspec.json.decode(gpu, type=GpuInventory) for (gpu,) in views.execute(_GPUS, [node]).fetchall()
    ]
    merged = list(stored)
    for gpu in gpus:
        if gpu not in merged:
            merged = [*(other for other in merged if not _may_be_same_slot(gpu, other)), gpu]
    return None if merged == stored else Inventory(gpus=merged)


def _may_be_same_slot(one: GpuInventory, other: GpuInventory) -> bool:
    return one.device == other.device or GpuId(one.uuid, one.device).may_be(GpuId(other.uuid, other.device))
