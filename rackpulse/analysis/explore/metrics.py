"""The numeric columns of the sample views, and the statistics that make sense for each."""

from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.history import NEW_ERRORS, new_errors_sql
from rackpulse.analysis.queries import select
from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import Counter, Gauge
from rackpulse.sinks.views.columns import view_columns

Kind = Literal["gauge", "rate", "increase"]
PERCENTILES = {"p5": 0.05, "p50": 0.5, "p95": 0.95, "p99": 0.99}
STATS = ("mean", "max", "total", *PERCENTILES)
GROUPINGS = ("all", "node", "device", "kind", "job", "user")
RANKINGS = ("extremes", "highest", "lowest")
DEFAULT_VIEWS = ("gpu", "gpu_1h")
INVALID_VALUES = "invalid_values"
_UNITS_WITHOUT_TOTAL = ("%", "°C", "MHz", "s")
_COUNTS_WITHOUT_TOTAL = ("pcie_gen", "pcie_gen_top", "pcie_width", "pcie_width_top", "threads_per_core")


class ViewMetric(NamedTuple):
    family: Family
    column: str
    unit: str
    meaning: str
    kind: Kind
    value: str
    """SQL for the value, in any of the family's views."""
    window_peak: str
    """SQL for the highest reading in a window."""

    @property
    def name(self) -> str:
        return f"{self.family.name}.{self.column}"

    @property
    def stats(self) -> list[str]:
        """The statistics that suit the metric. The first is the default."""
        if self.kind == "increase":
            return ["total", *(stat for stat in STATS if stat != "total")]
        adds_up = self.unit not in _UNITS_WITHOUT_TOTAL and self.column not in _COUNTS_WITHOUT_TOTAL
        return [stat for stat in STATS if adds_up or stat != "total"]

    @property
    def groupings(self) -> list[str]:
        devices = DEVICES.get(self.family)
        lacking = {"device": not devices, "kind": not (devices and devices.kind)}
        return [by for by in GROUPINGS if not lacking.get(by)]

    @property
    def ranking(self) -> str:
        """The default ranking. For counts such as errors, the lowest series are of no interest."""
        return "highest" if self.kind == "increase" else "extremes"

    @property
    def member(self) -> str:
        """What one row of the family describes, such as a GPU or a node."""
        if self.family in DEVICES:
            return DEVICES[self.family].noun
        return "job on a node" if "job_id" in self.family.fields else "node"


@cache
def all_metrics() -> dict[str, ViewMetric]:
    return {metric.name: metric for family in FAMILIES for metric in _metrics_of(family)}


def default_metric(connection: DuckDBPyConnection) -> str:
    """Return GPU utilisation if `DEFAULT_VIEWS` has any, and otherwise busy cores."""
    queries = (f"SELECT 1 FROM {view} WHERE util_pct NOTNULL LIMIT 1" for view in DEFAULT_VIEWS)
    return "gpu.util_pct" if any(select(connection, query) for query in queries) else "cpu.busy_cores"


def _metrics_of(family: Family) -> Iterator[ViewMetric]:
    kinds: dict[str, Kind] = {INVALID_VALUES: "increase"}
    totals = {}
    for field, gauge in family.of_kind(Gauge).items():
        kinds[gauge.column or field] = "gauge"
    for field, counter in family.of_kind(Counter).items():
        name = counter.column or field
        kinds |= {name: "increase", f"{name}_total": "gauge"}
        totals[f"{name}_total"] = f"{counter.meaning}, as the hardware has counted them so far"
        if counter.rate:
            kinds[counter.rate.column] = "rate"
    columns = {column.name: column for column in view_columns(family)}
    for name, column in columns.items():
        if name in kinds:
            peak = f"{name}_max" if f"{name}_max" in columns else name
            meaning = totals.get(name, column.meaning)
            yield ViewMetric(family, name, column.unit, meaning, kinds[name], name, peak)
    if len(family.error_counters) > 1:
        errors = new_errors_sql(family)
        yield ViewMetric(family, NEW_ERRORS, "", "All error counters together", "increase", errors, errors)
