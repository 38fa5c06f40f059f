"""The base class, field types and helpers that all readings share."""

from functools import partial
from typing import Annotated, Literal

import msgspec

from rackpulse.model.metrics import INT64_MAX, Ceiling, Counter, Gauge, Rate
from rackpulse.model.units import MICRO
from rackpulse.system.text import REPLACEMENT, to_text

DEGREES_C = (-60, 200)
YES_OR_NO = (0, 1)
NAME_BYTES = 256
LONG_TEXT_BYTES = 1024

Int = int | None
Quantity = Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None
Name = Annotated[str, msgspec.Meta(max_length=NAME_BYTES)]
Str = Name | None
LongText = Annotated[str, msgspec.Meta(max_length=LONG_TEXT_BYTES)]
Origin = Literal["measured", "simulated", "imported"]
Severity = Literal["info", "warning", "critical"]
END_OF_TIME_US = 7_258_118_400_000_000
TimestampUs = Annotated[int, msgspec.Meta(ge=0, lt=END_OF_TIME_US)]
"""Microseconds since 1970 UTC, before the year 2200."""


class Reading(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One device's values at one time. Add no field here: it would shift those of every subclass."""

    monotonic_us: Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)]


def wire_text(text: str, limit_bytes: int = NAME_BYTES) -> str:
    """Make external text safe to send: valid UTF-8, and truncated to the limit.

    One string that is too long or invalid would make the whole sample undecodable.
    """
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) <= limit_bytes:
        return encoded.decode()
    return to_text(encoded[: limit_bytes - 3]).removesuffix(REPLACEMENT) + "…"  # A cut may split a character.


size = partial(Gauge, unit="B")
flag = partial(Gauge, valid=YES_OR_NO)
seconds = partial(Gauge, unit="s", per=MICRO)


def errors(meaning: str, bits: int | None = None) -> Counter:
    return Counter(meaning, is_error=True, bits=bits)


def cpu_time(column: str, meaning: str, rate: Rate | None = None, ceiling: Ceiling | None = None) -> Counter:
    """A counter of CPU time in microseconds, which the views show in seconds."""
    return Counter(meaning, unit="s", column=column, per=MICRO, rate=rate, ceiling=ceiling)


def time_spent(column: str, meaning: str, per_us: int = 1) -> Counter:
    """A counter of time, shown as `<column>_s` and as a share of all time."""
    share = Rate(f"{column}_pct", f"Share of time {meaning}", "%", factor=100 / per_us)
    return Counter(f"Time {meaning}", unit="s", column=f"{column}_s", per=MICRO * per_us, rate=share)
