"""What passes between the dashboard and a query's process.

A `Request` goes in as JSON. One line of JSON comes back: a `Failure`, or a `Heading` and then Arrow's stream.
"""

from typing import Literal

import msgspec

from rackpulse.system.errors import RackpulseError

MOST_CHARACTERS = 16_000
"""So that any query of plain text fits in a link."""
Cut = Literal["rows", "bytes"]


class Limits(msgspec.Struct, frozen=True):
    seconds: float
    memory_mb: int
    rows: int

    @property
    def result_mb(self) -> int:
        """The dashboard keeps each visitor's last result, so that is much less than a query may use."""
        return self.memory_mb // 32


class Request(msgspec.Struct):
    query: str
    zone: str
    limits: Limits
    views: dict[str, str]
    """The SQL of those that the query may need."""
    folders: list[str]
    """All that it may read."""


class Heading(msgspec.Struct, tag=True):
    names: list[str]
    types: list[str]
    """As the query gave them."""
    nested: list[int]
    """The columns that are JSON text in their own place, and follow the last column in their true form."""
    cut: Cut | None


class Failure(msgspec.Struct, tag=True):
    message: str
    position: int | None = None
    """In bytes from the query's start."""
    missing_view: str | None = None


class QueryError(RackpulseError):
    """A query was refused, failed or ran into a limit. The message may quote anything."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


def out_of_memory(limits: Limits) -> str:
    return (
        f"The query needs more than its {limits.memory_mb:,} MB of memory. "
        "Narrow it by time or node, or use a view of windows such as gpu_1h."
    )
