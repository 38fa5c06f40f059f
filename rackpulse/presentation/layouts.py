"""What the layouts of all reports share: a table's column headings, and the usual notices."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import amount, percent, size, slurm_duration
from rackpulse.presentation.periods import to_minute, to_second, zone_name

UNKNOWN = "unknown"
NO_SAMPLES = "No samples yet. They appear within seconds of starting an agent and a processor."
SIMULATED = "This store holds simulated nodes: their figures were never measured."


class Heading(NamedTuple):
    """A table's column: its title, the key of its value in a row, and how to format that value."""

    name: str
    column: str
    show: Callable[[Any], str] = str
    if_null: str | None = None
    """The text for a NULL. With None, the cell is drawn as not measured."""
    is_about_gpus: bool = False
    """If set, the cell is empty for a job that has no GPUs."""
    drop_rank: int = 0
    """A narrow terminal drops the columns with the highest number first, and never those with 0."""

    @property
    def title(self) -> str:
        return f"{self.name} ({zone_name()})" if self.show in (to_minute, to_second) else self.name

    @property
    def is_number(self) -> bool:
        return self.show in (amount, percent, size, slurm_duration)

    def text(self, row: Row) -> str | None:
        if self.is_about_gpus and row.get("gpus") == 0:
            return ""
        return self.if_null if row[self.column] is None else self.show(row[self.column])


def or_unknown(row: Row, name: str, show: Callable[[Any], str] = amount) -> str:
    return UNKNOWN if row[name] is None else show(row[name])
