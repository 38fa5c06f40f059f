"""The workload as the bodies of Prometheus remote write 1.0 requests.

WriteRequest: repeated TimeSeries = 1
TimeSeries:   repeated Label = 1, repeated Sample = 2
Label:        string name = 1, string value = 2
Sample:       double value = 1, int64 milliseconds = 2
"""

import struct
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import cramjam

from benchmarks.costs import workload
from rackpulse.model import Sample

Points = list[tuple[bytes, bytes]]
"""For each value, its series' labels and its Sample, both as fields of a TimeSeries."""
_FIRST, _SECOND = b"\x0a", b"\x12"  # The tags of fields that have a length.
_DOUBLE_FIRST, _INTEGER_SECOND = b"\x09", b"\x10"
_DOUBLE = struct.Struct("<d")


def points(sample: Sample) -> Points:
    """A series is named `<family>_<field>`, and labelled with the node and the device's keys."""
    time = _INTEGER_SECOND + _varint(sample.ts_us // 1000)
    head = _SECOND + _varint(len(_DOUBLE_FIRST) + _DOUBLE.size + len(time)) + _DOUBLE_FIRST
    found, current = [], None
    for family, reading, name, value in workload.values(sample):
        if reading is not current:
            current, keys = reading, [(key, getattr(reading, key)) for key in family.device_keys]
            series = _device(family.name, ("node", sample.node), *keys)
        found.append((series[name], head + _DOUBLE.pack(value) + time))
    return found


def request(ticks: Iterable[Points]) -> bytes:
    """Live traffic has one tick in a request. With more, each series' labels are sent only once."""
    by_series = defaultdict(list)
    for tick in ticks:
        for labels, point in tick:
            by_series[labels].append(point)
    body = b"".join([_field(_FIRST, labels + b"".join(some)) for labels, some in by_series.items()])
    return bytes(cramjam.snappy.compress_raw(body))


class _Device(dict[str, bytes]):
    """The labels of one device's series, by field. Encoding them for each value would take minutes."""

    def __init__(self, family: str, *keys: tuple[str, object]) -> None:
        self._family = family
        # The protocol wants labels sorted by name, and none of them empty.
        self._labels = b"".join(_label(key, str(one)) for key, one in sorted(keys) if one not in (None, ""))

    def __missing__(self, name: str) -> bytes:
        self[name] = _label("__name__", f"{self._family}_{name}") + self._labels
        return self[name]


_device = cache(_Device)


def _label(name: str, value: str) -> bytes:
    return _field(_FIRST, _field(_FIRST, name.encode()) + _field(_SECOND, value.encode()))


def _field(tag: bytes, content: bytes) -> bytes:
    return tag + _varint(len(content)) + content


@cache
def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])
