"""Writes Prometheus's text format.

`prometheus_client` cannot: it appends `_total` to every counter's name, and DCGM's counters have none.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from rackpulse.model.catalogue import Family
from rackpulse.model.readings.base import Reading

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
Labels = Mapping[str, str | None]  # A label without a value is left out.


class MetricFamily(NamedTuple):
    name: str
    help: str
    type: Literal["gauge", "counter"] = "gauge"


class Series(NamedTuple):
    family: MetricFamily
    labels: Labels
    value: float | None  # None if it is not measured, which leaves the series out.


class Field(NamedTuple):
    name: str
    times: int = 1
    per: int = 1
    """The exported value is the field's, multiplied by `times` and divided by `per`."""


def field_series(
    family: Family, reading: Reading, fields: Mapping[MetricFamily, Field], labels: Labels
) -> Iterator[Series]:
    """Export a reading's fields, except those outside the limits that the model declares."""
    for exported, (name, times, per) in fields.items():
        if (value := family.if_valid(name, getattr(reading, name))) is not None:
            yield Series(exported, labels, value * times if per == 1 else value * times / per)


def render(all_series: Iterable[Series]) -> bytes:
    """Write each series once, by family. Timestamps are left out, or an ended series would linger."""
    families: dict[MetricFamily, dict[str, float]] = defaultdict(dict)
    for family, labels, value in all_series:
        if value is not None:
            families[family][_label_text(tuple(labels.items()))] = value
    lines = []
    for family, values in families.items():
        lines += [f"# HELP {family.name} {family.help}\n", f"# TYPE {family.name} {family.type}\n"]
        # Adding 0 turns a bool into a number.
        lines += [f"{family.name}{labels} {value + 0}\n" for labels, value in values.items()]
    return "".join(lines).encode(errors="replace")


@lru_cache(maxsize=256)  # Most of a device's series have the same labels.
def _label_text(labels: tuple[tuple[str, str | None], ...]) -> str:
    pairs = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels if value)
    return f"{{{pairs}}}" if pairs else ""
