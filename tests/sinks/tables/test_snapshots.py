from pathlib import Path

import pytest
from deltalake import DeltaTable

from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.tables.maintenance.compaction import replace_files
from rackpulse.sinks.tables.snapshots import read_by_deltalake
from tests.support.samples import at
from tests.support.tables import append, numbered, open_table, stored_files


@pytest.mark.parametrize("commits", [3, 24])  # The log has a checkpoint every 20 versions.
def test_the_files_are_those_that_deltalake_lists(table_folder, commits):
    table = open_table(table_folder)
    for number in range(commits):
        append(table, numbered(10 * number, 10 * number + 10))
        if number % 10 == 1:
            assert replace_files(table, table.files())
    files = stored_files(table_folder)
    assert {Path(file.sql_path) for file in files} == set(map(Path, DeltaTable(table_folder).file_uris()))
    last_ms = 10 * commits - 1
    assert max(file.span_us for file in files) == (
        microseconds(at((last_ms - 9) / 1000)),
        microseconds(at(last_ms / 1000)),
    )


def test_a_torn_entry_and_all_after_it_are_left_out(table_folder):
    table = open_table(table_folder)
    for number in range(3):
        append(table, numbered(number, number + 1))
    first = DeltaTable(table_folder, version=1).file_uris()
    entry = sorted(table_folder.glob("_delta_log/*.json"))[2]
    entry.write_bytes(entry.read_bytes()[:-5])
    assert [file.sql_path for file in stored_files(table_folder)] == first


def test_a_table_that_is_not_there_has_no_files(table_folder):
    assert stored_files(table_folder.with_name("cpu")) == []


def as_deltalake_lists(folder):
    return {Path(file.sql_path) for file in stored_files(folder)} == set(
        map(Path, DeltaTable(folder).file_uris())
    )


def test_a_later_snapshot_reads_only_the_newer_entries(table_folder):
    table = open_table(table_folder)
    for number in range(2):
        append(table, numbered(number, number + 1))
        assert len(stored_files(table_folder)) == number + 1
    assert replace_files(table, table.files())
    expected = DeltaTable(table_folder).file_uris()
    min(table_folder.glob("_delta_log/*.json")).unlink()
    assert [file.sql_path for file in stored_files(table_folder)] == expected


def test_a_version_that_is_written_again_after_a_repair_is_read_again(table_folder):
    table = open_table(table_folder)
    for number in range(2):
        append(table, numbered(number, number + 1))
    assert as_deltalake_lists(table_folder)
    max(table_folder.glob("_delta_log/*.json")).write_text("{")
    table = open_table(table_folder)
    for number in range(1, 3):
        append(table, numbered(number, number + 1))
    assert as_deltalake_lists(table_folder)


def test_a_reader_whose_version_has_expired_starts_again_from_the_checkpoint(table_folder):
    table = open_table(table_folder)
    assert stored_files(table_folder) == []
    for number in range(3):
        append(table, numbered(number, number + 1))
    table.snapshot.create_checkpoint()
    for entry in sorted(table_folder.glob("_delta_log/*.json"))[:-1]:
        entry.unlink()
    assert as_deltalake_lists(table_folder)


def test_deltalake_describes_the_files_as_our_own_reading_does(table_folder):
    table = open_table(table_folder)
    append(table, numbered(0, 10))
    append(table, numbered(10, 13))
    by_deltalake = read_by_deltalake(table.storage, table.spec, table.snapshot, ["p0"])
    assert by_deltalake == table.contents()
    assert ([file.rows for file in table.files()], by_deltalake.offsets) == ([10, 3], {"p0": 13})


def test_a_writer_sees_the_version_that_it_commits_on_even_if_the_log_has_lost_it(table_folder):
    table = open_table(table_folder)
    append(table, numbered(0, 10))
    stale = open_table(table_folder)
    append(table, numbered(10, 13))
    table.snapshot.create_checkpoint()
    min(table_folder.glob("_delta_log/*.json")).unlink()
    assert [file.rows for file in stale.files()] == [10]
