"""Runs a collector's blocking calls, so that a call that fails or hangs loses only its own values.

A thread cannot be cancelled. When a call times out, its thread is abandoned, and the collector is read again
in a new thread that skips that call. The abandoned thread runs to the end of that call and no further.
So a guarded call may only change state that no other call uses, replace a value whole, or take a lock.
"""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, ParamSpec, TypeVar

from rackpulse.producers.runtime.health import CollectionError, Health, State, explain_error
from rackpulse.producers.runtime.timer import monotonic_us

P = ParamSpec("P")
T = TypeVar("T")
Readings = Iterator[tuple[Hashable, T]]  # A later reading replaces an unsent one that has the same key.
_Call = tuple[str, str]  # The device, which may be empty, and the call's name.

_SKIPPED_CALLS_TO_SKIP_DEVICE = 2
_MAX_BACKOFF_INTERVALS = 64
_idle_threads: list[SimpleQueue[Callable[[], None]]] = []


def run_in_background(function: Callable[[], None]) -> None:
    """Run it at once in a pooled daemon thread. An executor's thread that hangs would block the exit."""

    def work() -> None:
        while True:
            inbox.get()()
            _idle_threads.append(inbox)

    try:
        inbox = _idle_threads.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=work, daemon=True).start()
    inbox.put(function)


class _AbandonedError(BaseException):
    """Unwinds a thread whose call returned too late, past the collector's own error handling."""


class CircuitBreaker:
    """Skips a call while it hangs, and afterwards for a backoff that grows each time it is late again."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self.tripped: dict[_Call, tuple[float, int]] = {}  # Skipped until when, and the backoff in intervals.

    def skipped_calls(self) -> list[_Call]:
        return [call for call, (until_s, _) in self.tripped.copy().items() if until_s > time.monotonic()]

    def skips(self, device: str, name: str) -> bool:
        names = [its_name for its_device, its_name in self.skipped_calls() if its_device == device]
        return name in names or (bool(device) and len(names) >= _SKIPPED_CALLS_TO_SKIP_DEVICE)

    def forget_unused(self) -> None:
        """Drop the calls that are no longer made, such as those about a process or job that has ended."""
        unused_s = time.monotonic() - _MAX_BACKOFF_INTERVALS * self._interval_s
        for call, (until_s, _) in self.tripped.copy().items():
            if until_s < unused_s:
                del self.tripped[call]

    def trip(self, call: _Call) -> None:
        _, intervals = self.tripped.get(call, (0, 0))
        self.tripped[call] = math.inf, min(max(1, 4 * intervals), _MAX_BACKOFF_INTERVALS)

    def start_backoff(self, call: _Call) -> None:
        _, intervals = self.tripped[call]
        self.tripped[call] = time.monotonic() + intervals * self._interval_s, intervals


class Guard:
    """Times the calls of one read of a collector, and gathers that read's collection errors."""

    def __init__(self, breaker: CircuitBreaker) -> None:
        self._breaker = breaker
        self._lock = threading.Lock()
        self._current: tuple[str, str, float] | None = None  # The call under way, and when it began.
        self._hung: _Call | None = None  # The call for which the read was abandoned, until it returns.
        self._is_abandoned = False
        self.errors: list[CollectionError] = []

    def report(self, what: str, state: State, why: str, fix: str = "", device: str = "") -> None:
        """Record that something is not measured. The arguments are those of `CollectionError`."""
        self.errors.append(CollectionError(what, state, why, fix, device))

    def attempt(
        self, what: str, function: Callable[[], T], device: str = "", *, if_absent: str = ""
    ) -> T | None:
        """Like `call`, but report a failure to read or parse, and return None. `if_absent` is the fix."""
        try:
            return self.call(device, what, function)
        except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
            self.errors.append(explain_error(error, what, device, if_absent=if_absent))
            return None

    def call(
        self, device: str, name: str, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None:
        """Call the function, or return None if this call, or the whole device, has recently hung."""
        if self._breaker.tripped and self._breaker.skips(device, name):
            return None
        self._current = device, name, time.monotonic()
        try:
            return function(*args, **kwargs)
        finally:
            self._current = None  # This must come before the flag is read; see `abandon_if_hung`.
            if self._breaker.tripped or self._is_abandoned:
                self.end_call(device, name)

    def each(self, device: str, names: Iterable[str]) -> Iterator[str]:
        """Yield the names that are not skipped, and time the loop's body. It is cheaper than many `call`s."""
        tripped = self._breaker.tripped
        for name in names:
            if not (tripped and self._breaker.skips(device, name)):
                self._current = device, name, time.monotonic()
                yield name
                self._current = None
                if tripped or self._is_abandoned:
                    self.end_call(device, name)

    def abandon_if_hung(self, timeout_s: float) -> bool:
        """Abandon the read if its current call has outlasted the timeout, and return whether it was."""
        with self._lock:
            call = self._current
            if call is None or time.monotonic() - call[2] < timeout_s:
                return False
            # Calls end without the lock. Either the thread sees this flag, or we see that it has gone on.
            self._is_abandoned = True
            if self._current is call:
                self._hung = call[:2]
                self._breaker.trip(self._hung)
            else:
                self._is_abandoned = False
            return self._is_abandoned

    def end_call(self, device: str = "", name: str = "") -> None:
        """Stop timing the current call. If the read was abandoned meanwhile, unwind its thread."""
        with self._lock:
            self._current = None
            if self._is_abandoned:
                if self._hung:
                    self._breaker.start_backoff(self._hung)
                self._hung = None
                raise _AbandonedError
            self._breaker.tripped.pop((device, name), None)


class GuardedReader(Generic[T]):
    """Runs a `read` function in the background, and keeps what it yields until that is taken."""

    def __init__(self, read: Callable[[Guard], Readings[T]], interval_s: float, timeout_s: float = 0) -> None:
        """A call counts as hung after `timeout_s`, which by default is a quarter of the interval."""
        self._read, self.interval_s = read, interval_s
        self._timeout_s = timeout_s or min(max(interval_s / 4, 0.1), 2)
        self.breaker = CircuitBreaker(interval_s)
        self._readings: dict[Hashable, T] = {}
        self._guard = Guard(self.breaker)
        self._busy = threading.Lock()  # Held from when a read is prepared until it is over.
        self._last_errors: list[CollectionError] = []
        self._last_health: Health | None = None
        self.duration_us = 0

    @property
    def is_reading(self) -> bool:
        return self._busy.locked()

    @property
    def errors(self) -> list[CollectionError]:
        """The errors of the last finished read, and one for each call that is being skipped."""
        fix = "Look for the cause in the kernel log; the rest is still read."
        return self._last_errors + [
            CollectionError(name, "stalled", "no answer", fix, device)
            for device, name in self.breaker.skipped_calls()
        ]

    @property
    def health(self) -> Health | None:
        last = self._last_health
        if not self.breaker.tripped:
            return last
        if last:
            return Health(self.errors, last.has_values, last.duration_us)
        return Health(errors) if (errors := self.errors) else None

    def start(self) -> None:
        if not self.is_reading:
            self.prepare()
            self.run_in_thread()

    def wait(self, wait_s: float) -> None:
        """Wait for the read to finish. If one of its calls hangs, start the read again without that call."""
        deadline_s = time.monotonic() + wait_s
        while self.is_reading:
            if self._guard.abandon_if_hung(self._timeout_s):
                self.prepare()
                self.run_in_thread()
            if (left_s := deadline_s - time.monotonic()) <= 0:
                break
            if (busy := self._busy).acquire(timeout=min(left_s, self._timeout_s / 4)):
                busy.release()

    def take(self, wait_s: float = 0) -> list[T]:
        """Return the readings since the last call. A read that outlasts the wait delivers the rest later."""
        if self.is_reading:
            self.wait(wait_s)
        return [self._readings.pop(key) for key in list(self._readings)]

    def prepare(self) -> None:
        """Begin a read. The caller must follow it with `run` or `run_in_thread`."""
        if self.breaker.tripped:
            self.breaker.forget_unused()
        busy = threading.Lock()
        busy.acquire()
        self._guard, self._busy = Guard(self.breaker), busy

    def run_in_thread(self) -> None:
        try:
            run_in_background(self.run)
        except RuntimeError as error:
            self._guard.report("its values", "failed", str(error), "Raise the agent's limit of tasks.")
            self._finish(has_values=False, duration_us=0)

    def run(self) -> None:
        guard, started_us, has_values = self._guard, monotonic_us(), False
        with suppress(_AbandonedError):
            try:
                for key, reading in self._read(guard):
                    self._readings[key], has_values = reading, True
            except Exception as error:
                what = "the rest of its values" if has_values else "its values"
                guard.errors.append(explain_error(error, what))
            guard.end_call()  # An `each` may have been left early. From here on the read cannot be abandoned.
            self._finish(has_values, monotonic_us() - started_us)

    def _finish(self, has_values: bool, duration_us: int) -> None:
        self._last_errors, self.duration_us = self._guard.errors, duration_us
        self._last_health = Health(self._last_errors, has_values, duration_us)
        self._busy.release()
