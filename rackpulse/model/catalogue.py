"""The catalogue of metric families, from which schemas, windows and views are built."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar, get_args, get_type_hints

from rackpulse.model import readings
from rackpulse.model.metrics import INT64_MAX, Counter, Epoch, Gauge, Key, Metric

M = TypeVar("M", bound=Metric)


@dataclass(frozen=True, eq=False)
class Family:
    """One kind of reading. `name` is both its field in a sample and its view."""

    name: str
    reading: type[readings.Reading]
    is_slow: bool = False
    """Whether it is read once in each slow interval, rather than on every tick."""

    @cached_property
    def fields(self) -> dict[str, type]:
        """Every field in wire order, with its type: `int` or `str`."""
        hints = get_type_hints(self.reading)
        return {
            name: str if str in (hints[name], *get_args(hints[name])) else int
            for name in self.reading.__struct_fields__
        }

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        hints = get_type_hints(self.reading, include_extras=True)
        return {
            name: annotation
            for name in self.fields
            for annotation in get_args(hints[name])
            if isinstance(annotation, Metric)
        }

    @cached_property
    def stored(self) -> dict[str, Metric]:
        return {name: metric for name, metric in self.metrics.items() if not isinstance(metric, Epoch)}

    @cached_property
    def device_keys(self) -> list[str]:
        """The fields that name a device within its node."""
        return [name for name, key in self.of_kind(Key).items() if key.names_device]

    @cached_property
    def labels(self) -> list[str]:
        """The fields that describe a device and rarely change. A message holds them once for its ticks."""
        identifying = self.of_kind(Key) | self.of_kind(Epoch)
        return [name for name, kind in self.fields.items() if kind is str or name in identifying]

    @cached_property
    def labels_of(self) -> Callable[[readings.Reading], tuple[Any, ...]]:
        return self.getter(self.labels)

    @cached_property
    def number_positions(self) -> dict[int, str]:
        """The fields that are not labels, by their position in the reading."""
        return {position: name for position, name in enumerate(self.fields) if name not in self.labels}

    @staticmethod
    def getter(names: list[str]) -> Callable[[readings.Reading], tuple[Any, ...]]:
        """Return a function that gives these fields of a reading as a tuple, however few they are."""
        if len(names) > 1:
            return attrgetter(*names)
        return lambda reading: tuple(getattr(reading, name) for name in names)

    @cached_property
    def error_counters(self) -> list[str]:
        return [name for name, counter in self.of_kind(Counter).items() if counter.is_error]

    def valid_range(self, field: str) -> tuple[int, int]:
        """The least and greatest plausible value of a field, in native units."""
        metric = self.metrics.get(field)
        return metric.valid if isinstance(metric, Gauge) else (0, INT64_MAX)

    def of_kind(self, kind: type[M]) -> dict[str, M]:
        if kind not in self._by_kind:
            self._by_kind[kind] = {name: one for name, one in self.metrics.items() if isinstance(one, kind)}
        return self._by_kind[kind]

    @cached_property
    def _by_kind(self) -> dict[type, dict[str, Any]]:
        return {}


CPU = Family("cpu", readings.CpuReading)
GPU = Family("gpu", readings.GpuReading)
NIC = Family("nic", readings.NicReading)
JOB_USAGE = Family("job_usage", readings.JobUsageReading)
MIG = Family("mig", readings.MigReading, is_slow=True)
GPU_PROCESS = Family("gpu_process", readings.GpuProcessReading, is_slow=True)
DISK = Family("disk", readings.DiskReading, is_slow=True)
FILESYSTEM = Family("filesystem", readings.FilesystemReading, is_slow=True)
SENSOR = Family("sensor", readings.SensorReading, is_slow=True)
PROCESS = Family("process", readings.ProcessReading, is_slow=True)
INFERENCE = Family("inference", readings.InferenceReading, is_slow=True)
SOURCE = Family("source", readings.SourceReading, is_slow=True)
LUSTRE = Family("lustre", readings.LustreReading, is_slow=True)
PERF = Family("perf", readings.PerfReading, is_slow=True)
JOB_PERF = Family("job_perf", readings.JobPerfReading, is_slow=True)
FAMILIES = (
    *(CPU, GPU, NIC, JOB_USAGE),
    *(MIG, GPU_PROCESS, DISK, FILESYSTEM, SENSOR, PROCESS, INFERENCE, SOURCE, LUSTRE, PERF, JOB_PERF),
)
FAMILY_NAMED = {family.name: family for family in FAMILIES}
