import pytest

from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.views.overlaps import shared_times_sql
from tests.support.samples import at, ingest, query, sample
from tests.support.tables import listed_file


def merged(first, last):
    return listed_file("a.merged.parquet", (first, last))


def fresh(first, last):
    return listed_file("a.parquet", (first, last))


@pytest.mark.parametrize(
    ("files", "shared"),
    [
        ([merged(0, 4), merged(5, 9)], []),
        ([merged(4, 9), merged(0, 4)], [4]),
        ([merged(0, 9), merged(2, 3), merged(7, 7)], [2, 3, 7]),
        ([merged(0, 4), fresh(7, 8)], [7, 8]),
    ],
)
def test_only_times_that_files_share_or_that_a_flush_wrote_need_merging(files, shared):
    times = "SELECT range AS us, make_timestamptz(range) AS ts FROM range(10)"
    found = (
        connect_in_memory()
        .sql(f"SELECT us FROM ({times}) WHERE {shared_times_sql(files, [], 60)}")
        .fetchall()
    )
    assert [us for (us,) in found] == shared


def test_all_is_merged_if_a_file_does_not_tell_its_times():
    assert shared_times_sql([merged(0, 4), merged(0, 0)._replace(span_us=None)], [], 60) is None


def test_a_window_is_one_row_however_its_parts_lie_in_files(store):
    def add(seconds, *, is_rolled_up):
        ingest(store, *(sample(second, cpu={"mem_used_bytes": second}, spool_id="") for second in seconds))
        if is_rolled_up:
            roll_up_store(store)

    add(range(0, 150, 10), is_rolled_up=True)
    add(range(150, 270, 10), is_rolled_up=True)
    add(range(270, 300, 10), is_rolled_up=False)
    assert query(store, "select ts, samples, mem_used_bytes from cpu_1m order by ts") == [
        (at(second), 6, second + 25) for second in range(0, 300, 60)
    ]
