"""The results of one test on one device as a matrix. In a large one, each cell covers several nodes."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.queries import select
from rackpulse.model.checks import Check, Summary
from rackpulse.model.rows import Row

_MAX_BLOCKS = 64
_FAR_MARGINS = 3
_MIRRORED = {"node": "peer", "peer": "node", "sent": "received", "received": "sent"}


class Grade(IntEnum):
    """How a pair compares with the check's limits. Unlike a ranking, it flags none in a healthy check."""

    UNJUDGED = 0
    USUAL = 1
    TOLERABLE = 2
    PAST_NODE_LIMIT = 3
    PAST_PAIR_LIMIT = 4
    FAR = 5
    FAILED = 6


class Matrix(NamedTuple):
    blocks: list[Sequence[str]]
    """The nodes of each row, and of each column."""
    cells: list[Row]
    """Each has `row`, `column`, counts of tried `pairs` and `poor` ones, and its worst pair with its `grade`.

    That pair's `node` is in the row, and its `peer` in the column.
    """

    def possible_pairs(self, row: int, column: int) -> int:
        count = len(self.blocks[row])
        return math.comb(count, 2) if row == column else count * len(self.blocks[column])


def far_limit(summary: Summary) -> float | None:
    """The value that is three times as far from the usual as the limit for a pair."""
    if summary.usual is None or summary.pair_limit is None:
        return None
    return max(0, summary.usual + _FAR_MARGINS * (summary.pair_limit - summary.usual))


def with_pairs(connection: DuckDBPyConnection, check: Check) -> list[Summary]:
    """The summaries whose pairs are all stored. An imported report has only its best and worst."""
    query = """SELECT test, device, size_bytes, count(*) AS pairs FROM checks
        WHERE check_id = $id AND node != peer GROUP BY ALL"""
    rows = select(connection, query, id=check.id)
    pairs = {(row["test"], row["device"], row["size_bytes"]): row["pairs"] for row in rows}
    return [
        one
        for one in check.summaries
        if pairs.get((one.test, one.device, one.size_bytes)) == (one.measured or 0) + (one.failed or 0)
    ]


def nodes_in_test(check: Check, summary: Summary) -> list[str]:
    """The matrix's nodes. They include those that could not be tested, but not those without the device."""
    tested = {one.node for one in check.figures if (one.test, one.device) == (summary.test, summary.device)}
    untested = (one for one in check.findings if one.test is None and one.device in (None, summary.device))
    return natsorted(tested.union(*(one.nodes for one in untested)))


_CELLS = f"""
    WITH places AS (
        SELECT unnest($nodes::VARCHAR[]) AS name, unnest(range(len($nodes))) // $side AS block
    ), graded AS (
        SELECT node, peer, value, sent, received, attempts, first_value, error, CASE
            WHEN value IS NULL THEN {Grade.FAILED}
            WHEN is_slow IS NULL THEN {Grade.UNJUDGED}
            WHEN NOT is_slow THEN if($sign * value > $sign * $usual, {Grade.TOLERABLE}, {Grade.USUAL})
            WHEN $sign * value > $sign * $far THEN {Grade.FAR}
            WHEN $sign * value > $sign * $pair_limit THEN {Grade.PAST_PAIR_LIMIT}
            ELSE {Grade.PAST_NODE_LIMIT} END AS grade
        FROM checks
        WHERE check_id = $id AND test = $test AND node != peer
            AND device IS NOT DISTINCT FROM $device AND size_bytes IS NOT DISTINCT FROM $size_bytes
    )
    SELECT count(*) AS pairs, count(*) FILTER (grade >= {Grade.PAST_NODE_LIMIT}) AS poor,
        arg_max(graded, (grade, coalesce($sign * value, 0), node, peer)) AS worst
    FROM graded JOIN places AS one ON node = one.name JOIN places AS other ON peer = other.name
    GROUP BY least(one.block, other.block), greatest(one.block, other.block)"""


def pair_matrix(
    connection: DuckDBPyConnection,
    check_id: str,
    summary: Summary,
    nodes: Sequence[str],
    most_blocks: int = _MAX_BLOCKS,
) -> Matrix:
    """The matrix of `nodes`, which must not be empty. Cells without a tried pair are left out."""
    side = math.ceil(len(nodes) / most_blocks)
    rows = select(
        connection,
        _CELLS,
        id=check_id,
        nodes=list(nodes),
        side=side,
        sign=1 if summary.test == "latency" else -1,
        far=far_limit(summary),
        **{name: getattr(summary, name) for name in ("test", "device", "size_bytes", "usual", "pair_limit")},
    )
    block_of = {node: index // side for index, node in enumerate(nodes)}
    cells: dict[tuple[int, int], Row] = {}
    for found in rows:
        worst = found["worst"] | {"pairs": found["pairs"], "poor": found["poor"]}
        mirrored = worst | {name: worst[other] for name, other in _MIRRORED.items()}
        for pair in (mirrored, worst):
            row, column = block_of[pair["node"]], block_of[pair["peer"]]
            cells[row, column] = {**pair, "row": row, "column": column}
    return Matrix([nodes[start : start + side] for start in range(0, len(nodes), side)], [*cells.values()])
