"""Factors between units. Readings are integers in small units, such as microseconds and milliwatts."""

from datetime import timedelta

MILLI = 1_000
MICRO = 1_000_000
MINUTE_US = 60 * MICRO
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US


MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
