import random

import pyarrow as pa
import pytest

from rackpulse.sinks.tables.ordering import sorted_indices, sorted_pieces

BY = ["node", "port"]


def shuffled(count, nodes):
    rng = random.Random(count)
    names = [None, *(f"n{number}" for number in range(nodes))]
    rows = [{"node": rng.choice(names), "port": rng.choice([None, -1, 2, 10]), "n": n} for n in range(count)]
    table = pa.Table.from_pylist(rows, pa.schema({"node": pa.string(), "port": pa.int64(), "n": pa.int64()}))
    return pa.concat_tables([table[: count // 2], table[count // 2 :]])


def by_arrow(rows):
    return rows.sort_by([(name, "ascending") for name in BY])


@pytest.mark.parametrize(("count", "nodes"), [(1, 1), (50, 0), (3000, 254), (3000, 255), (3000, 700)])
def test_the_order_is_arrows(count, nodes):
    rows = shuffled(count, nodes)
    assert rows.take(sorted_indices(rows, BY)) == by_arrow(rows)


def test_pieces_are_short_and_never_split_equal_rows():
    rows = shuffled(3000, 40)
    pieces = list(sorted_pieces(rows, BY, 500))
    assert pa.concat_tables(pieces) == by_arrow(rows)
    assert len(pieces) == 6 and max(map(len, pieces)) < 550
    assert sum(len(piece.group_by(BY).aggregate([])) for piece in pieces) == len(
        rows.group_by(BY).aggregate([])
    )
