"""Reads checks from the store: whole, as a list, by message size, or as one node's trend."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.queries import select, stream
from rackpulse.model.checks import UNITS, Check, CheckFinding, CheckRow, Measurement, Outline, Summary, Test
from rackpulse.model.rows import Row
from rackpulse.sinks.tables.schemas import checks as check_table
from rackpulse.system.errors import RackpulseError

VIEWS = tuple(check_table.VIEWS.values())
_LAST = "last"
MAX_RUNS = 100
"""How many checks a trend shows."""
_EARLIER_RUNS = 20


def find_check(connection: DuckDBPyConnection, prefix: str) -> str:
    """The id of the check that starts with `prefix`, or of the latest check for `last`."""
    query = """SELECT check_id FROM check_runs WHERE starts_with(check_id, $prefix)
        ORDER BY ts DESC, check_id LIMIT 2"""
    found = select(connection, query, prefix="" if prefix == _LAST else prefix)
    if not found:
        which = "" if prefix == _LAST else f" whose id starts with {prefix!r}"
        raise RackpulseError(f"the store has no check{which}")
    if found[1:] and prefix != _LAST:
        raise RackpulseError(f"the ids of several checks start with {prefix!r}")
    return str(found[0]["check_id"])


def _outline_only(row: Row) -> Check:
    """Turn a row of `check_runs` into a check that has only its outline."""
    outline = check_table.from_row(Outline, row)
    return Check(id=row["check_id"], source=row["source"], origin=row["origin"], outline=outline)


def read_checks(
    connection: DuckDBPyConnection, ids: Sequence[str], measurements_of: Collection[str] | None = ()
) -> list[Check]:
    """The checks with these ids, in that order.

    Measurements are many, so only those among the nodes in `measurements_of` are read; None reads all.
    """
    query = "FROM check_runs WHERE check_id IN $ids"
    checks = {row["check_id"]: _outline_only(row) for row in select(connection, query, ids=list(ids))}
    for kind in check_table.VIEWS.keys() - {Outline, Measurement}:
        _add_rows(connection, checks, kind)
    if measurements_of is None or measurements_of:
        _add_rows(connection, checks, Measurement, measurements_of)
    return [checks[one] for one in ids if one in checks]


def earlier_checks(connection: DuckDBPyConnection, nodes: Sequence[str]) -> list[Check]:
    """The last complete checks that had at least half of these nodes, latest first."""
    query = f"""SELECT check_id FROM check_runs
        WHERE origin = 'measured' AND is_complete AND 2 * len(list_intersect(nodes, $nodes)) >= len($nodes)
        ORDER BY ts DESC LIMIT {_EARLIER_RUNS}"""
    found = select(connection, query, nodes=list(nodes))
    return read_checks(connection, [row["check_id"] for row in found])


def _add_rows(
    connection: DuckDBPyConnection,
    checks: dict[str, Check],
    kind: type[CheckRow],
    nodes: Collection[str] | None = None,
) -> None:
    query, parameters = f"FROM {check_table.VIEWS[kind]} WHERE check_id IN $ids", {"ids": list(checks)}
    if nodes is not None:
        query += " AND node IN $nodes AND peer IN $nodes"
        parameters["nodes"] = list(nodes)
    for row in stream(connection, f"{query} ORDER BY position", **parameters) if checks else ():
        checks[row["check_id"]].add([check_table.from_row(kind, row)])


def list_runs(connection: DuckDBPyConnection, most: int) -> tuple[list[Check], int]:
    """The latest checks, with only the rows that their verdicts need, and the number of all checks."""
    query = "SELECT *, count(*) OVER () AS runs FROM check_runs ORDER BY ts DESC, check_id LIMIT $most"
    rows = select(connection, query, most=most)
    runs = {row["check_id"]: _outline_only(row) for row in rows}
    for kind in (CheckFinding, Summary):
        _add_rows(connection, runs, kind)
    return list(runs.values()), rows[0]["runs"] if rows else 0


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


class Series(NamedTuple):
    """What must be the same for the figures of two checks to be comparable."""

    test: Test
    device: str | None
    source: str
    origin: str
    directions: int
    size_bytes: int | None
    imported_method: str | None
    """For imports, since one tool's files may be of different operations."""


_TREND = """
    WITH runs AS (
        SELECT check_id, ts, is_complete, if(origin = 'imported', method, NULL) AS imported_method
        FROM check_runs
        WHERE check_id IN (SELECT check_id FROM check_nodes WHERE node = $node)
        ORDER BY ts DESC LIMIT $most
    )
    SELECT runs.*, own.test, own.device, own.source, own.origin, coalesce(directions, 1) AS directions,
        size_bytes, value, is_slow, partners, slow_partners, usual, node_limit
    FROM runs JOIN check_nodes AS own USING (check_id) JOIN check_summaries AS whole
        ON (whole.check_id, whole.test) = (own.check_id, own.test)
        AND whole.device IS NOT DISTINCT FROM own.device
    WHERE node = $node ORDER BY runs.ts, runs.check_id"""


def node_trends(connection: DuckDBPyConnection, node: str) -> dict[Series, list[Row]]:
    """The node's median `value` in each check, with that check's `usual` and `node_limit`, oldest first."""
    trends = defaultdict(list)
    for row in select(connection, _TREND, node=node, most=MAX_RUNS):
        trends[Series(*(row[name] for name in Series._fields))].append(row)
    order = natsorted(trends, lambda one: (list(UNITS).index(one.test), one.device or "", one.source))
    return {series: trends[series] for series in order}
