import duckdb
import pytest

from rackpulse.sinks.views.create import connect_views
from rackpulse.sinks.views.pruning import pruning_files
from tests.support.samples import at, ingest, sample
from tests.support.tables import stored_files

pytestmark = pytest.mark.slow

SECONDS = (0, 100, 110.0005, 200, 300)


@pytest.fixture
def views(store):
    """A store with one file for each sample."""
    for second in SECONDS:
        ingest(store, sample(second, cpu={"cores": 1}))
    with connect_views(store.folder, ["cpu", "cpu_1m", "cpu_1h", "gpu"]) as connection:
        yield connection


def one(views, query, *parameters):
    return views.execute(query, parameters).fetchall()[0][0]


@pytest.mark.parametrize(
    ("since", "until"), [(0, 0), (100, 200), (110.0005, 110.0005), (201, 299), (400, 500)]
)
def test_every_row_of_the_time_is_there_with_both_ends(views, since, until):
    with pruning_files(views, at(since), at(until)):
        found = one(views, "SELECT count(*) FROM cpu WHERE ts BETWEEN ? AND ?", at(since), at(until))
    assert found == sum(since <= second <= until for second in SECONDS)


def test_a_minute_keeps_all_its_parts_and_hours_and_empty_views_are_as_they_were(views):
    with pruning_files(views, at(60), at(60)):
        assert one(views, "SELECT samples FROM cpu_1m WHERE ts = ?", at(60)) == 2
        assert one(views, "SELECT sum(samples) FROM cpu_1h") == len(SECONDS)
        assert one(views, "SELECT count(*) FROM gpu") == 0


def test_files_of_other_times_are_not_opened_until_it_ends(views, store):
    files = stored_files(store.folder / "tables" / "cpu")
    store.storage.delete(max(files, key=lambda file: file.span_us).key)
    with pruning_files(views, at(100), at(200)):
        assert one(views, "SELECT count(*) FROM cpu WHERE ts >= ?", at(100)) == 3
    with pytest.raises(duckdb.IOException):
        one(views, "SELECT count(*) FROM cpu")
