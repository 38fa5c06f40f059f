"""Runs a source's blocking reads, so that one that fails or hangs costs only its own values.

A thread cannot be cancelled. When a call overstays, its thread is abandoned and the source is read again
in a new one, which passes over that call. The abandoned thread runs to the end of that call and no further.
So a call may change only what no other call uses, or replace a value whole, or take a lock.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

from rackpulse.producers.runtime.health import Gap, Health, gap_from
from rackpulse.producers.runtime.threads import run_in_background

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_LATE_CALLS_OF_A_SICK_DEVICE = 2
_LONGEST_REST_INTERVALS = 64


def monotonic_us() -> int:
    return time.monotonic_ns() // 1000


class _AbandonedError(BaseException):
    """Unwinds a thread whose call came back too late, past any source's own error handling."""


_Call = tuple[str, str]
"""The device, if there is one, and the call's name."""


class _Outcome(NamedTuple):
    gaps: list[Gap]
    health: Health


class _Bench:
    """The calls that are passed over: while they hang, and then for longer each time they have been late."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self.entries: dict[_Call, tuple[float, int]] = {}
        """Until when each call sits out, and for how many intervals it last had to."""

    def holds(self, device: str, name: str) -> bool:
        now_s = time.monotonic()
        names = [
            key[1]
            for key, (until_s, _) in self.entries.copy().items()
            if key[0] == device and until_s > now_s
        ]
        return name in names or (bool(device) and len(names) >= _LATE_CALLS_OF_A_SICK_DEVICE)

    def gaps(self) -> list[Gap]:
        fix = "Look for the cause in the kernel log; the rest is still read."
        return [
            Gap(name, "stalled", "no answer", fix, device)
            for (device, name), (until_s, _) in self.entries.copy().items()
            if until_s > time.monotonic()
        ]

    def forget_unused(self) -> None:
        """Drop the calls that are no longer made, such as those about a process or job that has ended."""
        unused_s = time.monotonic() - _LONGEST_REST_INTERVALS * self._interval_s
        for call, (until_s, _) in self.entries.copy().items():
            if until_s < unused_s:
                del self.entries[call]

    def note_hanging(self, call: _Call) -> None:
        _, intervals = self.entries.get(call, (0, 0))
        self.entries[call] = math.inf, min(max(1, 4 * intervals), _LONGEST_REST_INTERVALS)

    def note_returned(self, call: _Call, *, late: bool) -> None:
        if late:
            _, intervals = self.entries[call]
            self.entries[call] = time.monotonic() + intervals * self._interval_s, intervals
        else:
            self.entries.pop(call, None)


class Guard:
    """One pass over a source. Every call that may block goes through it."""

    def __init__(self, bench: _Bench) -> None:
        self._bench = bench
        self._lock = threading.Lock()
        self._current: tuple[str, str, float] | None = None
        """The call that is under way, and when it began."""
        self._overstayed: _Call | None = None
        """The call for which the pass was abandoned, until it returns."""
        self._is_abandoned = False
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
        if self._bench.entries and self._bench.holds(device, name):
            return None
        self._current = device, name, time.monotonic()
        try:
            return function(*args, **kwargs)
        finally:
            self._end_call(device, name)

    def each(self, device: str, names: Iterable[str]) -> Iterator[str]:
        """The names that are not passed over. The loop's body counts as the call, at less cost."""
        benched = self._bench.entries
        for name in names:
            if not (benched and self._bench.holds(device, name)):
                self._current = device, name, time.monotonic()
                yield name
                self._current = None  # Before the look at the flag; see `abandon_if_hung`.
                if benched or self._is_abandoned:
                    self._end_call(device, name)

    def end(self) -> None:
        """End the call of an `each` that was left early. The pass cannot be abandoned afterwards."""
        self._end_call("", "")

    def abandon_if_hung(self, patience_s: float) -> bool:
        with self._lock:
            call = self._current
            if call is None or time.monotonic() - call[2] < patience_s:
                return False
            # `each` ends its calls without the lock. Either it sees this flag, or we see that it has gone on.
            self._is_abandoned = True
            if self._current is call:
                self._overstayed = call[:2]
                self._bench.note_hanging(self._overstayed)
            else:
                self._is_abandoned = False
            return self._is_abandoned

    def _end_call(self, device: str, name: str) -> None:
        with self._lock:
            self._current = None
            if self._is_abandoned:
                if self._overstayed:
                    self._bench.note_returned(self._overstayed, late=True)
                self._overstayed = None
                raise _AbandonedError
            if self._bench.entries:
                self._bench.note_returned((device, name), late=False)


class Source(Protocol[T_co]):
    def read(self, guard: Guard) -> Iterator[tuple[Hashable, T_co]]:
        """Each device's key and reading."""


class _Pass(NamedTuple):
    guard: Guard
    busy: threading.Lock
    """Held from when the pass is prepared until it is over."""


class GuardedSource(Generic[T]):
    def __init__(self, source: Source[T], interval_s: float, patience_s: float | None = None) -> None:
        """A call that takes `patience_s` counts as hanging."""
        self._source = source
        self._patience_s = patience_s or min(max(interval_s / 4, 0.1), 2)
        self._bench = _Bench(interval_s)
        self._readings: dict[Hashable, T] = {}
        self._pass = _Pass(Guard(self._bench), threading.Lock())
        self._last_pass: _Outcome | None = None

    @property
    def is_reading(self) -> bool:
        return self._pass.busy.locked()

    @property
    def gaps(self) -> list[Gap]:
        """Those of the last whole pass, and the calls that are passed over now."""
        return [*(self._last_pass.gaps if self._last_pass else []), *self._bench.gaps()]

    @property
    def health(self) -> Health | None:
        """None until there is something to say."""
        last = self._last_pass and self._last_pass.health
        if not self._bench.entries:
            return last
        if last:
            return Health(self.gaps, last.has_values, last.duration_us)
        return Health(gaps) if (gaps := self.gaps) else None

    def start(self) -> None:
        if not self.is_reading:
            self.prepare()
            self.run_in_thread()

    def harvest(self, wait_s: float) -> list[T]:
        """What has been read since the last call, once the pass or the wait is over. The rest comes later."""
        deadline_s = time.monotonic() + wait_s
        while self.is_reading:
            if self._pass.guard.abandon_if_hung(self._patience_s):
                self.prepare()
                self.run_in_thread()
            if (left_s := deadline_s - time.monotonic()) <= 0:
                break
            if (busy := self._pass.busy).acquire(timeout=min(left_s, self._patience_s / 4)):
                busy.release()
        return [self._readings.pop(key) for key in list(self._readings)]

    def prepare(self) -> None:
        """Begin a pass, which the caller must then have run."""
        self._bench.forget_unused()
        busy = threading.Lock()
        busy.acquire()
        self._pass = _Pass(Guard(self._bench), busy)

    def run_in_thread(self) -> None:
        try:
            run_in_background(self.run)
        except RuntimeError as error:
            self._pass.guard.note(
                Gap("its values", "failed", str(error), "Raise the agent's limit of tasks.")
            )
            self._finish(self._pass)

    def run(self) -> None:
        own, started_us, has_values = self._pass, monotonic_us(), False
        with suppress(_AbandonedError):
            try:
                for key, reading in self._source.read(own.guard):
                    self._readings[key], has_values = reading, True
            except Exception as error:
                own.guard.note(gap_from(error, "the rest of its values" if has_values else "its values"))
            own.guard.end()
            self._finish(own, has_values, monotonic_us() - started_us)

    def _finish(self, own: _Pass, has_values: bool = False, duration_us: int = 0) -> None:
        self._last_pass = _Outcome(own.guard.gaps, Health(own.guard.gaps, has_values, duration_us))
        own.busy.release()


class Round:
    """Reads sources one after another in one thread.

    Side by side they cost far more, since their threads hand the interpreter over at each system call.
    """

    def __init__(self, sources: Iterable[GuardedSource[Any]], on_done: Callable[[], None]) -> None:
        self._waiting = deque(source for source in sources if not source.is_reading)
        self._on_done = on_done
        for source in self._waiting:
            source.prepare()
        with suppress(RuntimeError):  # `spread` tries again, and tells of the failure.
            run_in_background(self._run)

    def spread(self) -> None:
        """Give each source that still waits for its turn a thread of its own."""
        for source in self._take():
            source.run_in_thread()

    def _run(self) -> None:
        for source in self._take():
            source.run()
        self._on_done()

    def _take(self) -> Iterator[GuardedSource[Any]]:
        with suppress(IndexError):  # Two threads may be taking.
            while True:
                yield self._waiting.popleft()
