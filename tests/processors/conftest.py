import time
from types import SimpleNamespace

import pytest

from rackpulse.processors import failures


@pytest.fixture
def later(monkeypatch):
    """Moves on the clock by which failures back off and lapse."""
    clock = SimpleNamespace(now_s=0, time_ns=time.time_ns, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(failures, "time", clock)

    def advance(seconds):
        clock.now_s += seconds

    return advance
