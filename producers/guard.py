"""Runs a source's blocking reads, so that one that fails or hangs costs only its own values.

A thread cannot be cancelled. When a call overstays, its thread is abandoned and the source is read again
in a new one, which passes over that call.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, NamedTuple, ParamSpec, Protocol, TypeVar

from rackpulse.producers.health import Gap, Health, gap_from

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_LATE_CALLS_OF_A_SICK_DEVICE = 2
_LONGEST_REST_INTERVALS = 64


def monotonic_us() -> int:
    return time.monotonic_ns() // 1000


class _AbandonedError(BaseException):
    """Unwinds a thread whose call came back too late, past any source's own error handling."""


class _Call(NamedTuple):
    key: tuple[str, str]
    """The device, if there is one, and the call's name."""
    started_s: float


class _Pass(NamedTuple):
    gaps: list[Gap]
    has_values: bool
    duration_us: int


class _Bench:
    """The calls that are passed over: while they hang, and then for longer each time they have been late."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._entries: dict[tuple[str, str], tuple[float, int]] = {}
        """Until when each call sits out, and for how many intervals it last had to."""

    def holds(self, device: str, name: str) -> bool:
        if not self._entries:
            return False
        now_s = time.monotonic()
        names = [
            key[1]
            for key, (until_s, _) in self._entries.copy().items()
            if key[0] == device and until_s > now_s
        ]
        return name in names or (bool(device) and len(names) >= _LATE_CALLS_OF_A_SICK_DEVICE)

    def gaps(self) -> list[Gap]:
        fix = "Look for the cause in the kernel log; the rest is still read."
        return [
            Gap(name, "stalled", "no answer", fix, device)
            for (device, name), (until_s, _) in self._entries.copy().items()
            if until_s > time.monotonic()
        ]

    def note_hanging(self, call: _Call) -> None:
        _, intervals = self._entries.get(call.key, (0, 0))
        self._entries[call.key] = math.inf, min(max(1, 4 * intervals), _LONGEST_REST_INTERVALS)

    def note_returned(self, call: _Call, *, late: bool) -> None:
        if late:
            _, intervals = self._entries[call.key]
            self._entries[call.key] = time.monotonic() + intervals * self._interval_s, intervals
        elif self._entries:
            self._entries.pop(call.key, None)


class Guard:
    """One pass over a source. Every call that may block goes through it."""

    def __init__(self, bench: _Bench) -> None:
        self._bench = bench
        self._lock = threading.Lock()
        self._current: _Call | None = None
        self._abandoned = False
        self.gaps: list[Gap] = []

    def note(self, gap: Gap) -> None:
        self.gaps.append(gap)

    def attempt(
        self, what: str, function: Callable[[], T], device: str = "", *, if_absent: str = ""
    ) -> T | None:
        """Like `call`, but a failure to read or parse is noted as a gap, and gives None."""
        try:
            return self.call(device, what, function)
        except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
            self.note(gap_from(error, what, device, if_absent=if_absent))
            return None

    def call(
        self, device: str, name: str, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None:
        """Call the function, or give None if this call, or the whole device, has lately been hanging."""
        if self._bench.holds(device, name):
            return None
        call = self._current = _Call((device, name), time.monotonic())
        try:
            return function(*args, **kwargs)
        finally:
            with self._lock:
                self._current = None
                self._bench.note_returned(call, late=self._abandoned)
                if self._abandoned:
                    raise _AbandonedError

    def abandon_if_hung(self, patience_s: float) -> bool:
        with self._lock:
            call = self._current
            if call is None or time.monotonic() - call.started_s < patience_s:
                return False
            self._abandoned = True
            self._bench.note_hanging(call)
            return True


class Source(Protocol[T_co]):
    def read(self, guard: Guard) -> Iterator[tuple[Hashable, T_co]]:
        """Each device's key and reading."""


class GuardedSource(Generic[T]):
    def __init__(self, source: Source[T], interval_s: float, patience_s: float | None = None) -> None:
        """A call that takes `patience_s` counts as hanging."""
        self._source = source
        self._patience_s = patience_s or min(max(interval_s / 4, 0.1), 2)
        self._bench = _Bench(interval_s)
        self._readings: dict[Hashable, T] = {}
        self._guard = Guard(self._bench)
        self._thread = threading.Thread()
        self._last_pass: _Pass | None = None

    @property
    def is_reading(self) -> bool:
        return self._thread.is_alive()

    @property
    def gaps(self) -> list[Gap]:
        """Those of the last whole pass, and the calls that are passed over now."""
        return [*(self._last_pass.gaps if self._last_pass else []), *self._bench.gaps()]

    @property
    def health(self) -> Health | None:
        """None until there is something to say."""
        if self._last_pass:
            return Health(self.gaps, self._last_pass.has_values, self._last_pass.duration_us)
        return Health(gaps) if (gaps := self.gaps) else None

    def start(self) -> None:
        if not self.is_reading:
            self._start_pass()

    def harvest(self, wait_s: float) -> list[T]:
        """What has been read since the last call, once the pass or the wait is over. The rest comes later."""
        deadline_s = time.monotonic() + wait_s
        while self.is_reading:
            if self._guard.abandon_if_hung(self._patience_s):
                self._start_pass()
            if (left_s := deadline_s - time.monotonic()) <= 0:
                break
            self._thread.join(min(left_s, self._patience_s / 4))
        return [self._readings.pop(key) for key in list(self._readings)]

    def _start_pass(self) -> None:
        self._guard = Guard(self._bench)
        self._thread = threading.Thread(target=self._read, args=[self._guard], daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            gap = Gap("its values", "failed", str(error), "Raise the agent's limit of tasks.")
            self._last_pass = _Pass([gap], False, 0)

    def _read(self, guard: Guard) -> None:
        started_us, has_values = monotonic_us(), False
        try:
            for key, reading in self._source.read(guard):
                self._readings[key], has_values = reading, True
        except _AbandonedError:
            return
        except Exception as error:
            guard.note(gap_from(error, "the rest of its values" if has_values else "its values"))
        self._last_pass = _Pass(guard.gaps, has_values, monotonic_us() - started_us)
