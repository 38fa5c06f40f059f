"""What a checkpoint tells the readers other than its owner: the cluster rules, `status` and other streams."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from rackpulse.model.readings.base import Origin
from rackpulse.processors.ingest.sequences import NodeSequences


class LastSample(NamedTuple):
    """A node's latest stored sample."""

    ts_us: int
    tick_ms: int
    origin: Origin
    jobs: tuple[str, ...]
    partition: str = ""
    alert_ids: frozenset[str] = frozenset()
    """The node rules' alerts that were firing after it."""

    @property
    def next_us(self) -> int:
        """The earliest time that the node's next sample can have."""
        return self.ts_us + self.tick_ms * 1000


class CheckpointSummary(NamedTuple):
    offset: int
    """Every record before this offset is stored."""
    saved_at: datetime
    last_samples: Mapping[str, LastSample]
    """By node. Imported samples do not count."""
    sequences: Mapping[str, NodeSequences]
    """By node, imported ones included."""
    dead_letters: int
    dead_letter_reason: str
    expired_messages: int
