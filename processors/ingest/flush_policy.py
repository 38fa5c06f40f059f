"""Decides when buffered rows are committed."""

from typing import NamedTuple


class Buffered(NamedTuple):
    rows: int
    samples_per_node: float


class FlushPolicy(NamedTuple):
    interval_s: float
    """A flush is due at each multiple of this by the wall clock, when agents have just sent all they hold."""
    enough_rows: int = 250_000
    """With fewer rows, an early flush would spend most of its time on commits."""
    enough_samples_per_node: int = 20
    """A flush writes usage rows for every node, so an early one waits for this many samples of each."""
    max_rows: int = 1_250_000
    """This bounds the buffer to about 400 MB, however many nodes there are."""

    def is_full(self, buffered: Buffered) -> bool:
        """Whether to flush early, as in a backlog: more rows would take memory, and save little CPU."""
        is_enough = buffered.samples_per_node >= self.enough_samples_per_node
        return buffered.rows >= (self.enough_rows if is_enough else self.max_rows)

    def is_due(self, buffered: Buffered, last_flush_s: float, now_s: float) -> bool:
        return self.is_full(buffered) or now_s // self.interval_s != last_flush_s // self.interval_s
