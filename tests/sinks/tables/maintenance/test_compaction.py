from dataclasses import replace
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rackpulse.sinks.tables.maintenance import reading
from rackpulse.sinks.tables.maintenance.compaction import choose_files, replace_files
from rackpulse.sinks.tables.snapshots import DataFile
from tests.support.tables import SPEC, append, compact_once, numbered, open_table, stored

DAY = date(2026, 3, 1)


def fill(table, files, rows_each=1):
    for start in range(0, files * rows_each, rows_each):
        append(table, numbered(start, start + rows_each))
    return table


def test_the_merged_file_keeps_the_order_and_the_encoding(table_folder):
    table = open_table(table_folder)
    for writer in range(8):
        append(table, numbered(0, 100, f"p{writer}"))
    assert compact_once(table) and not compact_once(table)
    [file] = table.files()
    merged = pq.ParquetFile(table_folder / file.path)
    assert merged.read()["number"].to_pylist() == sorted([*range(100)] * 8)
    chunk = merged.metadata.row_group(0).column(1)
    assert (chunk.compression, "DELTA_BINARY_PACKED" in chunk.encodings) == ("ZSTD", True)
    assert table.stored_offset("p3") == 100


def test_the_slower_of_two_compactors_commits_nothing(table_folder):
    quick, slow = fill(open_table(table_folder), 8), open_table(table_folder)
    inputs = slow.files()
    compact_once(quick)
    assert not replace_files(slow, inputs)
    assert stored(table_folder) == list(range(8))


def test_rows_appended_during_a_merge_stay(table_folder):
    writer, compactor = fill(open_table(table_folder), 8), open_table(table_folder)
    inputs = compactor.files()
    append(writer, numbered(8, 9))
    assert replace_files(compactor, inputs)
    assert stored(table_folder) == list(range(9))


@pytest.mark.parametrize(("extra", "merged"), [("new", [1, 1]), ("new__sum", [2]), ("new__median", [1, 1])])
@pytest.mark.parametrize("window_s", [0, 60])
def test_an_older_compactor_keeps_a_newer_releases_columns(table_folder, window_s, extra, merged):
    spec = replace(SPEC, window_s=window_s)
    newer = open_table(table_folder, replace(spec, schema=spec.schema.append(pa.field(extra, pa.int64()))))
    for writer in range(2):
        append(newer, numbered(0, 1, f"p{writer}", **{extra: [1]}))
    older = open_table(table_folder, spec)
    append(older, numbered(1, 2))
    assert replace_files(older, older.files())
    if window_s and extra == "new":
        merged = [1]  # In a window table a plain column is a key.
    assert stored(table_folder, extra) == [*(merged if window_s else [1, 1]), None]


def test_file_count_stays_low_and_rows_are_rewritten_few_times_over_a_day():
    files, most_files, rewritten = [], 0, 0
    flushes, rows_each = 17_280, 200
    for flush in range(flushes):
        files.append(DataFile(str(flush), DAY, rows_each, 0, flush * 5000))
        while inputs := choose_files(files, flush * 5000):
            rows = sum(file.rows for file in inputs)
            files = [
                *(file for file in files if file not in inputs),
                DataFile(f"{flush}+{rows}", DAY, rows, 0, flush * 5000),
            ]
            rewritten += rows
        most_files = max(most_files, len(files))
    assert most_files <= 32
    # The smallest class regrows its file six times, which is under four rewrites a row; three classes follow.
    assert rewritten <= (4 + 3) * flushes * rows_each


def test_a_period_that_has_gone_quiet_is_merged_whole_but_full_files_are_left():
    files = [DataFile(str(rows), DAY, rows, 0, 0) for rows in (10, 50_000, 2_000_000)]
    assert choose_files(files, now_ms=60_000) == []
    assert choose_files(files, now_ms=3_600_000) == files[:2]


def test_windows_too_many_to_merge_at_once_still_get_one_part_each(table_folder, monkeypatch):
    monkeypatch.setattr(reading, "PIECE_CELLS", 50_000)
    schema = SPEC.schema.append(pa.field("all__sum", pa.int64())).append(pa.field("few__sum", pa.int64()))
    table, count = open_table(table_folder, replace(SPEC, schema=schema, window_s=60)), 30_001
    for writer in range(3):
        figures = {"all__sum": [writer + 1] * count, "few__sum": [None] * (count - 1) + [5]}
        append(table, numbered(0, count, f"p{writer}", **figures))
    assert replace_files(table, table.files())
    assert stored(table_folder, "all__sum") == [1 + 2 + 3] * count
    assert stored(table_folder, "few__sum") == [None] * (count - 1) + [3 * 5]
