"""Exports a reading's fields, within the limits that the model declares for them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rackpulse.model.catalogue import Family
from rackpulse.model.metrics import INT64_MAX, Gauge
from rackpulse.model.readings.base import Reading
from rackpulse.producers.metrics.exposition import Labels, MetricFamily, Series


class Field(NamedTuple):
    name: str
    times: int = 1
    per: int = 1
    """The exported value is the field's, multiplied by `times` and divided by `per`."""


def valid_value(family: Family, reading: Reading, name: str) -> int | None:
    """Return None for a value that cannot be true, which processors store as NULL."""
    value: int | None = getattr(reading, name, None)
    if value is None:
        return None
    metric = family.metrics[name]
    least, most = metric.valid if isinstance(metric, Gauge) else (0, INT64_MAX)
    return value if least <= value <= most else None


def field_series(
    family: Family, reading: Reading, fields: Mapping[MetricFamily, Field], labels: Labels
) -> Iterator[Series]:
    for exported, (name, times, per) in fields.items():
        if (value := valid_value(family, reading, name)) is not None:
            yield Series(exported, labels, value * times if per == 1 else value * times / per)
