"""The SQL of each view."""

from collections.abc import Callable, Container, Iterable
from functools import cache, partial

import pyarrow as pa

from rackpulse.model.catalogue import CPU, FAMILIES, GPU, Family
from rackpulse.model.events import FROM_NVML
from rackpulse.sinks.engine import identifier, literal
from rackpulse.sinks.tables.schemas.catalogue import (
    ALERTS,
    CHECKS,
    EVENTS,
    INVENTORY,
    JOB_RECORDS,
    JOB_SUMMARIES,
    LOGS,
    NODE_STATES,
    RECEIPTS,
    SAMPLE_TABLES,
    TABLES_OF,
    USAGE_HOURS,
    USAGE_MINUTES,
    SampleTables,
    TableSpec,
    raw_schema,
)
from rackpulse.sinks.tables.schemas.checks import check_queries
from rackpulse.sinks.tables.schemas.jobs import job_queries
from rackpulse.sinks.tables.schemas.receipts import gaps_query, last_samples_query
from rackpulse.sinks.tables.schemas.windows import FAMILY_COLUMN, key_names, merge_sql, part_schema
from rackpulse.sinks.views.columns import SampleColumn, view_columns
from rackpulse.sinks.views.efficiency import JOB_FIGURES, NODE_FIGURES, OF_JOBS, OF_NODES, efficiency_sql
from rackpulse.sinks.views.files import Files
from rackpulse.sinks.views.incidents import incidents_query
from rackpulse.sinks.views.inventory import inventory_queries
from rackpulse.sinks.views.nodes import nodes_query
from rackpulse.sinks.views.operations import operations_queries
from rackpulse.sinks.views.scans import only_columns, scan_columns, scan_stored, scan_table, words_of

SharedTimes = Callable[[TableSpec], str | None]
"""Returns `shared_times_sql` for a table's current files."""


def view_queries(
    files: Files = lambda _files, _columns: "",
    shared_times: SharedTimes = lambda _: None,
    named_in: str | None = None,
) -> dict[str, Callable[[], str]]:
    """Return a function for each public view that builds its SQL, so that an unused view costs nothing.

    A query over few rows spends most of its time binding columns. If `named_in` is the text of a query, the
    sample views get only their keys and the columns that it names.
    """
    only = None if named_in is None else words_of(named_in)
    scan = partial(scan_table, files)
    queries: dict[str, Callable[[], str]] = {}
    for family in FAMILIES:
        tables = TABLES_OF[family]
        for suffix, spec in [("", tables.raw), ("_1m", tables.minutes), ("_1h", tables.hours)]:
            queries[family.name + suffix] = partial(_sample_query, family, spec, files, shared_times, only)
    for suffix, spec in [("", USAGE_MINUTES), ("_1h", USAGE_HOURS)]:
        queries[f"efficiency{suffix}"] = partial(_efficiency_query, "node", spec, scan)
        queries[f"job_efficiency{suffix}"] = partial(_efficiency_query, "job", spec, scan)
    queries |= operations_queries(files)
    queries |= inventory_queries(lambda: scan(INVENTORY))
    queries |= check_queries(lambda: scan(CHECKS))
    queries |= job_queries(lambda: scan(JOB_SUMMARIES))
    queries |= {
        "job_records": lambda: f"FROM {scan(JOB_RECORDS)}",
        "alerts": lambda: _alerts_query(scan(ALERTS)),
        "events": lambda: _events_query(scan(EVENTS)),
        "logs": lambda: f"FROM {scan(LOGS)}",
        "gaps": lambda: gaps_query(scan(RECEIPTS)),
        "nodes": partial(nodes_query, files),
    }
    return queries | {"incidents": lambda: incidents_query(files, queries | private_queries(files))}


@cache
def view_names() -> tuple[str, ...]:
    return tuple(view_queries())


def parsed_on_use(query: str) -> str:
    """Wrap a view's SQL so that DuckDB keeps it as text. Parsing all views takes far longer than a query."""
    return f"FROM query({literal(query)})"


def private_queries(files: Files, named_in: str | None = None) -> dict[str, Callable[[], str]]:
    """Like `view_queries`, for the internal views that our reports use. They are created only on request."""
    only = None if named_in is None else words_of(named_in)

    def whole(spec: TableSpec) -> str:
        return f"FROM {scan_table(files, spec)}"

    def ticks(tables: SampleTables) -> str:
        is_shared = tables.families[0].is_slow
        rows = scan_columns(files, tables.raw, ["node", "ts", *[FAMILY_COLUMN] * is_shared])
        family = FAMILY_COLUMN if is_shared else literal(tables.raw.name)
        return f"SELECT node, ts, {family} AS family FROM {rows}"

    windows = (TABLES_OF[GPU].minutes, *(tables.hours for tables in SAMPLE_TABLES))
    specs = (USAGE_MINUTES, USAGE_HOURS, JOB_SUMMARIES, NODE_STATES, *windows)
    wholes = {f"_{spec.name}": partial(whole, spec) for spec in specs}
    distinct = {f"_distinct_{one.name}": partial(_distinct_query, one, files, only) for one in FAMILIES}
    coverage = ["node", "ts", "ts__min", "ts__max", "samples__sum", "tick_ms__last"]
    return {
        **wholes,
        **distinct,
        "_ticks": lambda: " UNION ALL ".join(map(ticks, SAMPLE_TABLES)),
        "_last_samples": lambda: last_samples_query(scan_table(files, RECEIPTS)),
        "_coverage": lambda: f"FROM {scan_columns(files, TABLES_OF[CPU].hours, coverage)}",
    }


def _alerts_query(revisions: str) -> str:
    return f"""SELECT * REPLACE (evidence::JSON AS evidence, jobs::JSON::VARCHAR[] AS jobs) FROM {revisions}
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC, updated_at DESC) = 1"""


def _events_query(reports: str) -> str:
    """If both the kernel's log and NVML have reported an event, the log's report is shown."""
    return f"""FROM {reports}
        QUALIFY row_number() OVER (PARTITION BY node, id ORDER BY witness = '{FROM_NVML}', ts) = 1"""


def _distinct_query(family: Family, files: Files, only: set[str] | None) -> str:
    """Return SQL for raw rows with one sample for each tick. If a clock was set back, the later one wins."""
    values, rows = _raw_rows(family, files, only, also={"message_number"})
    last = "QUALIFY rank() OVER (PARTITION BY node, ts ORDER BY message_number DESC NULLS LAST) = 1"
    return _projection(values, f"(FROM {rows} {last})")


def _efficiency_query(kind: str, spec: TableSpec, scan: Callable[[TableSpec], str]) -> str:
    if kind == "node":
        return efficiency_sql(f"{scan(spec)} WHERE {OF_NODES}", ["ts", "node"], NODE_FIGURES)
    return efficiency_sql(f"{scan(spec)} WHERE {OF_JOBS}", ["ts", "node", "job_id"], JOB_FIGURES)


def _sample_query(
    family: Family, spec: TableSpec, files: Files, shared_times: SharedTimes, only: set[str] | None
) -> str:
    if not spec.window_s:
        return _projection(*_raw_rows(family, files, only))
    keys = _keys(family)
    values = {one.name: one.of_window for one in _wanted_columns(family, only)}
    schema = _needed_schema(part_schema((family,)), values, keys)
    # In a shared table, another family's key may be a plain field of ours, and split our windows.
    may_be_split = not (key_names(spec.schema) - keys).isdisjoint(family.fields)
    # With `only`, the rows are few, and a second scan would cost more than merging them all.
    needs_merge = shared_times(spec) if only is None and not may_be_split else None
    windows = merge_sql(_of_family(family, scan_table(files, spec, schema, needs_merge or "")), schema)
    if needs_merge:
        stored = _of_family(family, scan_stored(files, spec, schema))
        windows = f"FROM {stored} WHERE NOT {needs_merge} UNION ALL BY NAME {windows}"
    return _projection(values, f"({windows})")


def _keys(family: Family) -> set[str]:
    return key_names(part_schema((family,)))


def _wanted_columns(family: Family, only: set[str] | None) -> list[SampleColumn]:
    keys = _keys(family)
    return [one for one in view_columns(family) if only is None or one.name in only or one.name in keys]


def _raw_rows(
    family: Family, files: Files, only: set[str] | None, also: Iterable[str] = ()
) -> tuple[dict[str, str], str]:
    """Return the SQL of each column, and the SQL of the rows that the columns are computed from."""
    values = {one.name: one.of_row for one in _wanted_columns(family, only) if one.of_row}
    schema = _needed_schema(raw_schema(family), values, _keys(family).union(also))
    return values, _of_family(family, scan_table(files, TABLES_OF[family].raw, schema))


def _needed_schema(schema: pa.Schema, values: dict[str, str], keys: set[str]) -> pa.Schema:
    words = words_of(" ".join(values.values()))
    needed = keys | words | {word.replace("__last", "__at") for word in words}
    return only_columns(schema, needed)


def view_over(family: Family, rows: str, only: Container[str] | None = None) -> str:
    """Return the family's view over `rows`, a relation with the columns of its raw table.

    Naming `only` the columns that are needed makes a small query much quicker to bind.
    """
    wanted = [one for one in view_columns(family) if only is None or one.name in only]
    return _projection({one.name: one.of_row for one in wanted if one.of_row}, _of_family(family, rows))


def _of_family(family: Family, rows: str) -> str:
    return f"(FROM {rows} WHERE {FAMILY_COLUMN} = '{family.name}')" if family.is_slow else rows


def _projection(values: dict[str, str], rows: str) -> str:
    columns = ", ".join(f"{value} AS {identifier(name)}" for name, value in values.items())
    return f"SELECT {columns} FROM {rows}"
