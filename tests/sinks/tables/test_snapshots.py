from pathlib import Path

import pytest
from deltalake import DeltaTable

from rackpulse.model.timestamps import microseconds
from rackpulse.sinks.tables.compaction import replace_files
from rackpulse.sinks.tables.snapshots import stored_files
from rackpulse.sinks.tables.table import list_files
from tests.support.samples import at
from tests.support.tables import append, numbered, open_table


@pytest.mark.parametrize("commits", [3, 24])  # The log has a checkpoint every 20 versions.
def test_the_files_are_those_that_deltalake_lists(tmp_path, commits):
    table = open_table(tmp_path)
    for number in range(commits):
        append(table, numbered(10 * number, 10 * number + 10))
        if number % 10 == 1:
            assert replace_files(table, list_files(table.snapshot))
    files = stored_files(tmp_path)
    assert {file.path for file in files} == set(map(Path, DeltaTable(tmp_path).file_uris()))
    last_ms = 10 * commits - 1
    assert max(file.span_us for file in files) == (
        microseconds(at((last_ms - 9) / 1000)),
        microseconds(at(last_ms / 1000)),
    )


def test_a_torn_entry_and_all_after_it_are_left_out(tmp_path):
    table = open_table(tmp_path)
    for number in range(3):
        append(table, numbered(number, number + 1))
    first = DeltaTable(tmp_path, version=1).file_uris()
    entry = sorted(tmp_path.glob("_delta_log/*.json"))[2]
    entry.write_bytes(entry.read_bytes()[:-5])
    assert [str(file.path) for file in stored_files(tmp_path)] == first


def test_a_table_that_is_not_there_has_no_files(tmp_path):
    assert stored_files(tmp_path / "absent") == []


def as_deltalake_lists(folder):
    return {file.path for file in stored_files(folder)} == set(map(Path, DeltaTable(folder).file_uris()))


def test_a_later_snapshot_reads_only_the_newer_entries(tmp_path):
    table = open_table(tmp_path)
    for number in range(2):
        append(table, numbered(number, number + 1))
        assert len(stored_files(tmp_path)) == number + 1
    assert replace_files(table, list_files(table.snapshot))
    expected = DeltaTable(tmp_path).file_uris()
    min(tmp_path.glob("_delta_log/*.json")).unlink()
    assert [str(file.path) for file in stored_files(tmp_path)] == expected


def test_a_version_that_is_written_again_after_a_repair_is_read_again(tmp_path):
    table = open_table(tmp_path)
    for number in range(2):
        append(table, numbered(number, number + 1))
    assert as_deltalake_lists(tmp_path)
    max(tmp_path.glob("_delta_log/*.json")).write_text("{")
    table = open_table(tmp_path)
    for number in range(1, 3):
        append(table, numbered(number, number + 1))
    assert as_deltalake_lists(tmp_path)


def test_a_reader_whose_version_has_expired_starts_again_from_the_checkpoint(tmp_path):
    table = open_table(tmp_path)
    assert stored_files(tmp_path) == []
    for number in range(3):
        append(table, numbered(number, number + 1))
    table.snapshot.create_checkpoint()
    for entry in sorted(tmp_path.glob("_delta_log/*.json"))[:-1]:
        entry.unlink()
    assert as_deltalake_lists(tmp_path)
