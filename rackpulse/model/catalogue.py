"""The catalogue of metric families, from which schemas, windows and views are built."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar, get_args, get_type_hints

from rackpulse.model.metrics import INT64_MAX, Counter, Epoch, Gauge, Key, Metric
from rackpulse.model.readings.base import Reading
from rackpulse.model.sample import Sample, View

M = TypeVar("M", bound=Metric)
T = TypeVar("T")
_RESERVED_NAMES = {
    *("ts", "node", "origin", "family", "samples", "invalid_values"),
    *("tick_ms", "tick_s", "interval_us", "interval_s"),
    *("partition_id", "offset", "message_number", "sample_id", "sample_index"),
}
"""The columns that the processor adds to every row. A reading's field of such a name would replace one."""


@dataclass(frozen=True, eq=False)
class Family:
    """One kind of reading. `name` is both its field in `Sample`, where a `View` declares it, and its view."""

    name: str
    reading: type[Reading]
    subject: str
    is_slow: bool

    def __post_init__(self) -> None:
        if taken := _RESERVED_NAMES & {*self.fields, *(metric.column for metric in self.metrics.values())}:
            raise TypeError(f"{self.reading.__name__} cannot have `{min(taken)}`: every row has that column")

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
    def labels_of(self) -> Callable[[Reading], tuple[Any, ...]]:
        return self.getter(self.labels)

    @cached_property
    def number_positions(self) -> dict[int, str]:
        """The fields that are not labels, by their position in the reading."""
        return {position: name for position, name in enumerate(self.fields) if name not in self.labels}

    @staticmethod
    def getter(names: list[str]) -> Callable[[Reading], tuple[Any, ...]]:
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

    def if_valid(self, field: str, value: T) -> T | None:
        """Return None in place of a number that cannot be true, as processors store it."""
        least, greatest = self.valid_range(field)
        return None if isinstance(value, int) and not least <= value <= greatest else value

    def of_kind(self, kind: type[M]) -> dict[str, M]:
        if kind not in self._by_kind:
            self._by_kind[kind] = {name: one for name, one in self.metrics.items() if isinstance(one, kind)}
        return self._by_kind[kind]

    @cached_property
    def _by_kind(self) -> dict[type, dict[str, Any]]:
        return {}


def _declared_families() -> Iterator[Family]:
    for name, hint in get_type_hints(Sample, include_extras=True).items():
        for view in get_args(hint):
            if isinstance(view, View):
                [reading] = get_args(hint.__origin__)
                yield Family(name, reading, view.subject, view.is_slow)


FAMILIES = tuple(sorted(_declared_families(), key=attrgetter("is_slow")))
"""Those read on every tick come first."""
FAMILY_NAMED = {family.name: family for family in FAMILIES}
CPU = FAMILY_NAMED["cpu"]
GPU = FAMILY_NAMED["gpu"]
NIC = FAMILY_NAMED["nic"]
JOB_USAGE = FAMILY_NAMED["job_usage"]
MIG = FAMILY_NAMED["mig"]
GPU_PROCESS = FAMILY_NAMED["gpu_process"]
DISK = FAMILY_NAMED["disk"]
FILESYSTEM = FAMILY_NAMED["filesystem"]
SENSOR = FAMILY_NAMED["sensor"]
PROCESS = FAMILY_NAMED["process"]
INFERENCE = FAMILY_NAMED["inference"]
SOURCE = FAMILY_NAMED["source"]
LUSTRE = FAMILY_NAMED["lustre"]
PERF = FAMILY_NAMED["perf"]
