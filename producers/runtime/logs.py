"""Sends the agent's own log with its samples, and keeps any log from flooding the stream."""

import logging
import time
from collections import deque

from rackpulse.model import LogLine
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.model.timestamps import wall_clock_us

LINES_PER_S = 5
BURST_LINES = 200
_CLOCK_STEP_US = 1_000_000


class LogRateLimiter:
    """Passes a log's lines at a bounded rate, and adds a line that says how many it dropped."""

    def __init__(self, log: str) -> None:
        self._log = wire_text(log)
        self._allowance = float(BURST_LINES)
        self._refilled_s = time.monotonic()
        self._last_us = 0

    def admit(self, lines: list[str], skipped_bytes: int = 0) -> list[LogLine]:
        """Keep the newest lines, since a failing program's last ones matter most."""
        now_s = time.monotonic()
        self._allowance = min(self._allowance + (now_s - self._refilled_s) * LINES_PER_S, BURST_LINES)
        self._refilled_s = now_s
        dropped = max(len(lines) - int(self._allowance), 0)
        kept = lines[dropped:]
        self._allowance -= len(kept)
        if dropped or skipped_bytes:
            earlier = f", and {skipped_bytes} bytes before them" if skipped_bytes else ""
            kept.insert(0, f"[rackpulse left out {dropped} lines{earlier}: the log grows too fast]")
        # Each line gets a later time than the last, to keep them in order, unless the clock was set back.
        first_us = wall_clock_us()
        if 0 <= self._last_us - first_us < _CLOCK_STEP_US:
            first_us = self._last_us + 1
        self._last_us = first_us + len(kept)
        texts = (wire_text(line, LONG_TEXT_BYTES) for line in kept)
        return [LogLine(first_us + number, self._log, text) for number, text in enumerate(texts)]


class AgentLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        self._limiter = LogRateLimiter("agent")
        self._lines: deque[str] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(self.format(record))

    def take(self) -> list[LogLine]:
        return self._limiter.admit([self._lines.popleft() for _ in range(len(self._lines))])
