"""Every metric, declared once.

The order of fields is the wire format and their names are the store's columns: append fields with a
default of None, and never move, rename or remove one. Values are integers in native units, counters are
raw, and None means not measured.
"""

from rackpulse.model.readings.base import MICRO, MILLI, Reading, wire_text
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

__all__ = [
    "MICRO",
    "MILLI",
    "CpuReading",
    "DiskReading",
    "FilesystemReading",
    "GpuProcessReading",
    "GpuReading",
    "InferenceReading",
    "JobPerfReading",
    "JobUsageReading",
    "LustreReading",
    "MigReading",
    "NicReading",
    "PerfReading",
    "ProcessReading",
    "Reading",
    "SensorReading",
    "SourceReading",
    "wire_text",
]
