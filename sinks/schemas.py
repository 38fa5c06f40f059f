"""The store's tables and their columns, derived from the metric catalogue."""

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import Counter
from rackpulse.sinks.engine import ARROW_TYPES, TIMESTAMP
from rackpulse.sinks.windows import part_schema


@dataclass(frozen=True)
class TableSpec:
    name: str
    schema: pa.Schema
    order: tuple[str, ...]
    """The order of rows within a file."""
    time_column: str = "ts"
    period: Literal["day", "month"] = "day"
    """The span of `time_column` that one Delta partition holds."""
    window_s: int = 0
    """Set for a table that holds the parts of windows."""


def _raw_table(family: Family) -> TableSpec:
    columns = {
        "ts": TIMESTAMP,
        "node": pa.string(),
        "origin": pa.string(),
        "tick_ms": pa.int64(),
        "interval_us": pa.int64(),
        "invalid_values": pa.int64(),
    }
    for name, metric in family.stored.items():
        columns[name] = ARROW_TYPES[family.fields[name]]
        if isinstance(metric, Counter) and metric.is_error:
            columns[f"{name}_total"] = pa.int64()
        if isinstance(metric, Counter) and metric.rate:
            columns[f"{name}_spans_gap"] = pa.bool_()
    return TableSpec(family.name, pa.schema(columns), ("node", *family.device_keys, "ts"))


def _window_tables(raw: TableSpec, family: Family) -> list[TableSpec]:
    return [
        TableSpec(f"{raw.name}_1m", part_schema(family), raw.order, window_s=60),
        TableSpec(f"{raw.name}_1h", part_schema(family), raw.order, period="month", window_s=3600),
    ]


RAW_TABLES = {family: _raw_table(family) for family in FAMILIES}
WINDOW_TABLES = {family: _window_tables(raw, family) for family, raw in RAW_TABLES.items()}

ALERTS = TableSpec(
    "alerts",
    pa.schema(
        {"id": pa.string(), "revision": pa.int64()}
        | dict.fromkeys(["rule", "severity", "state", "node", "device", "job_id"], pa.string())
        | dict.fromkeys(["started_at", "resolved_at"], TIMESTAMP)
        | dict.fromkeys(["summary", "action", "evidence", "origin"], pa.string())
    ),
    order=("id", "revision"),
    time_column="started_at",
    period="month",
)

TABLES = [*RAW_TABLES.values(), *(table for tables in WINDOW_TABLES.values() for table in tables), ALERTS]
