import threading
from dataclasses import replace

import pyarrow as pa
import pytest

from rackpulse.sinks.tables import table as table_module
from rackpulse.sinks.tables import vacuum
from rackpulse.sinks.tables.table import Table, list_files
from tests.support.samples import at
from tests.support.tables import SPEC, append, numbered, open_table, stored


def test_a_stale_writer_that_refreshes_first_adds_only_what_is_missing(tmp_path):
    current, stale = open_table(tmp_path), open_table(tmp_path)
    append(current, numbered(0, 5))
    append(stale, numbered(0, 3))
    assert stale.stored_offset("p0") == 5
    append(stale, numbered(3, 8), numbered(100, 102, "p1"))
    assert stored(tmp_path) == [*range(8), 100, 101]


def test_a_rival_commit_between_the_comparison_and_the_commit_is_noticed(tmp_path, monkeypatch):
    slow, rival = open_table(tmp_path), open_table(tmp_path)
    write_files = table_module.write_files

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        append(rival, numbered(0, 3))
        return write_files(*arguments, **options)

    monkeypatch.setattr(table_module, "write_files", overtaken)
    append(slow, numbered(0, 5))
    assert stored(tmp_path) == list(range(5))


def test_writers_of_different_partitions_all_get_through(tmp_path):
    def write(table, writer):
        for number in range(writer * 100, writer * 100 + 10):
            append(table, numbered(number, number + 1, f"p{writer}"))

    threads = [threading.Thread(target=write, args=[open_table(tmp_path), writer]) for writer in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert stored(tmp_path) == [writer * 100 + step for writer in range(4) for step in range(10)]


def test_a_new_column_joins_the_schema_and_older_writers_go_on(tmp_path):
    older = open_table(tmp_path)
    append(older, numbered(0, 1))
    newer = open_table(tmp_path, replace(SPEC, schema=SPEC.schema.append(pa.field("extra", pa.int64()))))
    append(newer, numbered(1, 2, extra=[7]))
    append(older, numbered(2, 3))
    assert stored(tmp_path, "extra") == [None, 7, None]


def test_an_unsigned_column_never_reaches_a_file(tmp_path):
    table = open_table(tmp_path)
    append(table, numbered(0, 1, number=pa.array([5], pa.uint64())))
    with pytest.raises(pa.ArrowInvalid):
        append(table, numbered(1, 2, number=pa.array([2**63], pa.uint64())))
    assert stored(tmp_path) == [5]


def test_rows_go_to_the_partition_of_their_utc_day(tmp_path):
    table = open_table(tmp_path)
    append(table, numbered(0, 2, ts=[at(12 * 3600 - 1), at(12 * 3600)]))
    assert sorted(str(file.period) for file in list_files(table.snapshot)) == ["2026-03-01", "2026-03-02"]


def test_the_log_expires_and_neither_offsets_nor_idle_writers_suffer(tmp_path, monkeypatch):
    monkeypatch.setattr(vacuum, "GRACE_PERIOD_S", 0)
    busy = open_table(tmp_path)
    append(busy, numbered(1000, 1001, "quiet"))
    idle = Table(tmp_path, SPEC)
    for number in range(65):
        append(busy, numbered(number, number + 1))
    vacuum.Vacuum().clean_table(busy)
    assert len(list(tmp_path.glob("_delta_log/*.json"))) <= 21
    append(idle, numbered(1000, 1002, "quiet"), numbered(60, 66))
    assert stored(tmp_path) == [*range(66), 1000, 1001]
