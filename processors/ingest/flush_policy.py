"""Decides when buffered rows are committed."""

from typing import NamedTuple


class Buffered(NamedTuple):
    rows: int
    samples_per_node: float


class FlushPolicy(NamedTuple):
    interval_s: float
    """A flush is due at each multiple of this by the wall clock, when agents have just sent all they hold."""
    enough_rows: int = 250_000
    """A commit's fixed cost is small beside that of this many rows."""
    enough_samples_per_node: int = 20
    """A flush's cost for each device is small beside that of this many samples."""
    max_rows: int = 1_250_000
    """This bounds the buffer to about 400 MB, however many nodes there are."""

    def is_full(self, buffered: Buffered) -> bool:
        """Whether to flush early, as in a backlog: more rows would take memory, and save little CPU."""
        is_enough = buffered.samples_per_node >= self.enough_samples_per_node
        return buffered.rows >= (self.enough_rows if is_enough else self.max_rows)

    def is_due(self, buffered: Buffered, last_flush_s: float, now_s: float) -> bool:
        return self.is_full(buffered) or now_s // self.interval_s != last_flush_s // self.interval_s
