"""Decides when buffered rows are committed."""

from typing import NamedTuple


class FlushPolicy(NamedTuple):
    interval_s: float
    busy_rows: int = 100_000
    """With this many rows, the interval doubles: a flush writes windows for every device, however short."""
    max_rows: int = 400_000
    """With this many rows, a flush is due at once, which bounds the memory."""

    def is_due(self, buffered_rows: int, last_flush_s: float, now_s: float) -> bool:
        interval_s = self.interval_s * (2 if buffered_rows >= self.busy_rows else 1)
        return buffered_rows >= self.max_rows or now_s - last_flush_s >= interval_s
