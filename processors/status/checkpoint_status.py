"""Tells from the checkpoints how far each partition is stored, and whether it still advances."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from rackpulse.processors.ingest.summary import CheckpointSummary
from rackpulse.processors.status.figures import OVERDUE_AFTER_S
from rackpulse.stream.interface import Partition


def ticks_s(checkpoint: CheckpointSummary) -> list[float]:
    """The sampling interval of each node in the partition."""
    return [max(sample.tick_ms, 1) / 1000 for sample in checkpoint.last_samples.values()]


def is_overdue(checkpoint: CheckpointSummary, now: datetime) -> bool:
    """Whether a newer checkpoint would have come by now, if all were well."""
    return (now - checkpoint.saved_at).total_seconds() > OVERDUE_AFTER_S + min(ticks_s(checkpoint), default=0)


class CheckpointStatus(NamedTuple):
    newest: dict[Partition, CheckpointSummary]
    previous: dict[Partition, CheckpointSummary]
    unreadable: dict[Partition, datetime]
    """The partitions that have only damaged checkpoints, each with the time of the last one."""

    @property
    def latest(self) -> Partition | None:
        """The partition that advanced last. An import does not count, since it says nothing of the agents."""
        live = [key for key, one in self.newest.items() if one.last_samples or not one.sequences]
        return max(live, key=lambda partition: self.newest[partition].saved_at, default=None)

    @property
    def is_fed_by_kafka(self) -> bool:
        return self.latest is not None and self.latest.stream.startswith("kafka-")

    def nodes_in_two_partitions(self, now: datetime) -> list[str]:
        """Duplicate host names that no processor can notice, since partitions were added in between."""
        sending = Counter(
            (partition.stream, node)
            for partition, before in self.previous.items()
            if not is_overdue(self.newest[partition], now)
            for node, sample in self.newest[partition].last_samples.items()
            if sample.ts_us != before.last_samples.get(node, sample).ts_us
        )
        return [node for (_, node), partitions in sending.items() if partitions > 1]
