"""Puts nvidia-smi's readings together as a log, whichever way they were printed."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from rackpulse.importers.contents import Card, GpuLog
from rackpulse.importers.smi_fields import BUS_ID, INDEX, UUID
from rackpulse.importers.sweeps import find_sweeps, median_step_ms
from rackpulse.model.catalogue import GPU
from rackpulse.model.metrics import Gauge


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


def _count_impossible(values: Mapping[str, Sequence[Any]]) -> int:
    ranges = {name: gauge.valid for name, gauge in GPU.of_kind(Gauge).items() if name in values}
    return sum(
        value is not None and not least <= value <= greatest
        for name, (least, greatest) in ranges.items()
        for value in values[name]
    )
