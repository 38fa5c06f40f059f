"""The messages on rackpulse's topics, and their decoders."""

from rackpulse.model.messages import (
    ALERTS_TOPIC,
    DEAD_LETTERS_TOPIC,
    SAMPLES_TOPIC,
    WIRE_VERSION,
    Alert,
    BadMessageError,
    DeadLetter,
    Sample,
    decode_alert,
    decode_dead_letter,
    decode_sample,
    encode,
)
from rackpulse.model.readings import CpuReading, GpuReading, NicReading

__all__ = [
    "ALERTS_TOPIC",
    "DEAD_LETTERS_TOPIC",
    "SAMPLES_TOPIC",
    "WIRE_VERSION",
    "Alert",
    "BadMessageError",
    "CpuReading",
    "DeadLetter",
    "GpuReading",
    "NicReading",
    "Sample",
    "decode_alert",
    "decode_dead_letter",
    "decode_sample",
    "encode",
]
