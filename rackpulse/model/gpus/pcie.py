"""Decides whether a GPU's PCIe link is narrower than it should be."""

import re
from collections.abc import Sequence

from rackpulse.model.gpus.activity import is_active
from rackpulse.model.rows import Row

_ATTACHED_BY_C2C = re.compile(r"\b(GB10|GH200|GB200|GB300)\b")
_MIN_PEERS = 3
PCIE_FIELDS = ("pcie_gen", "pcie_gen_top", "pcie_width", "pcie_width_top")


def is_placeholder(model: str | None, top_generation: int | None) -> bool:
    """Whether the reported PCIe link carries no data, because NVLink-C2C joins the GPU to its CPU."""
    return top_generation == 1 or bool(_ATTACHED_BY_C2C.search(model or ""))


def is_narrow(gpu: Row) -> bool:
    """Whether the GPU uses fewer lanes than it supports. That can be normal when idle, or for its slot."""
    lanes, top = gpu["pcie_width"], gpu["pcie_width_top"]
    return bool(lanes and top and lanes < top) and not is_placeholder(None, gpu["pcie_gen_top"])


def is_working(gpu: Row) -> bool:
    """Whether the GPU is in use. Under MIG it reports no utilisation, so any process counts as use."""
    return bool(gpu["processes"]) if gpu["util_pct"] is None else is_active(gpu["util_pct"])


def is_only_narrow_one(gpu: Row, gpus: Sequence[Row]) -> bool:
    """Whether all its peers have full width. A server's GPU slots are alike, so that suggests a fault."""
    peers = [one for one in gpus if one["uuid"] != gpu["uuid"] and one["pcie_width"]]
    return len(peers) >= _MIN_PEERS and all(one["pcie_width"] == gpu["pcie_width_top"] for one in peers)
