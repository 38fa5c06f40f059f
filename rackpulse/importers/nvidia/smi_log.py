"""Puts nvidia-smi's readings together as a log, whichever way they were printed."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

from rackpulse.importers.contents import Card, GpuLog
from rackpulse.importers.nvidia.smi_fields import BUS_ID, INDEX, MODEL, UUID
from rackpulse.importers.nvidia.sweeps import find_sweeps, median_step_ms
from rackpulse.model import GpuInventory
from rackpulse.model.catalogue import GPU
from rackpulse.model.metrics import Gauge
from rackpulse.model.pcie import is_placeholder

SLOWDOWN = "slowdown temperature"


def gpu_log(
    rows: Sequence[int], cards: dict[int, Card], times_us: list[int], values: dict[str, list[Any]]
) -> GpuLog:
    """`rows` are those to keep, in order of time."""
    tick_ms = median_step_ms(rows, cards, times_us)
    return GpuLog(cards, times_us, values, find_sweeps(rows, cards, times_us, tick_ms), tick_ms)


def count_notes(counts: Mapping[str, int], values: Mapping[str, Sequence[Any]]) -> list[str]:
    """One for each count that is not 0, and one on the impossible among the values."""
    counts = {**counts, "Impossible values, stored as NULL": _count_impossible(values)}
    return [f"{label}: {count:,}." for label, count in counts.items() if count]


def named_cards(columns: Mapping[str, Sequence[Any]], row_count: int) -> list[Card | None]:
    unnamed = [None] * row_count
    names = list(zip(*(columns.get(name, unnamed) for name in (UUID, INDEX, BUS_ID)), strict=True))
    # A card that is lost keeps its index, but no longer tells its UUID.
    uuids = {index or address: uuid for uuid, index, address in names if uuid and (index or address)}

    @cache
    def card(uuid: str | None, index: str | None, address: str | None) -> Card | None:
        stand_in = f"index-{index}" if index else address and f"pci-{address}"
        key = uuid or uuids.get(index or address) or stand_in
        return Card(key, index or address) if key else None

    return [card(*name) for name in names]


def inventory_of(log: GpuLog, columns: Mapping[str, Sequence[Any]]) -> list[GpuInventory]:
    """What the last row that names each card's model says of it."""
    if MODEL not in columns:
        return []
    rows = {log.cards[row]: row for sweep in log.sweeps for row in sweep if columns[MODEL][row]}
    facts = {"name": MODEL, "pci": BUS_ID, "slowdown_temp_c": SLOWDOWN}
    return [
        GpuInventory(
            uuid, device, **{fact: columns[name][row] for fact, name in facts.items() if name in columns}
        )
        for (uuid, device), row in rows.items()
        if device
    ]


def forget_placeholder_links(log: GpuLog) -> list[str]:
    """The rules do not see a card's model, so a link that it shows to be a placeholder must not be stored."""
    uuids = {card.uuid for card in log.inventory if is_placeholder(card.name, None)}
    rows = [row for row, card in log.cards.items() if card.uuid in uuids] if uuids else []
    columns = [log.values[name] for name in ("pcie_gen", "pcie_width") if name in log.values]
    for column, row in product(columns, rows):
        column[row] = None
    note = "A card that is attached by NVLink-C2C reports a placeholder for its PCIe link, which is NULL."
    return [note] if rows and columns else []


def _count_impossible(values: Mapping[str, Sequence[Any]]) -> int:
    ranges = {name: gauge.valid for name, gauge in GPU.of_kind(Gauge).items() if name in values}
    return sum(
        value is not None and not least <= value <= greatest
        for name, (least, greatest) in ranges.items()
        for value in values[name]
    )
