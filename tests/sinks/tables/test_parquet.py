import resource
import signal
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rackpulse.sinks.tables.parquet import QUICK, TIGHT, FileWriter, write_files
from tests.support.samples import at
from tests.support.tables import SPEC, storage_of


def test_a_write_that_runs_out_of_room_leaves_no_file(table_folder):
    """The first day's file fits, and the second's is cut off by the kernel."""
    chance = Random(0)
    numbers = [chance.getrandbits(62) for _ in range(10_001)]
    rows = pa.table({"ts": [at(0)] + [at(86_400)] * 10_000, "number": numbers}, SPEC.schema)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_files(storage_of(table_folder), SPEC, rows)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [path for path in table_folder.rglob("*") if path.is_file()] == []


def test_a_folder_that_the_vacuum_has_just_removed_is_made_again(table_folder, monkeypatch):
    mkdir = Path.mkdir

    def overtaken(table_folder, **options):
        mkdir(table_folder, **options)
        table_folder.rmdir()
        monkeypatch.undo()

    monkeypatch.setattr(Path, "mkdir", overtaken)
    rows = pa.table({"ts": [at(0)], "number": [1]}, SPEC.schema)
    [added] = write_files(storage_of(table_folder), SPEC, rows)
    assert (table_folder / added.path).stat().st_size == added.size


@pytest.mark.parametrize(
    ("step", "level", "encoding"),
    [
        ("drift", TIGHT, "DELTA_BINARY_PACKED"),
        ("jump", TIGHT, "PLAIN"),
        ("jump", QUICK, "DELTA_BINARY_PACKED"),
    ],
)
def test_only_a_compacted_file_gets_the_encoding_that_suits_it(table_folder, step, level, encoding):
    chance, count = Random(0), 70_000
    levels = [chance.getrandbits(40) for _ in range(3)]
    numbers = list(range(count)) if step == "drift" else chance.choices(levels, k=count)
    rows = pa.table({"ts": [at(tick / 100) for tick in range(count)], "number": numbers}, SPEC.schema)

    with FileWriter(storage_of(table_folder), SPEC, at(0).date(), "a.parquet", level=level) as writer:
        writer.write(rows)
        added = writer.finish(is_new_data=False)

    file = pq.ParquetFile(table_folder / added.path)
    assert encoding in file.metadata.row_group(0).column(1).encodings
    assert file.read()["number"].to_pylist() == numbers
