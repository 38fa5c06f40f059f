"""Divides maintenance among the processors, by the partitions that each owns.

When a processor dies, Kafka gives its partitions to the others, and its work goes with them. For a while two
processors may both do a piece of work. That is safe, since Delta refuses the second commit.
"""

import zlib
from dataclasses import dataclass
from functools import cached_property

from rackpulse.sinks.tables.file_names import Position
from rackpulse.stream.interface import Partition


@dataclass(frozen=True)
class Share:
    partitions: frozenset[Partition]
    partition_count: int
    """How many partitions all processors own together."""

    @property
    def is_leader(self) -> bool:
        """The leader does the work that is not divided."""
        return 0 in self._numbers

    def has(self, name: str) -> bool:
        """Whether the job, table or file of this name is ours. Exactly one processor has each name."""
        return zlib.crc32(name.encode()) % max(self.partition_count, 1) in self._numbers

    def has_rollup(self, position: Position) -> bool:
        """A processor rolls up its own partitions' rows, since it has their files in its cache."""
        number = self._number_by_transaction.get(position.transaction_id)
        return self.has(position.transaction_id) if number is None else number in self._numbers

    @cached_property
    def _numbers(self) -> set[int]:
        return {partition.number for partition in self.partitions}

    @cached_property
    def _number_by_transaction(self) -> dict[str, int]:
        return {
            Position.of(Partition(stream, number).id, 0).transaction_id: number
            for stream in {partition.stream for partition in self.partitions}
            for number in range(self.partition_count)
        }


ALL_WORK = Share(frozenset([Partition("", 0)]), 1)
