"""Lists the stored checks, and gives one check's results by message size."""

from itertools import groupby
from operator import itemgetter

from duckdb import DuckDBPyConnection

from rackpulse.analysis.checks.stored import outlined, rows_of
from rackpulse.analysis.queries import select
from rackpulse.model.checks import Check, CheckFinding, Summary
from rackpulse.model.rows import Row
from rackpulse.sinks.tables.check_table import from_row


def list_runs(connection: DuckDBPyConnection, most: int) -> tuple[list[Check], int]:
    """The latest checks, with only the rows that their verdicts need, and the number of all checks."""
    query = "SELECT *, count(*) OVER () AS runs FROM check_runs ORDER BY ts DESC, check_id LIMIT $most"
    if not (rows := select(connection, query, most=most)):
        return [], 0
    runs = {row["check_id"]: outlined(row) for row in rows}
    for kind in (CheckFinding, Summary):
        for row in rows_of(connection, kind, list(runs)):
            runs[row["check_id"]].add([from_row(kind, row)])
    return list(runs.values()), rows[0]["runs"]


def size_curves(connection: DuckDBPyConnection, check_id: str) -> list[list[Row]]:
    """For each test and device that ran with several message sizes, its results in order of size."""
    query = """
        SELECT test, device, node, peer, operation, directions, size_bytes, value
        FROM checks WHERE check_id = $id AND size_bytes > 0
        WINDOW same AS (PARTITION BY test, device)
        QUALIFY min(size_bytes) OVER same < max(size_bytes) OVER same
        ORDER BY test, device, size_bytes, position"""
    rows = select(connection, query, id=check_id)
    return [list(curve) for _, curve in groupby(rows, itemgetter("test", "device"))]
