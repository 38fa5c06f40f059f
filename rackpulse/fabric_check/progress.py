"""How far a check has come, and how long it still needs."""

import time
from collections.abc import Callable

Show = Callable[[str, int, int, float | None], None]
"""Called with the task, the steps done, the total of steps, and the seconds left."""


class Progress:
    def __init__(self, show: Show) -> None:
        self._show = show
        self._begun = self._planned_left = 0
        self._started_s = time.monotonic()

    def plan(self, steps: int) -> None:
        self._begun, self._planned_left, self._started_s = 0, steps, time.monotonic()

    def begin(self, task: str, extra_steps: int = 0) -> None:
        """Start a step. `extra_steps` counts the unplanned steps that are due, including this one."""
        left = self._planned_left + extra_steps
        left_s = left * (time.monotonic() - self._started_s) / self._begun if self._begun else None
        self._show(task, self._begun, self._begun + left, left_s)
        self._begun += 1
        self._planned_left -= not extra_steps
