"""Reads checks from the store."""

from collections.abc import Collection, Iterator, Sequence

from duckdb import DuckDBPyConnection

from rackpulse.analysis.queries import select, stream
from rackpulse.model.checks import Check, CheckRow, Measurement, Outline
from rackpulse.model.rows import Row
from rackpulse.sinks.tables import check_table
from rackpulse.system.errors import RackpulseError

VIEWS = tuple(check_table.VIEWS.values())
LAST = "last"
_EARLIER_RUNS = 20


def find_check(connection: DuckDBPyConnection, prefix: str) -> str:
    """The id of the check that starts with `prefix`, or of the latest check for `last`."""
    query = """SELECT check_id FROM check_runs WHERE starts_with(check_id, $prefix)
        ORDER BY ts DESC, check_id LIMIT 2"""
    found = select(connection, query, prefix="" if prefix == LAST else prefix)
    if not found:
        raise RackpulseError(
            "the store has no check" + ("" if prefix == LAST else f" whose id starts with {prefix!r}")
        )
    if found[1:] and prefix != LAST:
        raise RackpulseError(f"the ids of several checks start with {prefix!r}")
    return str(found[0]["check_id"])


def outlined(row: Row) -> Check:
    """A row of `check_runs` as a check that has no other rows yet."""
    outline = check_table.from_row(Outline, row)
    return Check(id=row["check_id"], source=row["source"], origin=row["origin"], outline=outline)


def read_checks(
    connection: DuckDBPyConnection, ids: Sequence[str], measurements_of: Collection[str] | None = ()
) -> list[Check]:
    """The checks with these ids, in that order.

    Measurements are many, so only those among the nodes in `measurements_of` are read; None reads all.
    """
    checks = {row["check_id"]: outlined(row) for row in rows_of(connection, Outline, ids)}
    for kind in check_table.VIEWS:
        nodes = measurements_of if kind is Measurement else None
        if checks and kind is not Outline and (nodes is None or nodes):
            for row in rows_of(connection, kind, list(checks), nodes):
                checks[row["check_id"]].add([check_table.from_row(kind, row)])
    return [checks[one] for one in ids if one in checks]


def earlier_checks(
    connection: DuckDBPyConnection, nodes: Sequence[str], origin: str = "measured"
) -> list[Check]:
    """The last complete checks that had at least half of these nodes, latest first."""
    query = f"""SELECT check_id FROM check_runs
        WHERE origin = $origin AND is_complete AND 2 * len(list_intersect(nodes, $nodes)) >= len($nodes)
        ORDER BY ts DESC LIMIT {_EARLIER_RUNS}"""
    found = select(connection, query, origin=origin, nodes=list(nodes))
    return read_checks(connection, [row["check_id"] for row in found])


def rows_of(
    connection: DuckDBPyConnection,
    kind: type[CheckRow],
    ids: Sequence[str],
    nodes: Collection[str] | None = None,
) -> Iterator[Row]:
    query, parameters = f"FROM {check_table.VIEWS[kind]} WHERE check_id IN $ids", {"ids": list(ids)}
    if nodes is not None:
        query += " AND node IN $nodes AND peer IN $nodes"
        parameters["nodes"] = list(nodes)
    return stream(connection, f"{query} ORDER BY position", **parameters)
