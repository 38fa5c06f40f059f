"""What a source cannot measure, why, and what to do about it."""

import errno
from collections import defaultdict
from functools import lru_cache
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace
from natsort import natsorted

from rackpulse.model import SourceReading
from rackpulse.model.readings.base import PROSE_BYTES, wire_text
from rackpulse.system.errors import describe

State = Literal["ok", "absent", "off", "paused", "denied", "failed", "stalled"]
_BY_WEIGHT = get_args(State)
FAULTS = ("failed", "stalled")


class Gap(msgspec.Struct, frozen=True):
    what: str
    state: State
    why: str
    fix: str = ""
    device: str = ""

    @property
    def subject(self) -> str:
        return f"{self.what} of {self.device}" if self.device else self.what

    def __str__(self) -> str:
        return f"{self.subject}: {self.why}"


class Health(msgspec.Struct):
    gaps: list[Gap] = []
    """With the gaps that several devices share as one, and the gravest first."""
    has_values: bool = False
    duration_us: int | None = None

    def __post_init__(self) -> None:
        self.gaps = _merged(tuple(self.gaps))

    @property
    def state(self) -> State:
        """It is normal for hardware to lack some readings, so that alone leaves a source `ok`."""
        gravest = self.gaps[0].state if self.gaps else "absent"
        return "ok" if gravest == "absent" and self.has_values else gravest

    def as_reading(self, source: str, now_us: int) -> SourceReading:
        """It has the gaps that explain the state. Only `doctor` lists what healthy hardware lacks."""
        gaps = [gap for gap in self.gaps if gap.state != "absent" or self.state == "absent"]
        reason = wire_text("; ".join(map(str, gaps)), PROSE_BYTES)
        fix = wire_text(" ".join(dict.fromkeys(gap.fix for gap in gaps if gap.fix)), PROSE_BYTES)
        return SourceReading(now_us, source, self.state, reason, fix, self.duration_us)


@lru_cache  # They are the same tick after tick.
def _merged(gaps: tuple[Gap, ...]) -> list[Gap]:
    devices = defaultdict(set)
    for gap in gaps:
        devices[replace(gap, device="")].add(gap.device)
    merged = (replace(gap, device=", ".join(natsorted(names))) for gap, names in devices.items())
    return sorted(merged, key=lambda gap: (-_BY_WEIGHT.index(gap.state), gap.what))


def gap_from(error: Exception, what: str, device: str = "", *, if_absent: str = "") -> Gap:
    """The gap that a failed read leaves."""
    number = error.errno if isinstance(error, OSError) else None
    if number in (errno.ENOENT, errno.ENOTDIR):
        return Gap(what, "absent", "the kernel does not offer it", if_absent, device)
    if number in (errno.EACCES, errno.EPERM):
        return Gap(what, "denied", describe(error), "Run the agent as root, or give its user access.", device)
    if number in (errno.EMFILE, errno.ENFILE):
        return Gap(what, "failed", describe(error), "Raise the agent's limit of open files.", device)
    return Gap(what, "failed", describe(error), device=device)
