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

    def take_turn(self) -> bool:
        """Return whether the work is due, and if so start the next period."""
        if is_due := time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + self._period_s
        return is_due
