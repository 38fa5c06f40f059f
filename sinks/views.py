"""The SQL views, over the files that each table has at the moment."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import duckdb

from rackpulse.model.catalogue import CPU, FAMILIES, GPU, NIC
from rackpulse.sinks.columns import view_columns
from rackpulse.sinks.engine import SQL_TYPES, connect_in_memory, identifier, literal
from rackpulse.sinks.schemas import ALERTS, RAW_TABLES, TABLES, WINDOW_TABLES, TableSpec
from rackpulse.sinks.store import Store
from rackpulse.sinks.table import list_files, read_snapshot
from rackpulse.sinks.windows import merge_sql
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.files import locked, replacing
from rackpulse.system.logs import log

_OLDEST_CLIENT = "v1.3.0"  # The first DuckDB that matches a schema's columns by name.


def connect_views(data: Path) -> duckdb.DuckDBPyConnection:
    store = Store(data)
    if store.identity() is None:
        log.warning("There is no store in %s yet, so the views are empty", store.folder)
    connection = connect_in_memory()
    _create_views(connection, store)
    return connection


def export_views(store: Store, path: Path) -> None:
    """Put a DuckDB file that holds only the views in the place of `path`."""
    store.identity()
    try:
        with replacing(path) as scratch, connect_in_memory() as connection:
            connection.execute(
                f"ATTACH {literal(str(scratch))} AS views (STORAGE_VERSION '{_OLDEST_CLIENT}')"
            )
            connection.execute("USE views")
            _create_views(connection, store)
    except (OSError, duckdb.Error) as error:
        raise RackpulseError(f"cannot write the views to {path}: {describe(error)}") from error


def holds_only_views(path: Path) -> bool:
    """Whether this is a DuckDB file without tables, so that replacing it loses no data."""
    try:
        with connect_in_memory() as connection:
            connection.execute(f"ATTACH {literal(str(path.absolute()))} AS file (TYPE duckdb, READ_ONLY)")
            return not connection.sql("FROM duckdb_tables()").fetchall()
    except duckdb.Error:
        return False


def refresh_views_file(store: Store) -> None:
    # The lock keeps a slow process from putting an older list of files over a newer one.
    with store.errors(), locked(store.folder / "views.lock"):
        export_views(store, store.views_file)


def _create_views(connection: duckdb.DuckDBPyConnection, store: Store) -> None:
    with store.errors():
        scans = {spec.name: _scan(spec, _current_files(store, spec)) for spec in TABLES}
    statements = [f"CREATE VIEW {name} AS {query}" for name, query in _view_queries(scans)]
    try:
        connection.execute(";".join(["BEGIN", *statements, "COMMIT"]))
    except duckdb.Error as error:
        raise RackpulseError(f"cannot read the store in {store.folder}: {describe(error)}") from error


def _current_files(store: Store, spec: TableSpec) -> list[Path]:
    folder = store.table_folder(spec)
    snapshot = read_snapshot(folder)
    return [folder / file.path for file in list_files(snapshot)] if snapshot else []


def _scan(spec: TableSpec, files: Sequence[Path]) -> str:
    types = {field.name: SQL_TYPES[field.type] for field in spec.schema}
    if not files:
        nulls = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in types.items())
        return f"(SELECT {nulls} WHERE false)"
    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    # Stating the columns lets older files lack some, without union_by_name opening them all beforehand.
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in types.items()
    )
    return f"read_parquet([{paths}], schema = MAP {{{schema}}}, hive_partitioning = false)"


def _view_queries(scans: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for family in FAMILIES:
        columns = view_columns(family)
        raw = ", ".join(f"{column.of_row} AS {column.name}" for column in columns if column.of_row)
        yield family.name, f"SELECT {raw} FROM {scans[RAW_TABLES[family].name]}"
        windowed = ", ".join(f"{column.of_window} AS {column.name}" for column in columns)
        for spec in WINDOW_TABLES[family]:
            yield spec.name, f"SELECT {windowed} FROM ({merge_sql(scans[spec.name], spec.schema)})"
    yield (
        "alerts",
        f"""SELECT * REPLACE (evidence::JSON AS evidence) FROM {scans[ALERTS.name]}
        QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1""",
    )
    yield "nodes", _nodes_query(*(scans[WINDOW_TABLES[family][-1].name] for family in (CPU, GPU, NIC)))


def _nodes_query(cpu_hours: str, gpu_hours: str, nic_hours: str) -> str:
    """A device counts if it reported in the node's last minute.

    Rows from over a day ahead count only for a node that has no others, or one such row would stay its last.
    """
    seen = "node, ts__min, ts__max, origin__last"
    is_recent = "epoch(last_seen) - epoch(ts__max) <= 60"
    return f"""
        WITH parts AS (
            SELECT {seen}, cores__max, mem_total_bytes__max FROM {cpu_hours}
            UNION ALL BY NAME SELECT {seen}, uuid FROM {gpu_hours}
            UNION ALL BY NAME SELECT {seen}, device || '/' || port AS rdma_port FROM {nic_hours}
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
