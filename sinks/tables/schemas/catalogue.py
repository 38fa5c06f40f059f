"""The store's tables and their columns, derived from the metric catalogue."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import pyarrow as pa

from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import Counter
from rackpulse.sinks.engine import ARROW_TYPES, TIMESTAMP, parse_schema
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


# Each table costs one commit in every flush, so the slow families share their tables.
SAMPLE_TABLES = [
    *(_sample_tables(family.name, family) for family in FAMILIES if not family.is_slow),
    _sample_tables("slow", *(family for family in FAMILIES if family.is_slow)),
]
TABLES_OF = {family: tables for tables in SAMPLE_TABLES for family in tables.families}

EVENTS = TableSpec(
    "events",
    parse_schema("""ts:datetime node device kind code:int message meaning cause action uuid pci pid:int
        process witness id origin"""),
    order=("node", "ts"),
    period="month",
)
LOGS = TableSpec("logs", parse_schema("ts:datetime node log line origin"), order=("node", "log", "ts"))
INVENTORY = TableSpec(
    "inventories",
    parse_schema("ts:datetime node revision:int document origin"),
    order=("node", "ts"),
    period="month",
)
ALERTS = TableSpec(
    "alerts",
    parse_schema("""id revision:int rule severity state node device job_id started_at:datetime
        resolved_at:datetime summary action evidence origin updated_at:datetime jobs silenced:bool silenced_by
        silenced_until:datetime silence_reason acked_by acked_at:datetime ack_reason"""),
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
    parse_schema("""number:int ts:datetime kind author reason node nodes rules until:datetime alert_ids
        refers_to:int is_automatic:bool origin"""),
    order=("number",),
    period="month",
)
NODE_STATES = TableSpec(
    "node_states",
    parse_schema("""ts:datetime node state scheduler_state reason reason_by reason_at:datetime
        may_have_returned:bool origin"""),
    order=("node", "ts"),
    period="month",
)
PENDING_JOBS = TableSpec(
    "pending_jobs",
    parse_schema("""ts:datetime node listed_at:datetime submitted_at:datetime job_id name user account
        partition qos reason nodes:int cores:int gpus:int time_limit_s:int is_waiting:bool origin"""),
    order=("ts",),
)
NODE_DEVICES = TableSpec(
    "node_devices",
    parse_schema("""ts:datetime node origin__last uuid device port:int cores__max:int mem_total_bytes__max:int
        ts__min:datetime ts__max:datetime"""),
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
