"""One sample of an HPCPerfStats file. Its rows stay text until they are needed, which takes less memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rackpulse.model.metrics import INT64_MAX

Counts = dict[str, int]
"""One device's values by column, in microseconds, bytes, microjoules or milliwatts."""


class Column(NamedTuple):
    name: str
    factor: int | None
    """Converts to the units of `Counts`. None if the column's unit is unknown."""
    bits: int | None
    is_slow: bool
    """Whether the column is missing from rows marked `@fast`."""


class Schema(NamedTuple):
    type: str
    columns: dict[str, tuple[Column, ...]]
    """By the mark that a row has after its device: `@full`, `@fast` or none."""

    def split(self, line: str) -> tuple[str, tuple[Column, ...], list[str]]:
        """A row's device, the columns that it should have, and its values."""
        words = line.split()
        device, values = "".join(words[1:2]), words[2:]
        mark = values.pop(0) if values and values[0] in self.columns else ""
        return device, self.columns[mark], values


@dataclass
class Snapshot:
    ts_us: int
    jobs: list[str]
    tick_ms: int = 0
    uptime_s: int | None = None
    """Only the first sample after a header has it."""
    begun: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)
    """The jobs that the sample's `%begin` and `%end` lines name."""
    rows: dict[str, tuple[Schema, list[str]]] = field(default_factory=dict)
    """Each type's schema and lines."""

    def table(self, type: str) -> dict[str, Counts]:
        """The values of one type, by device."""
        if type not in self.rows:
            return {}
        schema, lines = self.rows[type]
        return {
            device: {
                column.name: count
                for column, value in zip(columns, values, strict=True)
                if column.factor and (count := int(value) * column.factor) <= INT64_MAX
            }
            for device, columns, values in map(schema.split, lines)
        }

    def bits(self, type: str) -> dict[str, int | None]:
        return {column.name: column.bits for column in self.rows[type][0].columns[""]}
