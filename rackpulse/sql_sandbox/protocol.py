"""The messages between the dashboard and a query's process.

The dashboard sends a `QueryRequest` as JSON. The process replies with one line of JSON: either a
`QueryFailure`, or a `ResultHeader`, which is followed by the rows as an Arrow stream.
"""

from typing import Literal

import msgspec

from rackpulse.system.errors import RackpulseError

MAX_QUERY_CHARACTERS = 16_000
"""Short enough that any query in plain text fits in a link."""
NARROWING_ADVICE = "Narrow it by time or node, or use a view of windows such as gpu_1h."
Cut = Literal["rows", "bytes"]


class QueryLimits(msgspec.Struct, frozen=True):
    seconds: float
    memory_mb: int
    rows: int

    @property
    def result_mb(self) -> int:
        """The largest result. It is far below `memory_mb`, as the dashboard keeps every tab's last result."""
        return self.memory_mb // 32


class QueryRequest(msgspec.Struct):
    query: str
    zone: str
    limits: QueryLimits
    views: dict[str, str]
    """The SQL of each view that the query may need, by name."""
    folders: list[str]
    """The only folders that the query may read."""


class ResultHeader(msgspec.Struct, tag=True):
    names: list[str]
    types: list[str]
    """DuckDB's name of each column's type, before any cast to text."""
    nested: list[int]
    """The indexes of nested columns. Each is sent as JSON text, and again unchanged after the last column."""
    cut: Cut | None


class QueryFailure(msgspec.Struct, tag=True):
    message: str
    position: int | None = None
    """Where the error is, in bytes from the start of the query."""
    missing_view: str | None = None
    may_be_damage: bool = False


class QueryError(RackpulseError):
    """A query was refused, failed or ran into a limit. The message may quote untrusted text."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


def out_of_memory(limits: QueryLimits) -> str:
    return f"The query needs more than its {limits.memory_mb:,} MB of memory. {NARROWING_ADVICE}"
