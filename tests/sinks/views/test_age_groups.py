"""Users' SQL skips old files and loses no row. A damaged file fails the query that opens it."""

import os
import time
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

import rackpulse
from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.parquet import write_files
from rackpulse.sinks.views.age_groups import FEW_FILES, group_by_age
from rackpulse.sinks.views.create import connect_for_query
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.sinks.views.files import listing
from rackpulse.sql_sandbox.protocol import QueryLimits
from rackpulse.sql_sandbox.runner import run_query
from tests.support.tables import listed_file, stored_files

pytestmark = pytest.mark.slow

NOW = datetime.fromtimestamp(time.time() // 60 * 60, UTC)
AGES_MIN = [0, 10, 20, 180, 600, 3000, *range(12_000, 12_001 + FEW_FILES)]
"""Each has a file with one row. Three are from the last hour, even if the tests run for half an hour."""
TIMES = [NOW - timedelta(minutes=age) for age in AGES_MIN]
HOUR_AGO = NOW - timedelta(hours=1)
VIEWS = {"cpu": {"cores": [1]}, "cpu_1m": {"samples__sum": [1]}}


def make_store(folder):
    store = Store(folder)
    store.prepare()
    for name, values in VIEWS.items():
        table = store.open_tables()[name]
        rows = (pa.table({"ts": [ts], "node": ["n1"]} | values) for ts in TIMES)
        assert table.commit(
            [file for row in rows for file in write_files(table.storage, table.spec, row)], {}
        )
    refresh_views_file(store)
    return store


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with rackpulse.connect(make_store(tmp_path_factory.mktemp("whole")).folder) as connection:
        connection.execute("CREATE TABLE expected AS SELECT unnest(?) AS ts, 'n1' AS node", [TIMES])
        yield connection


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    """A store in which only the last hour's files can be read."""
    store = make_store(tmp_path_factory.mktemp("damaged"))
    for name in VIEWS:
        for file in stored_files(store.folder / "tables" / name):
            if file.span_us[1] < microseconds(HOUR_AGO):
                path = store.folder / file.key
                before = path.stat()
                path.write_bytes(bytes(before.st_size))
                os.utime(
                    path, ns=(before.st_atime_ns, before.st_mtime_ns)
                )  # Only reading it shows the damage.
    return store


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("way", ["connect", "command", "file"])
def test_the_last_hour_opens_no_older_file(damaged, way, view):
    opener = {
        "connect": lambda: rackpulse.connect(damaged.folder),
        "command": lambda: connect_for_query(damaged.folder, view),
        "file": lambda: duckdb.connect(damaged.views_file, read_only=True),
    }
    with opener[way]() as connection:
        for condition, parameters in [
            ("ts > now() - INTERVAL 1 HOUR", []),
            (f"ts >= '{HOUR_AGO}' AND node = 'n1'", []),
            (f"ts BETWEEN '{HOUR_AGO}' AND now()", []),
            ("ts BETWEEN ? AND ?", [HOUR_AGO, NOW]),
        ]:
            found = connection.execute(
                f"SELECT ts FROM {view} WHERE {condition} ORDER BY ts DESC", parameters
            )
            assert [ts for (ts,) in found.fetchall()] == TIMES[:3]
        with pytest.raises(duckdb.Error, match="No magic bytes"):
            connection.execute(f"SELECT count(*) FROM {view}").fetchall()


def test_the_sql_page_opens_no_older_file(damaged):
    query = "SELECT count(*) AS n FROM cpu JOIN cpu_1m USING (ts) WHERE ts > now() - INTERVAL 1 HOUR"
    assert run_query(damaged.folder, query, QueryLimits(30, 2048, 10)).rows["n"].to_pylist() == [3]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT ts FROM {view}",
        "SELECT min(ts), max(ts), count(*) FROM {view}",
        "SELECT ts FROM {view} WHERE {recent} OR node = 'n1'",
        "SELECT ts FROM {view} WHERE NOT {recent}",
        "SELECT ts FROM {view} WHERE ts IN ('{oldest}', '{newest}')",
        "SELECT a.ts, b.ts FROM (FROM {view} WHERE {recent}) AS a JOIN {view} AS b USING (node)",
        "FROM (SELECT ts, lag(ts) OVER (ORDER BY ts) FROM {view}) WHERE {recent}",
        "SELECT ts, (SELECT count(*) FROM {view} WHERE ts < a.ts) FROM {view} AS a WHERE {recent}",
    ],
)
def test_a_query_gives_what_it_gives_on_a_plain_table(whole, query, view):
    def answer(name):
        text = query.format(view=name, recent="ts > now() - INTERVAL 1 HOUR", oldest=TIMES[-1], newest=NOW)
        return sorted(whole.execute(text).fetchall())

    assert answer(view) == answer("expected")


def file_of(name, first, last):
    return listed_file(name, (microseconds(first), microseconds(last)))


OLD_FILES = [file_of(f"old{number}", TIMES[-1], TIMES[-1]) for number in range(FEW_FILES + 1)]


def holds_at(group, ts):
    return duckdb.execute(f"SELECT {group.condition} FROM (SELECT ? AS ts)", [ts]).fetchall()[0][0]


def test_a_file_with_late_rows_and_truncated_times_keeps_all_its_rows():
    recent, _ = group_by_age([file_of("late", TIMES[-1], NOW), *OLD_FILES])
    assert recent.files == listing([listed_file("late", None)])
    assert holds_at(recent, TIMES[-1]) and holds_at(recent, NOW + timedelta(microseconds=999))


def test_a_file_without_times_is_always_read():
    *_, unknown = group_by_age([listed_file("unknown", None), file_of("new", NOW, NOW), *OLD_FILES])
    assert unknown == (listing([listed_file("unknown", None)]), "true")


def test_a_row_from_the_future_does_not_make_the_last_hour_old():
    ahead = NOW + timedelta(days=400)
    recent, _ = group_by_age([file_of("ahead", ahead, ahead), file_of("new", NOW, NOW), *OLD_FILES])
    assert recent.files == listing([listed_file("ahead", None), listed_file("new", None)])


def test_a_few_files_are_one_scan():
    assert len(group_by_age([file_of("new", NOW, NOW), *OLD_FILES[1:]])) == 1
