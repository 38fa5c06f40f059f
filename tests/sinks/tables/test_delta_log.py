import re

import pytest

from rackpulse.sinks.tables.snapshots import take_snapshot
from rackpulse.stream.spool.queue import Spool
from tests.support.programs import RACKPULSE, require
from tests.support.samples import sample
from tests.support.tables import SPEC, append, numbered, open_table, storage_of, stored

TEARS = {
    "empty": lambda entry: b"",
    "zeros": lambda entry: bytes(len(entry)),
    "within a line": lambda entry: entry[:-5],
    "at a line's end, with the file and without its offset": lambda entry: entry[: entry.rindex(b"\n") + 1],
}


def filled(folder, commits):
    table = open_table(folder)
    for number in range(commits):
        append(table, numbered(number, number + 1))
    return sorted(folder.glob("_delta_log/*.json"))


@pytest.mark.parametrize("tear", TEARS)
@pytest.mark.parametrize("whole_entries_after", [0, 1])
def test_readers_stop_before_a_torn_entry_and_a_writer_sets_it_aside(table_folder, tear, whole_entries_after):
    entry = filled(table_folder, 3 + whole_entries_after)[3]
    entry.write_bytes(TEARS[tear](entry.read_bytes()))
    assert len(take_snapshot(storage_of(table_folder), SPEC).files()) == 2
    append(open_table(table_folder), numbered(0, 5))
    assert stored(table_folder) == list(range(5))
    assert len(list(table_folder.glob("_torn/*/*.json"))) == 1 + whole_entries_after


@pytest.mark.parametrize("torn", ["*19.checkpoint.parquet", "*19.json", "_last_checkpoint"])
def test_a_tear_at_a_checkpoint_is_repaired(table_folder, torn):
    filled(table_folder, 19)
    [path] = table_folder.glob(f"_delta_log/{torn}")
    path.write_bytes(path.read_bytes()[:20])
    append(open_table(table_folder), numbered(0, 22))
    assert stored(table_folder) == list(range(22))


def test_a_table_torn_at_its_creation_is_created_again(table_folder):
    filled(table_folder, 0)[0].write_bytes(b"")
    assert take_snapshot(storage_of(table_folder), SPEC).files() == []
    append(open_table(table_folder), numbered(0, 2))
    assert stored(table_folder) == [0, 1]


def test_the_kernel_sees_data_then_log_then_checkpoint_synced_before_the_input_goes(
    store, tmp_path, programs
):
    require("strace")
    with Spool(tmp_path / "spool", "writer") as spool:
        spool.append_samples([sample(0, cpu={"cores": 1})])
    trace = tmp_path / "trace"
    strace = ["strace", "--seccomp-bpf", "-f", "-y", "-o", trace, "-e", "trace=fsync,fdatasync,linkat,link"]
    process = ["process", "--data", store.folder, "--spool", spool.folder, "--duration", 0]
    programs.start(*strace, RACKPULSE, *process).finish()
    # A table of windows is on disk before its source commits that the rows are rolled up.
    for table, afterwards in {
        "cpu": [r"sync\(\d+<\S+/checkpoints/spool-", r"sync\(\d+<\S+/rackpulse.samples.sqlite-wal>"],
        "cpu_1m": [r"link\w*\([^\n]+/cpu/_delta_log/0+2.json"],
        "cpu_1h": [r"link\w*\([^\n]+/cpu_1m/_delta_log/0+2.json"],
    }.items():
        steps = [
            rf"sync\(\d+<\S+/{table}/period=\S+parquet>",
            rf"link\w*\([^\n]+/{table}/_delta_log/0+1.json",
            rf"sync\(\d+<\S+/{table}/_delta_log/0+1.json>",
            rf"sync\(\d+<\S+/{table}/_delta_log>",
            *afterwards,
        ]
        assert re.search(".*".join(steps), trace.read_text(), re.DOTALL), table
