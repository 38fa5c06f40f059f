"""What a collector cannot measure, why, and what to do about it."""

import errno
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace
from natsort import natsorted

from rackpulse.model import Sample, SourceReading
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.producers.runtime.timer import monotonic_us
from rackpulse.system.errors import describe
from rackpulse.system.logs import Warnings

State = Literal["ok", "absent", "off", "paused", "denied", "failed", "stalled"]  # The worst comes last.
FAULTS = ("failed", "stalled")


class CollectionError(msgspec.Struct, frozen=True):
    """A record, never raised, of something that is not measured. Users read its text in `doctor`."""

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


def explain_error(error: Exception, what: str, device: str = "", *, if_absent: str = "") -> CollectionError:
    """Describe the exception of a failed read, with a fix where one is known."""
    number = error.errno if isinstance(error, OSError) else None
    if number in (errno.ENOENT, errno.ENOTDIR):
        return CollectionError(what, "absent", "the kernel does not offer it", if_absent, device)
    if number in (errno.EACCES, errno.EPERM):
        fix = "Run the agent as root, or give its user access."
        return CollectionError(what, "denied", describe(error), fix, device)
    fix = "Raise the agent's limit of open files." if number in (errno.EMFILE, errno.ENFILE) else ""
    return CollectionError(what, "failed", describe(error), fix, device)


class Health(msgspec.Struct):
    """The outcome of a collector's read. Errors that several devices share are merged, the worst first."""

    errors: list[CollectionError] = []
    has_values: bool = False
    duration_us: int | None = None

    def __post_init__(self) -> None:
        self.errors = _merged(tuple(self.errors))

    @property
    def state(self) -> State:
        """The worst error's state. Hardware normally lacks some readings, so that alone is still `ok`."""
        worst = self.errors[0].state if self.errors else "absent"
        return "ok" if worst == "absent" and self.has_values else worst

    def as_reading(self, name: str) -> SourceReading:
        """Give only the errors that explain the state. `doctor` alone lists what healthy hardware lacks."""
        errors = [error for error in self.errors if error.state != "absent" or self.state == "absent"]
        reason = wire_text("; ".join(map(str, errors)), LONG_TEXT_BYTES)
        fix = wire_text(" ".join(dict.fromkeys(error.fix for error in errors if error.fix)), LONG_TEXT_BYTES)
        return SourceReading(monotonic_us(), name, self.state, reason, fix, self.duration_us)


@lru_cache  # The errors are the same tick after tick.
def _merged(errors: tuple[CollectionError, ...]) -> list[CollectionError]:
    devices = defaultdict(set)
    for error in errors:
        devices[replace(error, device="")].add(error.device)
    merged = (replace(error, device=", ".join(natsorted(names))) for error, names in devices.items())
    return sorted(merged, key=lambda error: (-get_args(State).index(error.state), error.what))


class HealthReporter:
    """Adds each collector's health to the sample on slow ticks and when it changes, and logs faults."""

    def __init__(self) -> None:
        self._states: dict[str, State] = {}
        self._warnings = Warnings()

    def report(self, sample: Sample, healths: Mapping[str, Health], is_slow_tick: bool) -> None:
        for name, health in healths.items():
            if is_slow_tick or health.state != self._states.get(name):
                sample.source.append(health.as_reading(name))
                self._states[name] = health.state
            for error in health.errors:
                if error.state in FAULTS:
                    self._warnings.warn((name, error.device), f"The {name} source lacks {error}")
