import subprocess
import sys

import duckdb
import pytest

import rackpulse
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance import vacuum
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.views import live
from tests.support.samples import ingest, sample

COUNTS = (
    "SELECT (SELECT count(*) FROM cpu), (SELECT sum(samples) FROM cpu_1m), (SELECT sum(samples) FROM cpu_1h)"
)


def add(store, *seconds):
    ingest(store, *(sample(second, cpu={"cores": 1}) for second in seconds))


def test_an_open_connection_has_the_new_rows_after_its_files_are_replaced_and_deleted(store, monkeypatch):
    add(store, 0, 1)
    first_files = list(store.folder.glob("tables/cpu/*/*.rollup-*"))
    with rackpulse.connect(store.folder) as connection:
        connection.execute(f"PREPARE counts AS {COUNTS}; CREATE VIEW mine AS {COUNTS}")
        connection.execute(f"CREATE TABLE kept AS {COUNTS}")
        add(store, 2)
        roll_up_store(store)
        monkeypatch.setattr(vacuum, "GRACE_PERIOD_S", 0)
        for table in store.open_tables().values():
            vacuum.Vacuum(store).clean_table(table)
        assert [file.exists() for file in first_files] == [False]
        for query in (COUNTS, "EXECUTE counts", "FROM mine"):
            assert connection.execute(query).fetchall() == [(3, 3, 3)]
        assert connection.execute("FROM kept").fetchall() == [(2, 2, 2)]


def test_a_connection_may_be_opened_before_the_store_exists(tmp_path):
    store = Store(tmp_path / "it's later")
    with rackpulse.connect(store.folder) as connection:
        assert connection.sql(COUNTS).fetchall() == [(0, None, None)]
        store.prepare()
        add(store, 0)
        assert connection.sql(COUNTS).fetchall() == [(1, 1, 1)]


def test_a_query_sees_one_version_of_a_table_though_a_flush_comes_while_it_is_planned(store, monkeypatch):
    seconds, real = iter(range(100)), live.view_queries

    def flushing(*arguments):
        def after_a_flush(query):
            return lambda: (add(store, next(seconds)), query())[1]

        return {name: after_a_flush(query) for name, query in real(*arguments).items()}

    monkeypatch.setattr(live, "view_queries", flushing)
    with rackpulse.connect(store.folder) as connection:
        both = "SELECT (SELECT count(*) FROM cpu), (SELECT count(ts) FROM cpu)"
        assert connection.execute(both).fetchall() == [(1, 1)]
    assert next(seconds) > 1


def test_two_connections_do_not_share_what_they_saw(store):
    for count in (1, 2):
        add(store, count)
        assert rackpulse.connect(store.folder).sql("SELECT count(*) FROM cpu").fetchall() == [(count,)]


def test_an_open_connection_refuses_a_store_that_a_newer_release_has_upgraded(store):
    with rackpulse.connect(store.folder) as connection:
        (store.folder / "store.json").write_text('{"format": 3, "id": "x"}')
        with pytest.raises(duckdb.Error, match="has format 3"):
            connection.sql("FROM cpu").fetchall()


def test_a_cursor_may_outlive_its_connection(store):
    add(store, 0)
    code = """import gc, sys, rackpulse
cursor = rackpulse.connect(sys.argv[1]).cursor()
gc.collect()
print(cursor.sql("SELECT count(*) FROM cpu").fetchall())"""
    assert subprocess.check_output([sys.executable, "-c", code, store.folder], text=True) == "[(1,)]\n"
