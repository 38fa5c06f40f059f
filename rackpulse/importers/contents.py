"""What every format is told, and what it finds in a file."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from rackpulse.config.check import CheckThresholds
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.model import Event, GpuInventory, GpuReading, JobRecord, MigReading
from rackpulse.model.checks import Check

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
    node: str | None = None
    """Overrules the name that a file of one node gives it."""
    peer: str | None = None
    """The other end of a test of two nodes."""
    check_thresholds: CheckThresholds = CheckThresholds()


def node_name(host: str) -> str:
    """The short host name, as Slurm and the agent have it."""
    is_address = host.replace(".", "").isdecimal()
    return host if is_address else host.partition(".")[0]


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
    inventory: list[GpuInventory] = field(default_factory=list)
    """The cards whose model the log names."""
    instances: dict[int, list[MigReading]] = field(default_factory=dict)
    """By the row of their card."""

    def reading(self, row: int) -> GpuReading:
        values = {name: column[row] for name, column in self.values.items()}
        return GpuReading(self.times_us[row], *self.cards[row], **values)


class Run(NamedTuple):
    record: JobRecord
    seen_us: int
    """When it ended, or else the latest moment at which the file shows it running."""


class NodeLog(NamedTuple):
    node: str
    host: str
    """As the file spells it."""
    snapshots: list[Snapshot]
    """In order of time."""


class EventLog(NamedTuple):
    node: str | None
    """None if the file names none."""
    host: str | None
    """As the file spells it."""
    events: list[Event]


@dataclass
class Contents:
    path: Path
    noun: str
    """What the summary counts."""
    gpu_logs: list[GpuLog] = field(default_factory=list)
    event_logs: list[EventLog] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    node_logs: list[NodeLog] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was assumed or passed over, for the summary."""

    @property
    def events(self) -> list[Event]:
        return [event for log in self.event_logs for event in log.events]

    def outer_times_us(self) -> list[int]:
        """Among them are the file's first and last."""
        return [
            *(log.times_us[log.sweeps[end][0]] for log in self.gpu_logs for end in (0, -1)),
            *(event.ts_us for event in self.events),
            *(ts_us for run in self.runs for ts_us in (run.record.started_us, run.seen_us)),
            *(log.snapshots[end].ts_us for log in self.node_logs for end in (0, -1)),
            *(ts_us for check in self.checks for ts_us in (check.outline.ts_us, check.outline.ended_us)),
        ]

    def count(self) -> int:
        """How many of its `noun` it has."""
        gpu_rows = sum(len(sweep) for log in self.gpu_logs for sweep in log.sweeps)
        snapshots = sum(len(log.snapshots) for log in self.node_logs)
        return gpu_rows + len(self.events) + len(self.runs) + snapshots + len(self.checks)
