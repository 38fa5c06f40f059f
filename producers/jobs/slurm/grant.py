"""The GPUs that Slurm has given a job on this node, in Slurm's own terms."""

import re
from typing import NamedTuple, Self

_INDEXES = re.compile(r"(\d{1,3}(,\d{1,3})*)?", re.ASCII)


class Grant(NamedTuple):
    indexes: frozenset[int] = frozenset()
    uuids: frozenset[str] = frozenset()
    """Of those among them that Slurm names so: MIG devices, and cards with `Flags=env_uuid`."""
    is_complete: bool = False
    """A step may have only some of the job's."""
    is_shared: bool = False
    """Whether the job has only shards of them."""

    @classmethod
    def parse(cls, indexes: str, visible: str, *, is_complete: bool) -> Self:
        """The numbers in `CUDA_VISIBLE_DEVICES` start anew in each job, so only its UUIDs are of use."""
        if not _INDEXES.fullmatch(indexes):
            return cls()
        numbers = frozenset(int(index) for index in indexes.split(",") if index)
        names = visible.split(",") if visible.count(",") + 1 == len(numbers) else []
        return cls(
            numbers, frozenset(name for name in names if name.startswith(("GPU-", "MIG-"))), is_complete
        )

    def joined(self, other: "Grant") -> "Grant":
        if self.is_complete or other.is_complete:
            return self if self.is_complete else other
        return Grant(self.indexes | other.indexes, self.uuids | other.uuids)
