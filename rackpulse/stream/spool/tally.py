"""The offsets and sequence numbers that a spool has used, in a file of their own beside it.

They survive a damaged spool and a full disk. So no number is used twice, and every lost sample leaves a gap
that the processors can count.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from rackpulse.system.json_files import read_json

_BLOCK_BYTES = 512


class SpoolTally(msgspec.Struct):
    id: str
    end_offset: int = 0
    dropped: int = 0
    sequences: dict[str, int] = {}
    """Each node's last sequence number."""
    kafka_partitions: dict[str, int] = {}

    def next_sequence(self, node: str) -> int:
        self.sequences[node] = self.sequences.get(node, -1) + 1
        return self.sequences[node]

    def catch_up(self, other: "SpoolTally") -> None:
        """Raise each number to that in `other`, where it is higher."""
        self.end_offset = max(self.end_offset, other.end_offset)
        self.dropped = max(self.dropped, other.dropped)
        self.kafka_partitions = other.kafka_partitions | self.kafka_partitions
        for node, sequence in other.sequences.items():
            self.sequences[node] = max(sequence, self.sequences.get(node, 0))

    def save(self, path: Path) -> None:
        """Overwrite the file in place, which needs no new space. If it fails, the spool has the numbers."""
        content = msgspec.json.encode(self)
        content += b" " * (-len(content) % _BLOCK_BYTES)
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o660), "wb", 0) as file:
            file.write(content)
            # Truncating, even to the same size, would make the sync wait for the file system's journal.
            if file.seek(0, os.SEEK_END) > len(content):
                file.truncate(len(content))
            os.fdatasync(file)


def read_tally(path: Path) -> SpoolTally | None:
    with suppress(OSError):  # The spool has the same numbers.
        return read_json(path, SpoolTally)
    return None
