"""Timing by the monotonic clock, which is unaffected when the wall clock is set."""

import time


def monotonic_us() -> int:
    return time.monotonic_ns() // 1000


class Timer:
    """Paces work that is done at most once in a period. It is due at once when it is new."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._created_s = self._due_s = time.monotonic()

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._created_s

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_s

    def take_turn(self) -> bool:
        """Return whether the work is due, and if so start the next period."""
        if is_due := self.is_due:
            self._due_s = time.monotonic() + self._period_s
        return is_due


class SettlingTimer(Timer):
    """Paces a read of facts that seldom change. It stays due until two reads in a row have agreed."""

    _result: object = None

    def record(self, result: object) -> None:
        """Note what a read found. None stands for a read that failed, and agrees with nothing."""
        has_settled = result is not None and result == self._result
        self._due_s = time.monotonic() + (self._period_s if has_settled else 0)
        self._result = result
