"""A node's figures over the checks that it took part in."""

from collections import defaultdict
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.queries import select
from rackpulse.model.checks import UNITS, Test
from rackpulse.model.rows import Row

MOST_RUNS = 100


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


_POINTS = """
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
    for row in select(connection, _POINTS, node=node, most=MOST_RUNS):
        trends[Series(*(row[name] for name in Series._fields))].append(row)
    order = natsorted(trends, lambda one: (list(UNITS).index(one.test), one.device or "", one.source))
    return {series: trends[series] for series in order}
