"""A sample: what a node sends for one tick. Each of its lists of readings becomes a view of the same name."""

from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from rackpulse.model.checks import CheckPart
from rackpulse.model.events import Event, LogLine
from rackpulse.model.inventory import Inventory
from rackpulse.model.jobs.node_states import NodeStateRecord, PendingJob
from rackpulse.model.jobs.records import JobRecord
from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings.base import Origin, TimestampUs
from rackpulse.model.readings.gpu import GpuProcessReading, GpuReading, MigReading
from rackpulse.model.readings.host import (
    CpuReading,
    DiskReading,
    FilesystemReading,
    LustreReading,
    SensorReading,
)
from rackpulse.model.readings.jobs import JobUsageReading
from rackpulse.model.readings.nic import NicReading
from rackpulse.model.readings.perf import JobPerfReading, PerfReading
from rackpulse.model.readings.software import InferenceReading, ProcessReading, SourceReading

SAMPLE_VERSION = 1
"""The version of a message that is one `Sample`. Spools hold these, and the topic may."""

NodeName = Annotated[str, Meta(max_length=255, pattern=r"\A[^\x00-\x1f\x7f]+\Z")]
TickMs = Annotated[int, Meta(ge=1, le=86_400_000)]


class View(NamedTuple):
    """Declares that a list of readings is stored, and shown as a view."""

    subject: str
    """Completes the phrase "One row for each ..."."""
    is_slow: bool = False
    """Whether it is read once in each slow interval, rather than on every tick."""


class Sample(msgspec.Struct, array_like=True, kw_only=True, gc=False):
    """Everything that one node read on one tick. New fields must be appended at the end."""

    version: int = SAMPLE_VERSION
    node: NodeName
    ts_us: TimestampUs
    """The time of the tick."""
    tick_ms: TickMs
    """The sampling interval."""
    boot_id: Annotated[str, Meta(max_length=64)]
    spool_id: Annotated[str, Meta(max_length=64)] = ""
    sequence: Annotated[int, Meta(ge=0, le=INT64_MAX)] = 0
    """The message's number among this node's in the spool, if any. It reveals resends and gaps."""
    origin: Origin = "measured"
    cpu: Annotated[list[CpuReading], Meta(max_length=1), View("node")] = []
    gpu: Annotated[list[GpuReading], View("physical GPU")] = []
    nic: Annotated[list[NicReading], View("RDMA port or network interface")] = []
    slow_tick_ms: TickMs = 10_000
    """The sampling interval of the slow views."""
    mig: Annotated[list[MigReading], View("MIG GPU instance or AMD partition", is_slow=True)] = []
    gpu_process: Annotated[list[GpuProcessReading], View("process on a GPU", is_slow=True)] = []
    disk: Annotated[list[DiskReading], View("whole disk", is_slow=True)] = []
    filesystem: Annotated[list[FilesystemReading], View("local file system", is_slow=True)] = []
    sensor: Annotated[list[SensorReading], View("temperature sensor", is_slow=True)] = []
    process: Annotated[list[ProcessReading], View("process group", is_slow=True)] = []
    inference: Annotated[list[InferenceReading], View("inference server", is_slow=True)] = []
    source: Annotated[list[SourceReading], View("source of the agent", is_slow=True)] = []
    events: list[Event] = []
    logs: list[LogLine] = []
    inventory: Inventory | None = None
    """Sent when the agent starts, on any change, and hourly in case a message was lost."""
    job_usage: Annotated[list[JobUsageReading], View("job on a node")] = []
    lustre: Annotated[list[LustreReading], View("Lustre file system on a node", is_slow=True)] = []
    perf: Annotated[list[PerfReading], View("socket", is_slow=True)] = []
    job_perf: Annotated[list[JobPerfReading], View("job with CPUs of its own on a node", is_slow=True)] = []
    job_records: list[JobRecord] = []
    check: CheckPart | None = None
    """Part of a fabric check. Such a message has no readings, and its `node` is `check:ID`."""
    node_states: list[NodeStateRecord] = []
    pending_jobs: list[PendingJob] = []
