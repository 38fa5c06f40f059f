"""The SQL of each view."""

import glob
from collections.abc import Callable, Container, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa

from rackpulse.model.catalogue import CPU, FAMILIES, GPU, NIC, Family
from rackpulse.model.events import FROM_NVML
from rackpulse.sinks.check_table import check_queries
from rackpulse.sinks.columns import view_columns
from rackpulse.sinks.efficiency import JOB_FIGURES, NODE_FIGURES, efficiency_sql
from rackpulse.sinks.engine import SQL_TYPES, identifier, literal
from rackpulse.sinks.inventory_views import inventory_queries
from rackpulse.sinks.job_tables import job_queries
from rackpulse.sinks.schemas import (
    ALERTS,
    CHECKS,
    EVENTS,
    INVENTORY,
    JOB_RECORDS,
    JOB_SUMMARIES,
    LEDGER_HOURS,
    LEDGER_MINUTES,
    LOGS,
    TABLES_OF,
    TableSpec,
    raw_schema,
)
from rackpulse.sinks.windows import FAMILY_COLUMN, merge_sql, part_schema

Files = Callable[[TableSpec], str]
"""Gives SQL for the list of a table's current files, or nothing if it has none."""


def listing(files: Sequence[Path]) -> str:
    return f"[{', '.join(literal(glob.escape(str(file))) for file in files)}]" if files else ""


def view_queries(files: Files) -> dict[str, Callable[[], str]]:
    """What makes each view's query, so that a view which is not wanted costs nothing."""

    def scan(spec: TableSpec) -> str:
        return scan_files(files(spec), spec.schema)

    queries: dict[str, Callable[[], str]] = {}
    for family in FAMILIES:
        tables = TABLES_OF[family]
        for suffix, spec in [("", tables.raw), ("_1m", tables.minutes), ("_1h", tables.hours)]:
            queries[family.name + suffix] = partial(_sample_query, family, spec, files)
    for suffix, spec in [("", LEDGER_MINUTES), ("_1h", LEDGER_HOURS)]:
        queries[f"efficiency{suffix}"] = partial(_efficiency_query, "node", spec, scan)
        queries[f"job_efficiency{suffix}"] = partial(_efficiency_query, "job", spec, scan)
    return (
        queries
        | inventory_queries(lambda: scan(INVENTORY))
        | check_queries(lambda: scan(CHECKS))
        | job_queries(lambda: scan(JOB_SUMMARIES))
        | {
            "job_records": lambda: f"FROM {scan(JOB_RECORDS)}",
            "alerts": lambda: (
                f"""SELECT * REPLACE (evidence::JSON AS evidence, jobs::JSON::VARCHAR[] AS jobs)
            FROM {scan(ALERTS)}
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1"""
            ),
            "events": lambda: (
                f"""FROM {scan(EVENTS)}
            QUALIFY row_number() OVER (PARTITION BY node, id ORDER BY witness = '{FROM_NVML}', ts) = 1"""
            ),
            "logs": lambda: f"FROM {scan(LOGS)}",
            "nodes": lambda: _nodes_query(scan),
        }
    )


def private_queries(files: Files) -> dict[str, Callable[[], str]]:
    """Whole tables, for our own reports. They are made only when they are named."""

    def whole(spec: TableSpec) -> str:
        return f"FROM {scan_files(files(spec), spec.schema)}"

    return {f"_{spec.name}": partial(whole, spec) for spec in (LEDGER_MINUTES, LEDGER_HOURS, JOB_SUMMARIES)}


def _efficiency_query(kind: str, spec: TableSpec, scan: Callable[[TableSpec], str]) -> str:
    parts = f"(FROM {scan(spec)} WHERE kind = '{kind}')"
    if kind == "node":
        return efficiency_sql(parts, ["ts", "node"], NODE_FIGURES)
    return efficiency_sql(parts, ["ts", "node", "job_id"], JOB_FIGURES)


def _sample_query(family: Family, spec: TableSpec, files: Files) -> str:
    schema = part_schema((family,)) if spec.window_s else raw_schema(family)
    return view_over(family, scan_files(files(spec), schema), is_windowed=bool(spec.window_s))


def view_over(
    family: Family, rows: str, is_windowed: bool = False, only: Container[str] | None = None
) -> str:
    """The family's view over `rows`, which are those of its raw table or of a table of windows.

    Most of a small query's time goes into binding columns, so it may name the `only` ones that it needs.
    """
    if family.is_slow:
        rows = f"(FROM {rows} WHERE {FAMILY_COLUMN} = '{family.name}')"
    wanted = [one for one in view_columns(family) if only is None or one.name in only]
    values = {one.name: one.of_window if is_windowed else one.of_row for one in wanted}
    columns = ", ".join(f"{value} AS {identifier(name)}" for name, value in values.items() if value)
    if is_windowed:
        rows = f"({merge_sql(rows, part_schema((family,)))})"
    return f"SELECT {columns} FROM {rows}"


def scan_files(files: str, schema: pa.Schema) -> str:
    types = {field.name: SQL_TYPES[field.type] for field in schema}
    if not files:
        nulls = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in types.items())
        return f"(SELECT {nulls} WHERE false)"
    # Stating the columns lets older files lack some, without union_by_name opening them all beforehand.
    columns = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in types.items()
    )
    return f"read_parquet({files}, schema = MAP {{{columns}}}, hive_partitioning = false)"


def _nodes_query(scan: Callable[[TableSpec], str]) -> str:
    """A device counts if it reported in the node's last minute. A node may have only imported events.

    Rows from over a day ahead count only for a node that has no others, or one such row would stay its last.
    """
    cpu_hours, gpu_hours, nic_hours = (scan(TABLES_OF[family].hours) for family in (CPU, GPU, NIC))
    seen = "node, ts__min, ts__max, origin__last"
    is_recent = "epoch(last_seen) - epoch(ts__max) <= 60"
    return f"""
        WITH sampled AS (
            SELECT {seen}, cores__max, mem_total_bytes__max FROM {cpu_hours}
            UNION ALL BY NAME SELECT {seen}, uuid FROM {gpu_hours}
            UNION ALL BY NAME SELECT {seen}, device || '/' || port AS rdma_port FROM {nic_hours}
        ), parts AS (
            FROM sampled UNION ALL BY NAME
            SELECT node, ts AS ts__min, ts AS ts__max, origin AS origin__last FROM {scan(EVENTS)}
            WHERE origin = 'imported' AND node NOT IN (SELECT node FROM sampled)
        ), dated AS (
            SELECT *, epoch(ts__max) > epoch(now()) + 86400 AS is_ahead FROM parts
            QUALIFY is_ahead = min(is_ahead) OVER (PARTITION BY node)
        )
        SELECT
            node,
            min(ts__min) AS first_seen,
            last_seen,
            arg_max(cores__max, ts__max) AS cores,
            arg_max(mem_total_bytes__max, ts__max) AS mem_total_bytes,
            count(DISTINCT uuid) FILTER ({is_recent}) AS gpus,
            count(DISTINCT rdma_port) FILTER ({is_recent}) AS rdma_ports,
            arg_max(origin__last, ts__max) AS origin
        FROM (SELECT *, max(ts__max) OVER (PARTITION BY node) AS last_seen FROM dated)
        GROUP BY node, last_seen"""
