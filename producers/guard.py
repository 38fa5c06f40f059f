"""Runs a source's blocking reads, so that one that fails or hangs costs only its own values.

A thread cannot be cancelled. When a call overstays, its thread is abandoned and the source is read again
in a new one, which passes over that call.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, NamedTuple, ParamSpec, Protocol, TypeVar

from rackpulse.model.readings import Reading
from rackpulse.system.errors import describe
from rackpulse.system.logs import Warnings

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Reading)
R_co = TypeVar("R_co", bound=Reading, covariant=True)

_LATE_CALLS_OF_A_SICK_DEVICE = 2
_LONGEST_REST_INTERVALS = 64


def monotonic_us() -> int:
    return time.monotonic_ns() // 1000


class _AbandonedError(BaseException):
    """Unwinds a thread whose call came back too late, past any source's own error handling."""


class _Call(NamedTuple):
    key: tuple[str, str]
    """The device, and the call's name."""
    started_s: float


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
        return name in names or len(names) >= _LATE_CALLS_OF_A_SICK_DEVICE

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

    def abandon_if_hung(self, patience_s: float) -> _Call | None:
        with self._lock:
            call = self._current
            if call is None or time.monotonic() - call.started_s < patience_s:
                return None
            self._abandoned = True
            self._bench.note_hanging(call)
            return call


class Source(Protocol[R_co]):
    def read(self, guard: Guard) -> Iterator[tuple[Hashable, R_co]]:
        """Each device's key and reading."""


class GuardedSource(Generic[R]):
    def __init__(self, name: str, source: Source[R], interval_s: float) -> None:
        self._name = name
        self._source = source
        self._deadline_s = 0.8 * interval_s
        self._patience_s = min(max(interval_s / 4, 0.1), 2)
        self._bench = _Bench(interval_s)
        self._readings: dict[Hashable, R] = {}
        self._warnings = Warnings()
        self._guard = Guard(self._bench)
        self._thread = threading.Thread()

    def collect(self) -> list[R]:
        """Block until the source is read or its deadline is over. Later readings go with the next tick."""
        deadline_s = time.monotonic() + self._deadline_s
        if not self._thread.is_alive():
            self._start_pass()
        while (left_s := deadline_s - time.monotonic()) > 0:
            self._thread.join(min(left_s, self._patience_s / 4))
            if not self._thread.is_alive():
                break
            if call := self._guard.abandon_if_hung(self._patience_s):
                device, name = call.key
                self._warnings.warn(device, f"No answer from {device} ({name}); reading the rest")
                self._start_pass()
        return [self._readings.pop(key) for key in list(self._readings)]

    def _start_pass(self) -> None:
        self._guard = Guard(self._bench)
        self._thread = threading.Thread(target=self._read, args=[self._guard], name=self._name, daemon=True)
        self._thread.start()

    def _read(self, guard: Guard) -> None:
        try:
            for key, reading in self._source.read(guard):
                self._readings[key] = reading
        except _AbandonedError:
            pass
        except Exception as error:
            self._warnings.warn("failed", f"The {self._name} source failed: {describe(error)}")
