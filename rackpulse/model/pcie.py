"""When a GPU's PCIe link is narrower than it should be."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_Row = Mapping[str, Any]
_ATTACHED_BY_C2C = re.compile(r"\b(GB10|GH200|GB200|GB300)\b")
_LEAST_PEERS = 3
PCIE_FIELDS = ("pcie_gen", "pcie_gen_top", "pcie_width", "pcie_width_top")


def is_placeholder(model: str | None, top_generation: int | None) -> bool:
    """A card that NVLink-C2C joins to its CPU reports a PCIe link that carries none of its data."""
    return top_generation == 1 or bool(_ATTACHED_BY_C2C.search(model or ""))


def is_narrow(card: _Row) -> bool:
    """Whether it has fewer lanes than it could. That may be how it idles, or all that its slot has."""
    lanes, top = card["pcie_width"], card["pcie_width_top"]
    return bool(lanes and top and lanes < top) and not is_placeholder(None, card["pcie_gen_top"])


def is_working(card: _Row) -> bool:
    """Under MIG a card has no busy time, and its processes stand in."""
    return bool(card["processes"] if card["util_pct"] is None else card["util_pct"])


def is_only_narrow_one(card: _Row, cards: Sequence[_Row]) -> bool:
    """Servers with many cards have slots of one kind, so an odd one out is not narrow by design."""
    peers = [one for one in cards if one["uuid"] != card["uuid"] and one["pcie_width"]]
    return len(peers) >= _LEAST_PEERS and all(one["pcie_width"] == card["pcie_width_top"] for one in peers)
