"""Decides when buffered rows are committed."""

from typing import NamedTuple


class FlushPolicy(NamedTuple):
    interval_s: float
    """A flush is due at each multiple of this by the wall clock, when agents have just sent all they hold."""
    max_rows: int = 1_250_000
    """With this many rows, a flush is due at once, which bounds the buffer to about 400 MB."""

    def is_due(self, buffered_rows: int, last_flush_s: float, now_s: float) -> bool:
        return buffered_rows >= self.max_rows or now_s // self.interval_s != last_flush_s // self.interval_s
