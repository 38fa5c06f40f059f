"""How a node rule is declared. docs/how-to/add-a-rule.md has an example.

`rackpulse health` runs the rules from the slim install, so only a trigger that is being run may import Arrow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.catalogue import Family
from rackpulse.model.rows import Row
from rackpulse.processors.rules.episodes import Verdicts
from rackpulse.processors.rules.node.context import NodeContext

if TYPE_CHECKING:
    import pyarrow as pa

Judge = Callable[[NodeContext, Sequence[Row]], Verdicts]
"""Given one sample's rows of one family, it says which devices are faulty and which are healthy."""
Trigger = Callable[["pa.Table", AlertThresholds], Iterable["pa.ChunkedArray"]]
"""Given a batch's rows, it yields masks of the rows in which a fault may begin."""
Derivation = Callable[["pa.Table"], "pa.Table"]


@dataclass(frozen=True)
class NodeRule:
    """A rule over one family's rows.

    Running Python on every sample is slow, so a rule says which samples can start an alert: those that `when`
    selects, and those in which a column of `on_change` has changed. While it has an alert open, it is run on
    every sample of that node. A rule that declares neither is always run, and so misses nothing.
    """

    name: str
    judge: Judge
    columns: Sequence[str] = ()
    """The columns that `judge` reads, besides those of `on_change` and of its group."""
    when: Trigger | None = None
    on_change: Sequence[str] = ()


@dataclass(frozen=True)
class RuleGroup:
    """The rules over one family. They run together, in this order, whenever one of them is triggered."""

    family: Family
    rules: Sequence[NodeRule]
    identity: Sequence[str] = ()
    """The columns that say which devices there are. Every rule gets them, and a change runs all rules."""
    remember: Callable[[NodeContext, Sequence[Row]], None] = lambda context, rows: None
    """Updates the node's history before the rules run."""
    derive: Derivation = lambda rows: rows
    """Adds computed columns to a batch."""

    @cached_property
    def names(self) -> list[str]:
        return [rule.name for rule in self.rules]

    @cached_property
    def watched_columns(self) -> list[str]:
        on_change = (name for rule in self.rules for name in rule.on_change)
        return list(dict.fromkeys([*self.identity, *on_change]))

    @cached_property
    def columns(self) -> list[str]:
        read = (name for rule in self.rules for name in rule.columns)
        return list(dict.fromkeys([*self.watched_columns, *read]))

    @cached_property
    def task(self) -> str:
        """The group's name in the processor's list of failing tasks."""
        return f"run the rule{'s' * (len(self.rules) > 1)} {', '.join(self.names)} on {self.family.name}"

    def masks(self, rows: pa.Table, limits: AlertThresholds) -> Iterator[pa.ChunkedArray]:
        for rule in self.rules:
            if rule.when:
                yield from rule.when(rows, limits)
            elif not rule.on_change:
                yield _arrow().chunked_array([_arrow().repeat(True, rows.num_rows)])


def _arrow() -> ModuleType:
    import_module("pyarrow.compute")
    return import_module("pyarrow")


def computed(name: str, columns: Sequence[str], compute: Callable[[Row], float | None]) -> Derivation:
    """Add a column that `compute` works out from each row."""

    def derive(rows: pa.Table) -> pa.Table:
        values = map(compute, rows.select(columns).to_pylist())
        return rows.append_column(name, _arrow().array(values, "float64"))

    return derive


def is_positive(*columns: str) -> Trigger:
    return lambda rows, _: [
        _arrow().compute.greater(rows[name], 0) for name in columns if rows[name].null_count < rows.num_rows
    ]


def has_grown(*counters: str) -> Trigger:
    return is_positive(*(f"{name}_growth" for name in counters))


def has_bits(column: str, bits: int) -> Trigger:
    return lambda rows, _: [_arrow().compute.greater(_arrow().compute.bit_wise_and(rows[column], bits), 0)]


def is_at_least(column: str, threshold: Callable[[AlertThresholds], float]) -> Trigger:
    return lambda rows, limits: [_arrow().compute.greater_equal(rows[column], threshold(limits))]


def is_below(column: str, other_column: str) -> Trigger:
    return lambda rows, _: [_arrow().compute.less(rows[column], rows[other_column])]


def is_one_of(column: str, *texts: str) -> Trigger:
    return lambda rows, _: [_arrow().compute.is_in(rows[column], _arrow().array(texts))]
