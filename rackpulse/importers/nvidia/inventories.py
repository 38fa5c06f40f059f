"""Adds the cards that files name to what earlier imports said of a node."""

from collections.abc import Sequence

import duckdb
import msgspec

from rackpulse.importers.contents import Card
from rackpulse.model import GpuInventory, Inventory

VIEWS = ("node_inventory", "gpu_inventory")

_FROM_AN_AGENT = "FROM node_inventory WHERE node = ? AND origin != 'imported'"
_CARDS = "SELECT json_merge_patch('{}', to_json(card)) FROM gpu_inventory AS card WHERE node = ?"
"""The patch drops NULLs, so that those fields take their defaults."""


def merged_inventory(
    views: duckdb.DuckDBPyConnection, node: str, cards: Sequence[GpuInventory]
) -> Inventory | None:
    """Later cards take the place of earlier ones. None if nothing is new, or an agent has told more."""
    if not cards or views.execute(_FROM_AN_AGENT, [node]).fetchall():
        return None
    stored = [
        msgspec.json.decode(card, type=GpuInventory) for (card,) in views.execute(_CARDS, [node]).fetchall()
    ]
    merged = list(stored)
    for card in cards:
        if card not in merged:
            merged = [*(other for other in merged if not _share_a_place(card, other)), card]
    return None if merged == stored else Inventory(gpus=merged)


def _share_a_place(one: GpuInventory, other: GpuInventory) -> bool:
    return one.device == other.device or Card(one.uuid, one.device).may_be(Card(other.uuid, other.device))
