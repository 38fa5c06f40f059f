import random

import pyarrow as pa
import pytest

from rackpulse.sinks.tables.maintenance.ordering import SortedInput, merged_pieces, sorted_indices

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


def as_input(rows, batch_rows):
    batches = (rows[start : start + batch_rows] for start in range(0, len(rows), batch_rows))
    return SortedInput(batches, len(rows))


@pytest.mark.parametrize("batch_rows", [1, 7, 100, 5000])
def test_merged_pieces_are_short_and_in_order_and_never_split_a_node(batch_rows):
    files = [by_arrow(shuffled(count, nodes)) for count, nodes in [(900, 40), (700, 60), (1, 1), (300, 3)]]
    pieces = list(merged_pieces([as_input(rows, batch_rows) for rows in files], BY, together=1))
    assert pa.concat_tables(pieces) == by_arrow(pa.concat_tables(files))
    nodes = [node for piece in pieces for node in piece["node"].unique().to_pylist()]
    assert len(nodes) == len(set(nodes))
    largest_node = max(
        pa.concat_tables(files).group_by("node").aggregate([("n", "count")])["n_count"].to_pylist()
    )
    assert max(map(len, pieces)) <= 2 * (len(files) * batch_rows + largest_node)


def test_a_file_that_lacks_a_column_of_the_order_sorts_as_null():
    files = [pa.table({"node": ["a", "b", "c"], "port": [1, 1, 1]}), pa.table({"node": ["a", "c"]})]
    merged = pa.concat_tables(merged_pieces([as_input(rows, 1) for rows in files], BY, together=2))
    assert merged.to_pydict() == {"node": [*"aabcc"], "port": [1, None, 1, 1, None]}
