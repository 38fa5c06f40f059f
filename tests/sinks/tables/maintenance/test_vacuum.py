import os
import subprocess
import sys
import time

import pytest

from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.vacuum import UNUSED_FILE, Vacuum
from rackpulse.sinks.tables.parquet import write_files
from tests.support.clocks import WrongClock
from tests.support.programs import REPOSITORY
from tests.support.tables import SPEC, append, compact_once, folder_of, numbered, open_table, stored

HOUR = 3600


@pytest.fixture
def set_uptime(monkeypatch):
    return lambda seconds: monkeypatch.setattr(time, "monotonic", lambda: seconds)


def fill(table, numbers):
    for number in numbers:
        append(table, numbered(number, number + 1))
    return table


def live_files(table):
    return {folder_of(table) / file.path for file in table.files()}


def test_a_file_goes_an_hour_after_it_was_last_in_use_whatever_its_date(table_folder, set_uptime):
    table, vacuum = fill(open_table(table_folder), range(8)), Vacuum(Store(table_folder.parents[1]))
    set_uptime(0)
    vacuum.clean_table(table)
    replaced = live_files(table)
    compact_once(table)
    [current] = live_files(table)
    abandoned, being_committed = current.with_name("a.parquet"), current.with_name("b.parquet")
    abandoned.touch()
    for path in current.parent.iterdir():
        os.utime(path, (0, 0))
    for uptime_s in (HOUR, 2 * HOUR - 1):
        set_uptime(uptime_s)
        vacuum.clean_table(table)
    assert set(current.parent.iterdir()) == {*replaced, current, abandoned}
    being_committed.touch()
    os.utime(being_committed, (0, 0))
    set_uptime(2 * HOUR)
    vacuum.clean_table(table)
    assert set(current.parent.iterdir()) == {current, being_committed}
    assert stored(table_folder) == list(range(8))


def test_the_log_is_kept_from_the_checkpoint_that_was_the_last_an_hour_ago(table_folder, set_uptime):
    table, vacuum = open_table(table_folder), Vacuum(Store(table_folder.parents[1]))
    for uptime_s, numbers in [(0, range(21)), (HOUR, range(21, 41))]:
        set_uptime(uptime_s)
        vacuum.clean_table(fill(table, numbers))
    assert sorted(int(entry.stem) for entry in table_folder.glob("_delta_log/*.json")) == list(range(19, 42))
    assert stored(table_folder) == list(range(41))


@pytest.mark.parametrize(("is_damaged", "runs"), [(False, 13), (True, 14)])
def test_short_runs_add_up_to_the_hour(table_folder, set_uptime, is_damaged, runs):
    table = fill(open_table(table_folder), [0])
    abandoned = min(live_files(table)).with_name("a.parquet")
    abandoned.touch()
    for run in range(runs):
        assert abandoned.exists()
        set_uptime(10**6 * run)
        (vacuum := Vacuum(Store(table_folder.parents[1]))).clean_table(table)
        set_uptime(10**6 * run + HOUR // 12)
        vacuum.save_ages()
        if is_damaged and run == 0:
            (table_folder / UNUSED_FILE).write_text("{")
    assert not abandoned.exists()


def test_only_old_scratch_files_and_old_empty_folders_are_removed(store, set_uptime):
    def made(*names):
        for name in names:
            path = store.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir() if name.endswith("/") else path.touch()
            yield path

    scratch = [".a.tmp", ".a.tmp.wal", "cluster-rules/.a.tmp", "checkpoints/spool.0/.a.tmp"]
    scratch += ["tables/cpu/_delta_log/00000000000000000001.json#1", "tables/cpu/period=2026-03-01/"]
    gone, kept = [*made(*scratch)], [*made("notes.tmp", "tables/cpu/period=2026-03-02/a.parquet")]
    set_uptime(0)
    (vacuum := Vacuum(store)).remove_leftovers()
    kept += made(".b.tmp", "tables/cpu/period=2026-03-03/")
    set_uptime(HOUR)
    vacuum.remove_leftovers()
    assert [path for path in gone + kept if path.exists()] == kept


OTHER_PROCESSOR = """
import pathlib, sys
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.vacuum import Vacuum
from tests.support.tables import append, compact_once, numbered, open_table

folder = pathlib.Path(sys.argv[1])
table, vacuum = open_table(folder), Vacuum(Store(folder.parents[1]))
for number in range(8, 48):
    append(table, numbered(number, number + 1))
    compact_once(table)
    vacuum.clean_table(table)
"""


@pytest.mark.parametrize(
    "error_h", [8760, *(pytest.param(hours, marks=pytest.mark.slow) for hours in (3, -3, -8760))]
)
def test_a_process_with_a_wrong_clock_takes_nothing_that_another_is_using(tmp_path, table_folder, error_h):
    table = fill(open_table(table_folder), range(8))
    being_read = live_files(table)
    being_committed = write_files(table.storage, SPEC, numbered(48, 49))
    environment = WrongClock(tmp_path / "clock", error_h * HOUR).environment
    command = [sys.executable, "-c", OTHER_PROCESSOR, table_folder]
    subprocess.run(command, cwd=REPOSITORY, env=environment, check=True)
    Vacuum(Store(table_folder.parents[1])).clean_table(open_table(table_folder))
    assert table.commit(being_committed, {"p1": 1})
    assert all(file.exists() for file in being_read)
    assert stored(table_folder) == list(range(49))
