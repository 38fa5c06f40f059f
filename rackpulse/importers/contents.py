"""The options that every importer is given, and the contents that it returns for a file."""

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
        """Yield the items while showing the task's progress."""


def untracked(items: Iterable[T], total: int, task: str) -> Iterable[T]:
    return items


class ImportOptions(NamedTuple):
    """The command's flags, for facts that a file may not state itself."""

    columns: tuple[str, ...] = ()
    zone: tzinfo | None = None
    """None means this machine's time zone."""
    date_order: str | None = None
    gpus: int | None = None
    node: str | None = None
    """Overrides the host name in a file that is about one node."""
    peer: str | None = None
    """The second node of a perftest run."""
    check_thresholds: CheckThresholds = CheckThresholds()


def node_name(host: str) -> str:
    """The short host name, as Slurm and the agent have it."""
    is_address = host.replace(".", "").isdecimal()
    return host if is_address else host.partition(".")[0]


class GpuId(NamedTuple):
    uuid: str
    """A placeholder such as `index-0` or `pci-0000:19:00` if the log has no UUID."""
    device: str | None

    def may_be(self, other: "GpuId") -> bool:
        """Whether these may be the same GPU, given that both are in one node."""
        if self.uuid.partition("-")[0] == other.uuid.partition("-")[0]:
            return self.uuid == other.uuid
        have_indexes = (self.device or "").isdigit() and (other.device or "").isdigit()
        return self.device == other.device or not have_indexes


@dataclass
class GpuLog:
    """One node's GPU readings, kept as columns, which take several times less memory than structs."""

    gpu_ids: dict[int, GpuId]
    times_us: list[int]
    values: dict[str, list[Any]]
    """One column for each field of `GpuReading` that the log has."""
    sweeps: list[list[int]]
    """The row numbers of each pass that nvidia-smi made over the GPUs, in order of time."""
    tick_ms: int
    inventory: list[GpuInventory] = field(default_factory=list)
    """The GPUs whose model the log names."""
    instances: dict[int, list[MigReading]] = field(default_factory=dict)
    """MIG instances, by the row number of their GPU."""

    def reading(self, row: int) -> GpuReading:
        values = {name: column[row] for name, column in self.values.items()}
        return GpuReading(self.times_us[row], *self.gpu_ids[row], **values)


class RunRecord(NamedTuple):
    record: JobRecord
    seen_us: int
    """When the run ended, or else the latest time at which the file shows it running."""


class NodeLog(NamedTuple):
    node: str
    host: str
    """As the file spells it."""
    snapshots: list[Snapshot]
    """In order of time."""


class EventLog(NamedTuple):
    node: str | None
    """None if the file names no host."""
    host: str | None
    """As the file spells it."""
    events: list[Event]


@dataclass
class Contents:
    path: Path
    noun: str
    """What the import's summary counts for this file, such as `GPU reading`."""
    gpu_logs: list[GpuLog] = field(default_factory=list)
    event_logs: list[EventLog] = field(default_factory=list)
    runs: list[RunRecord] = field(default_factory=list)
    node_logs: list[NodeLog] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences for the import's summary on what was assumed or skipped."""

    @property
    def events(self) -> list[Event]:
        return [event for log in self.event_logs for event in log.events]

    def outer_times_us(self) -> list[int]:
        """Some of the file's times, which include its first and its last."""
        return [
            *(log.times_us[log.sweeps[end][0]] for log in self.gpu_logs for end in (0, -1)),
            *(event.ts_us for event in self.events),
            *(ts_us for run in self.runs for ts_us in (run.record.started_us, run.seen_us)),
            *(log.snapshots[end].ts_us for log in self.node_logs for end in (0, -1)),
            *(ts_us for check in self.checks for ts_us in (check.outline.ts_us, check.outline.ended_us)),
        ]

    def count(self) -> int:
        """How many items of the kind `noun` the file has."""
        gpu_rows = sum(len(sweep) for log in self.gpu_logs for sweep in log.sweeps)
        snapshots = sum(len(log.snapshots) for log in self.node_logs)
        return gpu_rows + len(self.events) + len(self.runs) + snapshots + len(self.checks)
