"""What every format is told, and what it finds in a file."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from rackpulse.model import Event, GpuReading

T = TypeVar("T")


class Track(Protocol):
    def __call__(self, items: Iterable[T], total: int, task: str, /) -> Iterable[T]:
        """Pass the items on, and show how far the task has come."""


def untracked(items: Iterable[T], total: int, task: str) -> Iterable[T]:
    return items


class Hints(NamedTuple):
    """What a file may not say about itself."""

    columns: tuple[str, ...] = ()
    zone: tzinfo | None = None
    """None is this machine's."""
    date_order: str | None = None
    gpus: int | None = None


class Card(NamedTuple):
    uuid: str
    """Where the log has no UUID, a stand-in: `index-0` or `pci-0000:19:00`."""
    device: str | None

    def may_be(self, other: "Card") -> bool:
        """Whether nothing tells the two apart, given that they are in one node."""
        if self.uuid.partition("-")[0] == other.uuid.partition("-")[0]:
            return self.uuid == other.uuid
        have_indexes = (self.device or "").isdigit() and (other.device or "").isdigit()
        return self.device == other.device or not have_indexes


@dataclass
class GpuLog:
    """Readings as columns with a row for each, which is several times smaller than their structs."""

    cards: dict[int, Card]
    times_us: list[int]
    values: dict[str, list[Any]]
    """By field of `GpuReading`."""
    sweeps: list[list[int]]
    """The rows of each pass over the cards, all in order of time."""
    tick_ms: int

    def reading(self, row: int) -> GpuReading:
        values = {name: column[row] for name, column in self.values.items()}
        return GpuReading(self.times_us[row], *self.cards[row], **values)


@dataclass
class Contents:
    path: Path
    gpu_logs: list[GpuLog] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was assumed or passed over, for the summary."""

    def outer_times_us(self) -> list[int]:
        """Among them are the file's first and last."""
        ends_us = [log.times_us[log.sweeps[end][0]] for log in self.gpu_logs for end in (0, -1)]
        return ends_us + [event.ts_us for event in self.events]
