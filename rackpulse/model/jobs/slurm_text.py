"""Parses the values that squeue and sacct print.

Each parser returns None where Slurm prints that there is no value. For malformed text it raises a ValueError
whose message can follow the value in a sentence, such as "is not a whole number".
"""

import re
from decimal import Decimal
from typing import NamedTuple

from rackpulse.model.jobs.records import NODE_LIST_BYTES
from rackpulse.model.readings.base import wire_text
from rackpulse.model.units import MICRO

FINAL_STATES = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL"),
    *("PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"),
)
WAITING_STATES = ("PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD")
"""The states of a job that waits in the queue. In sacct, REQUEUED is instead how an earlier run ended."""

_NO_VALUE = {"", "(null)", "n/a", "none", "none assigned", "unknown", "invalid", "not_set"}
_NO_LIMIT = {"unlimited", "infinite", "partition_limit"}
_MAX_BYTES = 2**62
_SIZE = re.compile(r"(\d{1,19}(?:\.\d{1,9})?)([KMGTP]?)")
_DURATION = re.compile(r"(?:(?:(\d{1,7})-)?(\d{1,7}):)?(\d\d?):([0-5]\d(?:\.\d{1,6})?)")
_STATE = re.compile(r"([A-Z_]{3,30})(?: by -?\d+)?")
_JOB_ID = re.compile(r"(\d{1,10}(?:_\d{1,10}|_\[[-\d,:%.]+\]?|\+\d{1,10})?)(?:\.([\w+.]{1,40}))?")


class Tres(NamedTuple):
    """Trackable resources, on all of a job's nodes together."""

    nodes: int | None = None
    cores: int | None = None
    mem_bytes: int | None = None
    gpus: int | None = None
    counts_all_gpus: bool = False
    """Whether `gres/gpu` is listed. If so the site tracks all GPUs, and a job that lists none has none."""


def optional(text: str) -> str | None:
    return None if text.lower() in _NO_VALUE else wire_text(text)


def node_list(text: str) -> str | None:
    """The hostlist, or None if it is too long to send, since a truncated list would be wrong."""
    return text if optional(text) and len(text.encode()) <= NODE_LIST_BYTES else None


def count(text: str) -> int | None:
    if text.lower() in _NO_VALUE | _NO_LIMIT:
        return None
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise ValueError("is not a whole number")
    return int(text)


def size_bytes(text: str, bare_unit: str = "") -> int | None:
    """Parse a size in powers of 1024. One without a suffix is in `bare_unit`, or else in bytes."""
    if text.lower() in _NO_VALUE:
        return None
    if match := _SIZE.fullmatch(text):
        size = round(Decimal(match[1]) * _scale(match[2] or bare_unit))
        if size <= _MAX_BYTES:
            return size
    raise ValueError("is not a size such as 62.50G")


def _scale(unit: str) -> int:
    return 1 << 10 * ("", *"KMGTP").index(unit)


def duration_us(text: str) -> int | None:
    if text.lower() in _NO_VALUE | _NO_LIMIT:
        return None
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError("is not a duration such as 1-02:03:04")
    days, hours, minutes, seconds = match.groups("0")
    return int((((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + Decimal(seconds)) * MICRO)


def duration_s(text: str) -> int | None:
    return None if (length_us := duration_us(text)) is None else length_us // MICRO


def epoch_us(text: str) -> int | None:
    """Parse a time that Slurm printed with SLURM_TIME_FORMAT=%s."""
    if (seconds := count(text)) and seconds >= 2**32:
        raise ValueError("is not a time in seconds since 1970")
    return seconds * MICRO if seconds else None


def state(text: str) -> str:
    if not (match := _STATE.fullmatch(text)):
        raise ValueError("is not a job's state")
    return match[1]


def job_and_step(text: str) -> tuple[str, str | None]:
    """Split `JOB.STEP`. The job is `123`, `123_4`, `123+1`, or `123_[7-8%1]` for pending array tasks."""
    if not (match := _JOB_ID.fullmatch(text)):
        raise ValueError("is not a job's id")
    return match[1], match[2]


def exit_code(text: str) -> str | None:
    """The exit code as `status:signal`. Older versions of squeue print the raw status of wait(2)."""
    if re.fullmatch(r"\d{1,3}:\d{1,3}", text):
        return text
    if not optional(text) or re.fullmatch(r"-\d+|\d{6,}", text):  # Slurm's marks for "not set".
        return None
    if not text.isdecimal():
        raise ValueError("is not an exit code such as 0:9")
    return f"{int(text) >> 8}:{int(text) & 0x7F}"


def tres(text: str) -> Tres:
    values = tres_values(text)
    # `gres/gpu` is the sum over GPU types. `gres/gpumem` and `gres/gpuutil` do not count GPUs.
    typed = [count(value) or 0 for name, value in values.items() if name.startswith("gres/gpu:")]
    gpus = count(values.get("gres/gpu", ""))
    return Tres(
        count(values.get("node", "")),
        count(values.get("cpu", "")),
        size_bytes(values.get("mem", ""), "M") or None,  # 0 means all of the nodes' memory.
        sum(typed) if gpus is None and typed else gpus,
        counts_all_gpus=gpus is not None,
    )


def tres_values(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.split(",")] if optional(text) else []
    if not all(name and value for name, _, value in pairs):
        raise ValueError("is not a list such as cpu=4,mem=16G")
    return {name: value for name, _, value in pairs}
