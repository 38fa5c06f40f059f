"""The agent's own log lines, and the limit that keeps any log from flooding the stream."""

import logging
import threading
import time

from rackpulse.model import LogLine
from rackpulse.model.readings.base import PROSE_BYTES, wire_text

LINES_PER_S = 5
BURST_LINES = 200
_CLOCK_STEP_US = 1_000_000


class Limiter:
    """Lets a log's lines through at a bounded rate, and says how many it held back."""

    def __init__(self, log: str) -> None:
        self._log = wire_text(log)
        self._allowance = float(BURST_LINES)
        self._refilled_s = time.monotonic()
        self._last_us = 0

    def admit(self, lines: list[str], skipped_bytes: int = 0) -> list[LogLine]:
        """The newest lines win, since a failing program's last words matter most."""
        now_s = time.monotonic()
        self._allowance = min(self._allowance + (now_s - self._refilled_s) * LINES_PER_S, BURST_LINES)
        self._refilled_s = now_s
        dropped = max(len(lines) - int(self._allowance), 0)
        kept = lines[dropped:]
        self._allowance -= len(kept)
        if dropped or skipped_bytes:
            earlier = f", and {skipped_bytes} bytes before them" if skipped_bytes else ""
            kept.insert(0, f"[rackpulse left out {dropped} lines{earlier}: the log grows too fast]")
        # Distinct times keep the lines in order. But a clock that was set back is followed.
        first_us = time.time_ns() // 1000
        if 0 <= self._last_us - first_us < _CLOCK_STEP_US:
            first_us = self._last_us + 1
        self._last_us = first_us + len(kept)
        return [LogLine(first_us + n, self._log, wire_text(line, PROSE_BYTES)) for n, line in enumerate(kept)]


class OwnLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        self._limiter = Limiter("agent")
        self._lines: list[str] = []
        self._lines_lock = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        with self._lines_lock:
            self._lines.append(self.format(record))

    def take(self) -> list[LogLine]:
        with self._lines_lock:
            lines, self._lines = self._lines, []
        return self._limiter.admit(lines)
