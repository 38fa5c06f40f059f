"""The messages on rackpulse's topics, and their decoders."""

from rackpulse.model.checks import (
    CheckFinding,
    CheckPart,
    Measurement,
    NodeFigure,
    Outline,
    PortErrors,
    Summary,
)
from rackpulse.model.events import Event, LogLine
from rackpulse.model.inventory import AdapterInventory, GpuInventory, Inventory, Link
from rackpulse.model.jobs.node_states import NodeStateRecord, PendingJob
from rackpulse.model.jobs.records import JobRecord
from rackpulse.model.messages import (
    ALERTS_TOPIC,
    DEAD_LETTERS_TOPIC,
    SAMPLES_TOPIC,
    WIRE_VERSION,
    Alert,
    BadMessageError,
    DeadLetter,
    decode_alert,
    decode_dead_letter,
    encode,
)
from rackpulse.model.packed import decode_sample, decode_samples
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
from rackpulse.model.sample import Sample

__all__ = [
    "ALERTS_TOPIC",
    "DEAD_LETTERS_TOPIC",
    "SAMPLES_TOPIC",
    "WIRE_VERSION",
    "AdapterInventory",
    "Alert",
    "BadMessageError",
    "CheckFinding",
    "CheckPart",
    "CpuReading",
    "DeadLetter",
    "DiskReading",
    "Event",
    "FilesystemReading",
    "GpuInventory",
    "GpuProcessReading",
    "GpuReading",
    "InferenceReading",
    "Inventory",
    "JobPerfReading",
    "JobRecord",
    "JobUsageReading",
    "Link",
    "LogLine",
    "LustreReading",
    "Measurement",
    "MigReading",
    "NicReading",
    "NodeFigure",
    "NodeStateRecord",
    "Outline",
    "PendingJob",
    "PerfReading",
    "PortErrors",
    "ProcessReading",
    "Sample",
    "SensorReading",
    "SourceReading",
    "Summary",
    "decode_alert",
    "decode_dead_letter",
    "decode_sample",
    "decode_samples",
    "encode",
]
