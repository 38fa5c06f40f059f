"""The declared metrics in the form that schemas, windows and views are built from."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar, get_args, get_type_hints

from rackpulse.model.metrics import Epoch, Key, Metric
from rackpulse.model.readings import CpuReading, GpuReading, NicReading, Reading

M = TypeVar("M", bound=Metric)


@dataclass(frozen=True)
class Family:
    """One kind of reading. Its name is that of its field in a sample, its table and its view."""

    name: str
    reading: type[Reading]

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

    def of_kind(self, kind: type[M]) -> dict[str, M]:
        return {name: metric for name, metric in self.metrics.items() if isinstance(metric, kind)}


CPU = Family("cpu", CpuReading)
GPU = Family("gpu", GpuReading)
NIC = Family("nic", NicReading)
FAMILIES = (CPU, GPU, NIC)
