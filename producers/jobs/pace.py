"""How often to look for what a job may yet reveal: on every tick while it is being set up, then seldom."""

import time

_SETTING_UP_S = 30
_LOOK_EVERY_S = 10


class Pace:
    def __init__(self) -> None:
        self._began_s = self._due_s = time.monotonic()

    @property
    def is_early(self) -> bool:
        return time.monotonic() - self._began_s < _SETTING_UP_S

    def is_due(self, *, is_eager: bool = True) -> bool:
        if time.monotonic() < self._due_s and not (is_eager and self.is_early):
            return False
        self._due_s = time.monotonic() + _LOOK_EVERY_S
        return True
