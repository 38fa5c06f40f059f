import threading
from dataclasses import replace

import pyarrow as pa
import pytest

from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables import table as table_module
from rackpulse.sinks.tables.maintenance import vacuum
from rackpulse.sinks.tables.table import Table
from tests.support.samples import at
from tests.support.tables import SPEC, append, numbered, open_table, storage_of, stored


def test_a_stale_writer_that_refreshes_first_adds_only_what_is_missing(table_folder):
    current, stale = open_table(table_folder), open_table(table_folder)
    append(current, numbered(0, 5))
    append(stale, numbered(0, 3))
    assert stale.stored_offset("p0") == 5
    append(stale, numbered(3, 8), numbered(100, 102, "p1"))
    assert stored(table_folder) == [*range(8), 100, 101]


def test_a_rival_commit_between_the_comparison_and_the_commit_is_noticed(table_folder, monkeypatch):
    slow, rival = open_table(table_folder), open_table(table_folder)
    write_files = table_module.write_files

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        append(rival, numbered(0, 3))
        return write_files(*arguments, **options)

    monkeypatch.setattr(table_module, "write_files", overtaken)
    append(slow, numbered(0, 5))
    assert stored(table_folder) == list(range(5))


def test_writers_of_different_partitions_all_get_through(table_folder):
    def write(table, writer):
        for number in range(writer * 100, writer * 100 + 10):
            append(table, numbered(number, number + 1, f"p{writer}"))

    threads = [threading.Thread(target=write, args=[open_table(table_folder), writer]) for writer in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert stored(table_folder) == [writer * 100 + step for writer in range(4) for step in range(10)]


def test_a_new_column_joins_the_schema_and_older_writers_go_on(table_folder):
    older = open_table(table_folder)
    append(older, numbered(0, 1))
    newer = open_table(table_folder, replace(SPEC, schema=SPEC.schema.append(pa.field("extra", pa.int64()))))
    append(newer, numbered(1, 2, extra=[7]))
    append(older, numbered(2, 3))
    assert stored(table_folder, "extra") == [None, 7, None]


def test_an_unsigned_column_never_reaches_a_file(table_folder):
    table = open_table(table_folder)
    append(table, numbered(0, 1, number=pa.array([5], pa.uint64())))
    with pytest.raises(pa.ArrowInvalid):
        append(table, numbered(1, 2, number=pa.array([2**63], pa.uint64())))
    assert stored(table_folder) == [5]


def test_rows_go_to_the_partition_of_their_utc_day(table_folder):
    table = open_table(table_folder)
    append(table, numbered(0, 2, ts=[at(12 * 3600 - 1), at(12 * 3600)]))
    assert sorted(str(file.period) for file in table.files()) == ["2026-03-01", "2026-03-02"]


def test_the_log_expires_and_neither_offsets_nor_idle_writers_suffer(table_folder, monkeypatch):
    monkeypatch.setattr(vacuum, "GRACE_PERIOD_S", 0)
    busy = open_table(table_folder)
    append(busy, numbered(1000, 1001, "quiet"))
    idle = Table(storage_of(table_folder), SPEC)
    for number in range(65):
        append(busy, numbered(number, number + 1))
    vacuum.Vacuum(Store(table_folder.parents[1])).clean_table(busy)
    assert len(list(table_folder.glob("_delta_log/*.json"))) <= 21
    append(idle, numbered(1000, 1002, "quiet"), numbered(60, 66))
    assert stored(table_folder) == [*range(66), 1000, 1001]


def test_offsets_are_those_that_deltalake_reads(table_folder):
    writer, idle = open_table(table_folder), open_table(table_folder)
    names = ["p0", "p1", "p2", "never"]
    for number in range(25):  # The log has a checkpoint every 20 versions.
        append(writer, numbered(number, number + 1, names[number % 3]))
    for table in (writer, idle, open_table(table_folder)):
        assert list(map(table.stored_offset, names)) == [
            table.snapshot.transaction_version(one) or 0 for one in names
        ]
    assert list(map(writer.stored_offset, names)) == [25, 23, 24, 0]
