"""A damaged or missing file costs its own rows, is reported, and fails no query."""

import os
import time

import pyarrow.parquet as pq
import pytest
import time_machine
from deltalake import DeltaTable

import rackpulse
from rackpulse.processors.failures import Failures
from rackpulse.processors.maintenance.compactor import Compactor
from rackpulse.sinks.storage.checksums import WRONG_CHECKSUM
from rackpulse.sinks.tables import damage
from rackpulse.sinks.tables.snapshots import take_snapshot
from rackpulse.sinks.views.create import opened_views
from rackpulse.sql_sandbox.runner import run_query
from rackpulse.system.errors import RackpulseError, repeated_after_damage
from tests.support.pages import visit
from tests.support.programs import run
from tests.support.samples import ingest, sample
from tests.support.sql_sandbox import LIMITS
from tests.support.tables import SPECS

QUERY = "SELECT (SELECT sum(cores) FROM cpu)::INT AS cores, (SELECT count(*) FROM gpu)::INT AS GPUs"
HARMS = {
    "missing": lambda storage, key: storage.delete(key),
    "cut short": lambda storage, key: storage.put(key, storage.get(key)[:-9]),
    "zeroed": lambda storage, key: storage.put(key, bytes(len(storage.get(key)))),
}


def fill(store):
    """Return the key of the file with 1 core. The other file has 10."""
    ingest(store, sample(0, cpu={"cores": 1}, gpu={"util_pct": 1}))
    [file] = take_snapshot(store.storage, SPECS["cpu"]).files()
    ingest(store, sample(1, cpu={"cores": 10}, gpu={"util_pct": 1}))
    return file.key


@repeated_after_damage
def own_query(store):
    with opened_views(store.data, ["cpu", "gpu"]) as connection:
        return connection.sql(QUERY).fetchall()[0]


def in_python(store):
    with rackpulse.connect(str(store)) as connection:
        return connection.sql(QUERY).fetchall()[0]


def in_sandbox(store):
    return tuple(run_query(store.data, QUERY, LIMITS).rows.to_pylist()[0].values())


@pytest.mark.parametrize(
    ("harm", "ask"),
    [
        *((harm, own_query) for harm in HARMS),
        ("cut short", in_python),
        ("zeroed", in_python),
        pytest.param("missing", in_sandbox, marks=pytest.mark.slow),
    ],
)
def test_a_query_goes_on_without_the_file_and_names_it(any_store, harm, ask, caplog):
    key = fill(any_store)
    HARMS[harm](any_store.storage, key)
    any_store.storage.discard_copy(key)
    if harm == "zeroed" and any_store.storage.is_remote:  # A server's times may be whole seconds.
        time.sleep(1)
        HARMS[harm](any_store.storage, key)
    assert ask(any_store) == (10, 2)
    assert f"Leaving out some rows: {any_store.storage.address(key)} is" in caplog.text


@pytest.mark.slow
def test_commands_and_pages_report_it_until_it_is_restored(store, monkeypatch):
    key = fill(store)
    content = store.storage.get(key)
    store.storage.delete(key)
    answer = run("sql", QUERY, "--format", "csv", "--data", store)
    assert (answer.stdout.split()[-1], answer.returncode, key in answer.stderr) == ("10,2", 0, True)
    assert key in run("status", "--format", "json", "--data", store).stdout
    monkeypatch.setenv("RACKPULSE_DATA", str(store))
    page = visit("node", node="n1")
    assert any(key in text.value for text in page.text)
    store.storage.put(key, content)
    answer = run("sql", QUERY, "--format", "csv", "--data", store)
    assert (answer.stdout.split()[-1], answer.stderr) == ("11,2", "")


def flip_a_bit(path):
    """Its time stays as it was. Flipping it again restores the file, as `cp -p` would."""
    before, content, metadata = path.stat(), bytearray(path.read_bytes()), pq.read_metadata(path)
    chunk = metadata.row_group(0).column(metadata.schema.names.index("cores"))
    content[(chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_a_column(storage, key):
    """Parquet's own checksums leave the footer out, and DuckDB reads a missing column as NULL."""
    storage.put(key, storage.get(key).replace(b"cores", b"corez"))
    storage.discard_copy(key)


@pytest.mark.parametrize("ask", [own_query, in_python, pytest.param(in_sandbox, marks=pytest.mark.slow)])
def test_damage_on_which_duckdb_does_not_fail_is_found_before_the_first_query(any_store, ask, caplog):
    key = fill(any_store)
    time.sleep(0.02)  # A file's time is only as fine as the kernel's tick.
    rename_a_column(any_store.storage, key)
    assert ask(any_store) == (10, 2)
    assert f"{any_store.storage.address(key)} is damaged: {WRONG_CHECKSUM}" in caplog.text


def test_in_a_copy_of_a_store_it_is_found_too_although_every_file_has_changed(any_store, caplog):
    key, storage = fill(any_store), any_store.storage
    for second in range(2, 7):
        ingest(any_store, sample(second, cpu={"cores": 0}))
    time.sleep(1.1 if storage.is_remote else 0.02)  # A server's times may be whole seconds.
    for file in take_snapshot(storage, SPECS["cpu"]).files():
        storage.put(file.key, storage.get(file.key))
    time.sleep(0.02)
    content = storage.get(key)
    rename_a_column(storage, key)
    with rackpulse.connect(str(any_store)) as connection:
        assert connection.sql(QUERY).fetchall() == [(10, 2)]
        assert f"{storage.address(key)} is damaged" in caplog.text
        storage.put(key, content)
        with time_machine.travel(time.time() + damage.CHECK_EVERY_S):
            assert damage.check_store(storage) == []
        assert connection.sql(QUERY).fetchall() == [(11, 2)]


@pytest.mark.contains_errors
def test_what_a_rollup_finds_is_left_out_by_readers_until_it_is_restored(store):
    flip_a_bit(path := store.folder / fill(store))
    Compactor(store.open_tables()["cpu"], Failures()).roll_up(at_once=True)
    assert own_query(store) == (10, 2)
    flip_a_bit(path)
    with time_machine.travel(time.time() + damage.CHECK_EVERY_S):
        assert damage.check_store(store.storage) == []
    assert own_query(store) == (11, 2)


def test_maintenance_finds_a_flipped_bit_within_a_month_and_tells_other_processes(store, monkeypatch):
    flip_a_bit(path := store.folder / fill(store))
    assert damage.check_table(store.storage, SPECS["cpu"]) == []

    monkeypatch.setattr(damage, "TABLES", [SPECS["cpu"]])
    monkeypatch.setattr(damage, "SCRUB_ROUNDS", 5)
    for number in range(5):
        with time_machine.travel(number * damage.CHECK_EVERY_S):
            found = damage.check_store(store.storage)
    assert [one.address for one in found] == [str(path)]
    answer = run("sql", QUERY, "--format", "csv", "--data", store)
    assert (answer.stdout.split()[-1], "checksum" in answer.stderr) == ("10,2", True)


def test_a_reader_that_must_see_every_row_fails(store):
    store.storage.delete(fill(store))
    assert own_query(store) == (10, 2)
    with (
        pytest.raises(RackpulseError, match="cannot read the store"),
        opened_views(store.data, ["cpu"], on_damage="fail") as views,
    ):
        views.sql("SELECT sum(cores) FROM cpu").fetchall()


def test_the_manuals_way_to_give_up_a_file_ends_the_report(any_store, monkeypatch):
    any_store.storage.delete(fill(any_store))
    assert len(damage.check_store(any_store.storage)) == 1
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    DeltaTable(f"{any_store}/tables/cpu").repair()
    assert damage.check_store(any_store.storage) == []
    ingest(any_store, sample(2, cpu={"cores": 100}))
    assert own_query(any_store) == (110, 2)
