"""The store's tables and their columns, derived from the metric catalogue."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import pyarrow as pa

from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import Counter
from rackpulse.sinks.engine import ARROW_TYPES, TIMESTAMP
from rackpulse.sinks.tables.schemas import checks as check_table
from rackpulse.sinks.tables.schemas import receipts, usage
from rackpulse.sinks.tables.schemas.jobs import RECORD_SCHEMA, SUMMARY_SCHEMA
from rackpulse.sinks.tables.schemas.windows import FAMILY_COLUMN, part_schema


@dataclass(frozen=True, eq=False)
class TableSpec:
    name: str
    schema: pa.Schema
    order: tuple[str, ...]
    """The order of rows within a file."""
    time_column: str = "ts"
    period: Literal["day", "month"] = "day"
    """The span of `time_column` that one Delta partition holds."""
    window_s: int = 0
    """The length of the windows, in a table that holds parts of windows."""
    revised: str | None = None
    """If set, rows with the same value in this column are revisions, and only the greatest one counts."""
    families: tuple[Family, ...] = ()
    """The families whose readings it holds, in a table of raw rows."""
    rolls_into: "TableSpec | None" = None
    """The table of longer windows that its rows are rolled up into."""

    @property
    def key(self) -> str:
        """The prefix of the table's files in the store."""
        return f"tables/{self.name}"


class SampleTables(NamedTuple):
    families: tuple[Family, ...]
    raw: TableSpec
    minutes: TableSpec
    hours: TableSpec


def raw_schema(family: Family) -> pa.Schema:
    texts = ["node", FAMILY_COLUMN, "origin"] if family.is_slow else ["node", "origin"]
    numbers = ["tick_ms", "interval_us", "invalid_values", "message_number"]
    columns = {"ts": TIMESTAMP} | dict.fromkeys(texts, pa.string()) | dict.fromkeys(numbers, pa.int64())
    for name, metric in family.stored.items():
        columns[name] = ARROW_TYPES[family.fields[name]]
        if isinstance(metric, Counter) and metric.is_error:
            columns[f"{name}_total"] = pa.int64()
        if isinstance(metric, Counter) and metric.rate:
            columns[f"{name}_spans_gap"] = pa.bool_()
    return pa.schema(columns)


def _sample_tables(name: str, *families: Family) -> SampleTables:
    keys = dict.fromkeys(key for family in families for key in family.device_keys)
    order = (*([FAMILY_COLUMN] if families[0].is_slow else []), "node", *keys, "ts")
    parts = part_schema(families)
    hours = TableSpec(f"{name}_1h", parts, order, period="month", window_s=3600)
    minutes = TableSpec(f"{name}_1m", parts, order, window_s=60, rolls_into=hours)
    columns = pa.unify_schemas(list(map(raw_schema, families)))
    raw = TableSpec(name, columns, order, families=families, rolls_into=minutes)
    return SampleTables(families, raw, minutes, hours)


def _columns(**types: pa.DataType) -> pa.Schema:
    return pa.schema({"ts": TIMESTAMP, "node": pa.string()} | types | {"origin": pa.string()})


# Each table costs one commit in every flush, so the slow families share their tables.
SAMPLE_TABLES = [
    *(_sample_tables(family.name, family) for family in FAMILIES if not family.is_slow),
    _sample_tables("slow", *(family for family in FAMILIES if family.is_slow)),
]
TABLES_OF = {family: tables for tables in SAMPLE_TABLES for family in tables.families}

EVENTS = TableSpec(
    "events",
    _columns(
        **dict.fromkeys(["device", "kind"], pa.string()),
        code=pa.int64(),
        **dict.fromkeys(["message", "meaning", "cause", "action", "uuid", "pci"], pa.string()),
        pid=pa.int64(),
        **dict.fromkeys(["process", "witness", "id"], pa.string()),
    ),
    order=("node", "ts"),
    period="month",
)
LOGS = TableSpec("logs", _columns(log=pa.string(), line=pa.string()), order=("node", "log", "ts"))
INVENTORY = TableSpec(
    "inventories", _columns(revision=pa.int64(), document=pa.string()), order=("node", "ts"), period="month"
)
ALERTS = TableSpec(
    "alerts",
    pa.schema(
        {"id": pa.string(), "revision": pa.int64()}
        | dict.fromkeys(["rule", "severity", "state", "node", "device", "job_id"], pa.string())
        | dict.fromkeys(["started_at", "resolved_at"], TIMESTAMP)
        | dict.fromkeys(["summary", "action", "evidence", "origin"], pa.string())
        | {"updated_at": TIMESTAMP, "jobs": pa.string(), "silenced": pa.bool_()}
        | {"silenced_by": pa.string(), "silenced_until": TIMESTAMP, "silence_reason": pa.string()}
        | {"acked_by": pa.string(), "acked_at": TIMESTAMP, "ack_reason": pa.string()}
    ),
    order=("id", "revision"),
    time_column="started_at",
    period="month",
)
_USAGE_ORDER = ("job_id", "node", "kind", "device", "ts")
USAGE_HOURS = TableSpec("ledger_1h", usage.SCHEMA, _USAGE_ORDER, period="month", window_s=3600)
USAGE_MINUTES = TableSpec("ledger_1m", usage.SCHEMA, _USAGE_ORDER, window_s=60, rolls_into=USAGE_HOURS)
JOB_RECORDS = TableSpec("job_records", RECORD_SCHEMA, ("job_id", "ts"), "started_at", "month")
JOB_SUMMARIES = TableSpec(
    "job_summaries", SUMMARY_SCHEMA, ("job_id", "run"), "started_at", "month", revised="job_id"
)
CHECKS = TableSpec("checks", check_table.SCHEMA, ("check_id", "position"), period="month")
RECEIPTS = TableSpec("receipts", receipts.SCHEMA, ("run",), period="month", revised="run")
ACTIONS = TableSpec(
    "actions",
    pa.schema(
        {"number": pa.int64(), "ts": TIMESTAMP}
        | dict.fromkeys(["kind", "author", "reason", "node", "nodes", "rules"], pa.string())
        | {"until": TIMESTAMP, "alert_ids": pa.string(), "refers_to": pa.int64()}
        | {"is_automatic": pa.bool_(), "origin": pa.string()}
    ),
    order=("number",),
    period="month",
)
NODE_STATES = TableSpec(
    "node_states",
    _columns(
        **dict.fromkeys(["state", "scheduler_state", "reason", "reason_by"], pa.string()),
        reason_at=TIMESTAMP,
        may_have_returned=pa.bool_(),
    ),
    order=("node", "ts"),
    period="month",
)
PENDING_JOBS = TableSpec(
    "pending_jobs",
    _columns(
        **dict.fromkeys(["listed_at", "submitted_at"], TIMESTAMP),
        **dict.fromkeys(["job_id", "name", "user", "account", "partition", "qos", "reason"], pa.string()),
        **dict.fromkeys(["nodes", "cores", "gpus", "time_limit_s"], pa.int64()),
        is_waiting=pa.bool_(),
    ),
    order=("ts",),
)
NODE_DEVICES = TableSpec(
    "node_devices",
    pa.schema(
        {"ts": TIMESTAMP}
        | dict.fromkeys(["node", "origin__last", "uuid", "device"], pa.string())
        | dict.fromkeys(["port", "cores__max", "mem_total_bytes__max"], pa.int64())
        | dict.fromkeys(["ts__min", "ts__max"], TIMESTAMP)
    ),
    order=("node",),
    period="month",
)

TABLES = [
    *(spec for tables in SAMPLE_TABLES for spec in (tables.raw, tables.minutes, tables.hours)),
    EVENTS,
    LOGS,
    INVENTORY,
    ALERTS,
    USAGE_MINUTES,
    USAGE_HOURS,
    JOB_RECORDS,
    JOB_SUMMARIES,
    CHECKS,
    RECEIPTS,
    ACTIONS,
    NODE_STATES,
    PENDING_JOBS,
    NODE_DEVICES,
]
SOURCE_OF = {spec.rolls_into: spec for spec in TABLES if spec.rolls_into}
"""For a table of windows, the table that is rolled up into it."""


def origin_of(spec: TableSpec) -> TableSpec:
    """Return the first table in the chain of rollups that leads to `spec`: the one that flushes write."""
    return origin_of(SOURCE_OF[spec]) if spec in SOURCE_OF else spec
