"""Time series as the bodies of Prometheus remote write 1.0 requests.

WriteRequest: repeated TimeSeries = 1
TimeSeries:   repeated Label = 1, repeated Sample = 2
Label:        string name = 1, string value = 2
Sample:       double value = 1, int64 milliseconds = 2
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise

import cramjam
import numpy as np

from benchmarks.costs.series import Labels, Series
from rackpulse.model.units import MILLI

_FIRST, _SECOND = b"\x0a", b"\x12"  # The tags of fields that have a length.
_DOUBLE_FIRST, _INTEGER_SECOND = b"\x09", b"\x10"
_TIME_BYTES = 6
"""The length of a time's varint until the year 2109, so that all samples have one size."""
_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "S1"), ("time", "u1", _TIME_BYTES)])


def request(series: Sequence[Series]) -> bytes:
    """Return one request that holds all of these series."""
    return _body(_field(_FIRST, _labels(one.labels) + samples) for one, samples in _encoded(series))


def requests(series: Sequence[Series], span_s: int) -> dict[int, bytes]:
    """Return one request for each `span_s` of the clock, by the second at which it starts, oldest first."""
    by_start, size = defaultdict(list), _SAMPLE.itemsize
    for one, samples in _encoded(series):
        labels, starts_s = _labels(one.labels), one.times_ms // (span_s * MILLI) * span_s
        firsts = [0, *(np.flatnonzero(np.diff(starts_s)) + 1).tolist()]
        spans = pairwise([*firsts, len(starts_s)])
        for start_s, (first, end) in zip(starts_s[firsts].tolist(), spans, strict=True):
            by_start[start_s].append(_field(_FIRST, labels + samples[first * size : end * size]))
    return {start_s: _body(fields) for start_s, fields in sorted(by_start.items())}


def _body(fields: Iterable[bytes]) -> bytes:
    return bytes(cramjam.snappy.compress_raw(b"".join(fields)))


def _encoded(series: Sequence[Series]) -> Iterator[tuple[Series, bytes]]:
    """Yield each series with its samples, as fields of a TimeSeries."""
    times_ms = np.concatenate([one.times_ms for one in series])
    samples = np.empty(len(times_ms), _SAMPLE)
    samples["head"] = _SECOND + _varint(_SAMPLE.itemsize - 2) + _DOUBLE_FIRST
    samples["value"], samples["tag"] = np.concatenate([one.values for one in series]), _INTEGER_SECOND
    for place in range(_TIME_BYTES):
        digits = (times_ms >> 7 * place).astype(np.uint8)
        samples["time"][:, place] = digits | 128 if place < _TIME_BYTES - 1 else digits
    ends = accumulate(len(one.values) for one in series)
    for one, end in zip(series, ends, strict=True):
        yield one, samples[end - len(one.values) : end].data.tobytes()


def _labels(labels: Labels) -> bytes:
    return b"".join([_label(name, value) for name, value in labels])


@cache
def _label(name: str, value: str) -> bytes:
    return _field(_FIRST, _field(_FIRST, name.encode()) + _field(_SECOND, value.encode()))


def _field(tag: bytes, content: bytes) -> bytes:
    return tag + _varint(len(content)) + content


@cache
def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])
