"""The numbers that a spool has given out, kept beside it so that they outlive damage and a full disk.

No number is then used twice, and every lost sample leaves a hole that the processors can count.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from rackpulse.system.json_files import read_json

_BLOCK_BYTES = 512


class Tally(msgspec.Struct):
    id: str
    end_offset: int = 0
    dropped: int = 0
    sequences: dict[str, int] = {}
    """The last of each node."""
    kafka_partitions: dict[str, int] = {}

    def number(self, node: str) -> int:
        self.sequences[node] = self.sequences.get(node, -1) + 1
        return self.sequences[node]

    def catch_up(self, other: "Tally") -> None:
        self.end_offset, self.dropped = (
            max(self.end_offset, other.end_offset),
            max(self.dropped, other.dropped),
        )
        self.kafka_partitions = other.kafka_partitions | self.kafka_partitions
        for node, sequence in other.sequences.items():
            self.sequences[node] = max(sequence, self.sequences.get(node, 0))

    def save(self, path: Path) -> None:
        """In place, which takes no new room. The spool has the same numbers, so a failure can pass."""
        content = msgspec.json.encode(self)
        content += b" " * (-len(content) % _BLOCK_BYTES)
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o660), "wb", 0) as file:
            file.write(content)
            # Even to the same size, truncating would make the sync wait for the file system's journal.
            if file.seek(0, os.SEEK_END) > len(content):
                file.truncate(len(content))
            os.fdatasync(file)


def read_tally(path: Path) -> Tally | None:
    with suppress(OSError):  # The spool has the same numbers.
        return read_json(path, Tally)
    return None
