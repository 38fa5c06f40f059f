import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rackpulse.processors.failures import Failures
from rackpulse.processors.maintenance import compactor
from rackpulse.processors.maintenance.compactor import Compactor
from tests.support.tables import append, numbered, open_table, stored

pytestmark = pytest.mark.contains_errors


def fill(table, start, end):
    for number in range(start, end):
        append(table, numbered(number, number + 1))


def row_counts(table):
    table.refresh()
    return sorted(file.rows for file in table.files())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(b"PAR1" + bytes(60) + path.read_bytes()[64:]),
        lambda path: path.unlink(),
        lambda path: pq.write_table(pa.table({"number": ["text"]}), path),
    ],
    ids=["cut short", "overwritten", "deleted", "of another type"],
)
def test_a_bad_file_is_named_and_left_out_until_it_is_restored(table_folder, spoil, later):
    table, failures = open_table(table_folder), Failures()
    fill(table, 0, 1)
    [bad] = table_folder.glob("period=*/*.parquet")
    backup = bad.read_bytes()
    spoil(bad)
    fill(table, 1, 10)
    merging = Compactor(table, failures)
    merging.run_round(lambda: False)
    assert row_counts(table) == [1, 9]
    later(100)
    merging.run_round(lambda: False)
    [failure] = failures.current()
    assert bad.name in failure.error

    bad.write_bytes(backup)
    later(100)
    merging.run_round(lambda: False)
    assert (failures.current(), stored(table_folder)) == ([], list(range(10)))


def test_a_merge_that_runs_out_of_memory_blocks_no_later_one_and_is_retried(table_folder, monkeypatch, later):
    def replace_files(table, inputs):
        if not first.isdisjoint(inputs):
            raise duckdb.OutOfMemoryException("no room")
        return real(table, inputs)

    table, failures, real = open_table(table_folder), Failures(), compactor.replace_files
    merging = Compactor(table, failures)
    fill(table, 0, 8)
    first = set(table.files())
    monkeypatch.setattr(compactor, "replace_files", replace_files)
    merging.run_round(lambda: False)
    fill(table, 8, 17)
    merging.run_round(lambda: False)
    assert row_counts(table) == [1] * 8 + [9]
    assert [one.error for one in failures.current()] == ["OutOfMemoryException: no room"]

    first.clear()
    later(100)
    merging.run_round(lambda: False)
    assert (row_counts(table), failures.current(), stored(table_folder)) == ([8, 9], [], list(range(17)))
