"""A window has the same figures before, during and after its rollup."""

from datetime import date

import duckdb
import pytest

from rackpulse.model.catalogue import FAMILIES
from rackpulse.processors.failures import Failures
from rackpulse.processors.maintenance.compactor import Compactor
from rackpulse.simulator.cluster import DemoCluster
from rackpulse.sinks.tables.maintenance import reading, rollup
from rackpulse.sinks.tables.maintenance.compaction import next_merge, replace_files
from rackpulse.sinks.tables.maintenance.rollup import is_rollup_due, roll_up, roll_up_skipped, roll_up_store
from rackpulse.sinks.tables.schemas.catalogue import TABLES
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.views import files
from rackpulse.sinks.views.create import connect_views
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from tests.support.samples import START, ingest, query, sample

SPECS = {spec.name: spec for spec in TABLES}


def flush(store, *seconds):
    ingest(store, *(sample(second, cpu={"busy_us": second * 10**6}) for second in seconds))


def totals(store):
    return [query(store, f"select sum(samples), sum(busy_s) from cpu_{view}")[0] for view in ("1m", "1h")]


def about(cell):
    """Floats are summed in another order."""
    return pytest.approx(cell, rel=1e-12) if isinstance(cell, float) else cell


def table(store, name):
    return store.open_table(SPECS[name])


@pytest.mark.slow
def test_sql_and_numpy_give_the_same_windows_for_every_family(store, monkeypatch):
    monkeypatch.setattr(reading, "PIECE_CELLS", 20_000)
    start_us = int(START.timestamp()) * 10**6
    cluster = DemoCluster(8, 0, start_us - 3600 * 10**6, start_us)
    for first_s in range(-100, 100, 50):
        ticks_us = range(start_us + first_s * 10**6, start_us + (first_s + 50) * 10**6, 5 * 10**6)
        ingest(store, *(one for ts_us in ticks_us for one in cluster.samples(ts_us, 5000)))

    def windows():
        names = ["nodes", *(family.name + suffix for family in FAMILIES for suffix in ("_1m", "_1h"))]
        with connect_views(store.folder, names) as views:
            return {name: views.sql(f"from {name} order by all").fetchall() for name in names}

    of_raw_rows = windows()
    assert len(of_raw_rows["gpu_1m"]) > 100
    for names in (["gpu", "slow"], SPECS):
        for name in names:
            while SPECS[name].rolls_into and roll_up(table(store, name)):
                pass
        for name, rows in windows().items():
            assert rows == [tuple(map(about, row)) for row in of_raw_rows[name]], name


def test_a_flush_commits_no_windows_and_a_rollup_writes_each_once(store):
    flush(store, *range(30))
    flush(store, *range(30, 60))
    assert [len(table(store, name).files()) for name in ("cpu", "cpu_1m", "cpu_1h")] == [2, 0, 0]
    roll_up_store(store)
    rows = [[file.rows for file in table(store, name).files()] for name in ("cpu", "cpu_1m", "cpu_1h")]
    assert (rows, totals(store)) == ([[60], [1], [1]], [(60, 59)] * 2)


def test_a_crash_between_the_two_commits_counts_nothing_twice(store, monkeypatch):
    flush(store, 0, 1)
    raw = table(store, "cpu")
    monkeypatch.setattr(raw, "commit", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        roll_up(raw)
    flush(store, 2)
    assert totals(store) == [(3, 2)] * 2
    roll_up_store(store)
    assert totals(store) == [(3, 2)] * 2


@pytest.mark.parametrize("rolled_up", [["cpu"], ["cpu", "cpu_1m"]])
@pytest.mark.parametrize("damaged", ["cpu", "cpu_1m", "cpu_1h"])
def test_a_damaged_last_commit_of_any_tier_costs_no_window(store, damaged, rolled_up):
    flush(store, 0, 1)
    roll_up_store(store)
    flush(store, 2, 3)
    for name in rolled_up:
        roll_up(table(store, name))
    entry = max(store.folder.glob(f"tables/{damaged}/_delta_log/*.json"))
    entry.write_bytes(entry.read_bytes()[:50])
    for _ in range(2):
        store.prepare()
        assert totals(store) == [(4, 3)] * 2
        roll_up_store(store)


def test_the_slower_of_two_rollups_commits_nothing(store, monkeypatch):
    flush(store, 0, 1)
    slow, read = table(store, "cpu"), rollup.read_in_order

    def overtaken(*arguments):
        monkeypatch.undo()
        flush(store, 2)
        roll_up(table(store, "cpu"))
        return read(*arguments)

    monkeypatch.setattr(rollup, "read_in_order", overtaken)
    roll_up(slow)
    assert (totals(store), query(store, "select count(*) from cpu")) == ([(3, 2)] * 2, [(3,)])


@pytest.mark.parametrize("after", ["cpu", "cpu_1m"])
def test_a_reader_that_a_rollup_overtakes_counts_each_row_once(store, monkeypatch, after):
    flush(store, 0, 1)
    take_snapshot = files.take_snapshot

    def overtaken(storage, spec, sources):
        snapshot = take_snapshot(storage, spec, sources)
        if spec.name == after:
            monkeypatch.undo()
            roll_up_store(store)
        return snapshot

    monkeypatch.setattr(files, "take_snapshot", overtaken)
    assert query(store, "select sum(samples) from cpu_1h") == [(2,)]
    assert not table(store, "cpu_1m").pending_files() and files.take_snapshot is take_snapshot


def test_a_long_queue_and_a_flush_over_many_days_are_rolled_up_whole(store, monkeypatch):
    monkeypatch.setattr(rollup, "MAX_INPUTS", 2)
    flush(store, 0)
    flush(store, *(day * 86_400 for day in (1, 2, 40)))
    flush(store, 41 * 86_400)
    assert roll_up(table(store, "cpu"))
    assert len(table(store, "cpu").pending_files()) == 1
    assert totals(store) == [(5, 41 * 86_400)] * 2
    roll_up_store(store)
    assert totals(store) == [(5, 41 * 86_400)] * 2
    assert {file.period for file in table(store, "cpu_1h").files()} == {
        date(2026, 3, 1),
        date(2026, 4, 1),
    }


def test_a_column_that_only_some_files_have_throughout_keeps_its_nulls(store):
    ingest(store, sample(0, cpu={"cores": 4}))
    ingest(store, sample(1, cpu={"jobs": 1}))
    roll_up_store(store)
    assert query(store, "select cores, jobs from cpu order by ts") == [(4, None), (None, 1)]


def test_compaction_leaves_pending_files_alone(store):
    for second in range(8):
        flush(store, second)
    raw = table(store, "cpu")
    assert next_merge(raw) == []
    with pytest.raises(ValueError, match="rolled up before"):
        replace_files(raw, raw.files())


@pytest.mark.contains_errors
@pytest.mark.parametrize("name", ["cpu", "cpu_1m"])
def test_a_damaged_file_costs_only_its_own_rows_and_only_until_it_is_restored(store, name):
    def maintain(failures):
        for one in ("cpu", "cpu_1m"):
            compactor = Compactor(table(store, one), failures)
            compactor.roll_up(at_once=True)
        return [failure.error for failure in failures.current()]

    flush(store, 0, 1)
    if name == "cpu_1m":
        roll_up(table(store, "cpu"))
    [bad] = store.folder.glob(f"tables/{name}/period=*/*rollup*")
    backup = bad.read_bytes()
    bad.write_bytes(b"PAR1")
    flush(store, 2, 3, 4)
    [error] = maintain(Failures())
    assert bad.name in error and query(store, "select samples, busy_s from cpu_1h") == [(3, 3)]

    bad.write_bytes(backup)
    for _ in range(2):
        damaged = table(store, name)
        roll_up_skipped(damaged, damaged.files())
        assert totals(store) == [(5, 4)] * 2
        assert maintain(Failures()) == []


def test_a_file_that_is_unreadable_for_now_keeps_its_windows(store, monkeypatch):
    def refuse(path):
        raise OSError(24, "Too many open files")

    flush(store, 0, 1)
    monkeypatch.setattr(reading.pq, "read_metadata", refuse)
    with pytest.raises(reading.BadFileError, match="Too many open files"):
        Compactor(table(store, "cpu"), Failures()).roll_up(at_once=True)
    monkeypatch.undo()
    roll_up_store(store)
    assert totals(store) == [(2, 1)] * 2


def test_the_views_file_shows_pending_rows_and_does_without_them(store):
    for step in (lambda: flush(store, 0, 1), lambda: roll_up_store(store)):
        step()
        refresh_views_file(store)
        with duckdb.connect(store.views_file, read_only=True) as views:
            views.execute("SET TimeZone = 'Asia/Kolkata'")
            assert views.sql("select epoch(ts), samples from cpu_1h").fetchall() == [(START.timestamp(), 2)]


@pytest.mark.parametrize(
    ("name", "written_s", "now_s", "is_due"),
    [
        ("cpu", [10, 50], 59, False),
        ("cpu", [10, 60], 60, True),
        ("cpu", [10] * 16, 11, True),
        ("cpu_1m", [60, 540], 599, False),
        ("cpu_1m", [540], 600, True),
    ],
)
def test_a_rollup_is_due_once_a_window_has_closed_or_files_pile_up(name, written_s, now_s, is_due):
    pending = [DataFile("", date(1970, 1, 1), 1, 1, second * 1000) for second in written_s]
    assert is_rollup_due(SPECS[name], pending, now_s * 1000) == is_due
