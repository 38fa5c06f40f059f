import os
import time
from datetime import timedelta

import pyarrow as pa
import pytest

from rackpulse.model.settings import Settings
from rackpulse.sinks.compaction import compact_once, replace_files
from rackpulse.sinks.engine import TIMESTAMP
from rackpulse.sinks.retention import expire, lifetimes, remove_leftovers
from rackpulse.sinks.schemas import TABLES
from rackpulse.sinks.table import list_files
from tests.support.samples import at
from tests.support.tables import numbered, open_table, stored

HOUR, DAY = 3600, 86_400
MIDNIGHT = 12 * HOUR
"""The end of the day on which the tests' time starts."""
WEEK = timedelta(days=7)


@pytest.fixture
def set_clock(monkeypatch):
    return lambda second: monkeypatch.setattr(time, "time", at(second).timestamp)


def add(table, number, second):
    table.append([numbered(number, number + 1, ts=pa.array([at(second)], TIMESTAMP))])


def test_each_daily_table_has_its_tiers_time_and_the_rest_is_kept():
    days = {name: span.days for name, span in lifetimes(Settings(keep_raw_days=3)).items()}
    assert (days["gpu"], days["slow"], days["gpu_1m"], days["ledger_1m"], days["logs"]) == (3, 3, 90, 90, 2)
    assert days.keys() == {spec.name for spec in TABLES if spec.period == "day"}


@pytest.mark.parametrize(
    ("dated_s", "arrived_s", "gone_s"),
    [
        pytest.param(0, 0, MIDNIGHT + 7 * DAY + HOUR, id="on time"),
        pytest.param(MIDNIGHT - 1, MIDNIGHT + 5, MIDNIGHT + 7 * DAY + HOUR, id="flushed after midnight"),
        pytest.param(MIDNIGHT + 5, MIDNIGHT - 1, MIDNIGHT + 8 * DAY + HOUR, id="seconds ahead"),
        pytest.param(0, 3 * DAY, MIDNIGHT + 10 * DAY + HOUR, id="a backlog"),
        pytest.param(-20_000 * DAY, 0, MIDNIGHT + 7 * DAY + HOUR, id="decades behind"),
        pytest.param(20_000 * DAY, 0, MIDNIGHT + 7 * DAY + HOUR, id="decades ahead"),
    ],
)
def test_a_row_goes_a_week_after_the_day_of_its_arrival(tmp_path, set_clock, dated_s, arrived_s, gone_s):
    table = open_table(tmp_path)
    set_clock(arrived_s)
    add(table, 0, dated_s)
    for second, files in [(gone_s - 1, 1), (gone_s, 0)]:
        set_clock(second)
        expire(table, WEEK)
        assert len(list_files(table.snapshot)) == files
    assert table.stored_offset("p0") == 1  # So a replay does not bring it back.


def test_compaction_gives_late_rows_no_less_time_and_the_others_no_more(tmp_path, set_clock):
    table = open_table(tmp_path)
    for number in range(16):
        set_clock(0 if number < 8 else 5 * DAY)
        add(table, number, number)
    set_clock(6 * DAY)
    while compact_once(table):
        pass
    assert [file.rows for file in list_files(table.snapshot)] == [8, 8]
    for day, numbers in [(7, range(16)), (8, range(8, 16)), (12, range(8, 16))]:
        set_clock(day * DAY)
        expire(table, WEEK)
        assert stored(tmp_path) == list(numbers)
    set_clock(13 * DAY)
    expire(table, WEEK)
    assert list_files(table.snapshot) == []


def test_a_writer_and_a_compactor_that_missed_an_expiry_bring_nothing_back(tmp_path, set_clock):
    table = open_table(tmp_path)
    set_clock(0)
    add(table, 0, 0)
    writer, compactor = open_table(tmp_path), open_table(tmp_path)
    set_clock(9 * DAY)
    expire(table, WEEK)
    assert not replace_files(compactor, list_files(compactor.snapshot))
    add(writer, 1, 9 * DAY)
    assert stored(tmp_path) == [1]


def test_only_old_scratch_files_and_old_empty_folders_are_removed(store):
    def made(name, age_s):
        path = store.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if name.endswith("/") else path.touch()
        for one in (path, path.parent):
            os.utime(one, (time.time() - age_s,) * 2)
        return path

    scratch = [".a.tmp", ".a.tmp.wal", "cluster-rules/.a.tmp", "checkpoints/spool.0/.a.tmp"]
    scratch += ["tables/cpu/_delta_log/00000000000000000001.json#1", "tables/cpu/period=2026-03-01/"]
    gone = [made(name, 2 * HOUR) for name in scratch]
    kept = [made(name, 2 * HOUR) for name in ("notes.tmp", "tables/cpu/period=2026-03-02/a.parquet")]
    kept += [made(name, 60) for name in (".b.tmp", "tables/cpu/period=2026-03-03/")]
    remove_leftovers(store)
    assert [path for path in gone + kept if path.exists()] == kept
