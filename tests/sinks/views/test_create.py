import os
import subprocess
import sys

import duckdb
import pytest

import rackpulse
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.compaction import replace_files
from rackpulse.sinks.tables.maintenance.retention import drop_files
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.tables.maintenance.vacuum import Vacuum
from rackpulse.sinks.views.create import connect_views
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.system.errors import RackpulseError
from tests.support.programs import REPOSITORY
from tests.support.samples import at, column, ingest, query, sample, views_for

PROMISED = {
    "cpu": "ts node origin interval_s cores busy_cores mem_total_bytes mem_used_bytes load1 load5 load15"
    " pkg_power_w",
    "gpu": "ts node origin device uuid interval_s job_id util_pct mem_used_bytes mem_total_bytes temp_c"
    " mem_temp_c power_w power_limit_w sm_clock_mhz held_back ecc_uncorrected pcie_replays",
    "nic": "ts node origin device port kind interval_s state rate_gbps tx_bytes rx_bytes tx_mbps rx_mbps"
    " symbol_errors link_downed link_downed_total saturated",
}
PROMISED |= {f"{view}_{window}": names for view, names in PROMISED.items() for window in ("1m", "1h")}
PROMISED |= {
    "nodes": "node last_seen origin",
    "alerts": "id revision rule severity state node device job_id started_at resolved_at summary action"
    " evidence",
}


def test_views_have_the_promised_columns_and_the_same_types_with_or_without_rows(store, tmp_path):
    ingest(store, *(sample(n, cpu={"cores": 1}, gpu={"ecc_uncorrected": n}, nic={}) for n in range(2)))
    with rackpulse.connect(tmp_path / "nothing") as empty, rackpulse.connect(store.folder) as filled:
        for view, names in PROMISED.items():
            assert set(names.split()) <= set(filled.view(view).columns)
            assert empty.sql(f"describe {view}").fetchall() == filled.sql(f"describe {view}").fetchall()
            assert (bool(empty.view(view).fetchall()), bool(filled.view(view).fetchall())) == (False, True)
    assert not (tmp_path / "nothing").exists()


def test_throttle_reasons_are_in_words(store):
    ingest(
        store, *(sample(n, gpu={"held_back_bits": bits}) for n, bits in enumerate([None, 0x1, 0x88, 0x1004]))
    )
    assert column(store, "held_back", "gpu") == [
        None,
        "",
        "hardware slowdown, power brake",
        "power cap, other",
    ]


def test_nodes_count_the_devices_that_still_report(store):
    gpus, ports = (
        [{"uuid": "a"}, {"uuid": "b"}],
        [{"port": 1}, {"port": 2}, {"kind": "netdev", "port": None}],
    )
    ingest(
        store,
        sample(0, cpu={"cores": 8}, gpu=gpus, nic=ports),
        sample(4 * 10**9, cpu={"cores": 1}, sequence=1),  # From a clock that was a century ahead.
        sample(7200, cpu={"cores": 4}, gpu=gpus[:1], nic=ports),
        sample(5, "no-cpu", nic={}, origin="simulated"),
        sample(5, "no-receipts", cpu={"cores": 2}, spool_id=""),
        sample(4 * 10**9, "no-receipts", cpu={"cores": 1}, spool_id=""),
    )
    assert query(
        store, "select node, first_seen, last_seen, cores, gpus, rdma_ports, origin from nodes order by 1"
    ) == [
        ("n1", at(0), at(7200), 4, 1, 2, "measured"),
        ("no-cpu", at(5), at(5), None, 0, 1, "simulated"),
        ("no-receipts", at(5), at(5), 2, 0, 0, "measured"),
    ]


def test_open_connections_outlive_compaction_expiry_and_the_vacuum(store):
    for second in range(3):
        ingest(store, sample(second, cpu={"cores": 1}))
        roll_up_store(store)
    for file in store.folder.glob("tables/cpu*/period=*/*"):  # What counts is when they were replaced.
        os.utime(file, (0, 0))
    refresh_views_file(store)
    counts = "select (select count(*) from cpu), (select sum(samples) from cpu_1m)"
    with views_for(store, counts) as ours, duckdb.connect(store.views_file, read_only=True) as of_file:
        raw, minutes = map(store.open_tables().get, ("cpu", "cpu_1m"))
        assert replace_files(minutes, minutes.files())
        assert drop_files(raw, raw.files())
        for table in (raw, minutes):
            table.snapshot.create_checkpoint()
            Vacuum(store).clean_table(table)
        assert ours.sql(counts).fetchall() == of_file.sql(counts).fetchall() == [(3, 3)]
    assert query(store, counts) == [(0, 3)]


def test_the_views_file_is_swapped_under_a_reader_in_another_process(store):
    def node_seen_elsewhere():
        code = "import duckdb, sys; print(duckdb.connect(sys.argv[1], True).view('nodes').fetchall()[0][0])"
        return subprocess.check_output(
            [sys.executable, "-c", code, store.views_file], text=True, cwd="/"
        ).strip()

    refresh_views_file(store)
    with duckdb.connect(store.views_file, read_only=True) as reader:
        ingest(store, sample(0, cpu={"cores": 1}))
        refresh_views_file(store)
        assert reader.view("cpu").fetchall() == []
        assert node_seen_elsewhere() == "n1"


def test_the_views_file_follows_the_files_can_be_attached_and_is_repaired(store):
    def rows_in_file():
        refresh_views_file(store)
        with duckdb.connect() as connection:
            connection.execute(f"attach '{store.views_file}' as site (read_only)")
            return connection.sql("select count(*) from site.cpu").fetchall()[0][0]

    for second in range(3):
        ingest(store, sample(second, cpu={"cores": 1}))
        assert rows_in_file() == second + 1
    store.views_file.write_bytes(store.views_file.read_bytes()[:5000])
    assert rows_in_file() == 3


@pytest.mark.parametrize("name", ["it's a [new] *one*", "ü#100%", "period=2020-01-01"])
def test_an_awkward_folder_name_works(tmp_path, name):
    store = Store(tmp_path / name)
    store.prepare()
    ingest(store, sample(0, "'; drop view cpu; --", cpu={"cores": 1}))
    refresh_views_file(store)
    assert column(store, "node", "cpu") == ["'; drop view cpu; --"]


def test_a_folder_name_that_deltalake_would_misread_is_refused(tmp_path):
    with pytest.raises(RackpulseError, match="cannot contain '%20'"):
        Store(tmp_path / "a%20b")


def test_a_newer_releases_store_is_refused_untouched(tmp_path):
    (tmp_path / "store.json").write_text('{"format": 3, "id": "x"}')
    for use in (Store(tmp_path).prepare, lambda: rackpulse.connect(tmp_path)):
        with pytest.raises(RackpulseError, match="has format 3"):
            use()
    assert [path.name for path in tmp_path.iterdir()] == ["store.json"]


def test_the_column_reference_is_current():
    generated = subprocess.check_output(
        [sys.executable, "-m", "tools.column_docs"], text=True, cwd=REPOSITORY
    )
    assert (REPOSITORY / "docs/reference/columns.md").read_text() == generated, "run `make docs`"


def test_a_view_that_is_cut_down_keeps_its_keys_and_merges_as_the_whole_one_does(store):
    for second, device, power_w in [(0, "0", 100), (1, "3", 300)]:
        ingest(store, sample(second, gpu={"device": device, "power_mw": power_w * 1000}))
    with connect_views(store.folder, ["gpu", "gpu_1m"], named_in="max(POWER_W), device") as connection:
        for view in ("gpu", "gpu_1m"):
            assert "temp_c" not in connection.sql(f"FROM {view}").columns
        merged = connection.sql("SELECT ts, node, uuid, device, power_w FROM gpu_1m").fetchall()
        assert merged == [(at(0), "n1", "GPU-a", "3", 200)]


def test_the_views_file_follows_a_table_that_is_emptied_and_filled_again(store):
    def cores_in_file():
        refresh_views_file(store)
        with duckdb.connect(store.views_file, read_only=True) as connection:
            return connection.sql("select cores from cpu").fetchall()

    ingest(store, sample(0, cpu={"cores": 1}))
    assert cores_in_file() == [(1,)]
    roll_up_store(store)
    raw = store.open_tables()["cpu"]
    assert drop_files(raw, raw.files())
    assert cores_in_file() == []
    ingest(store, sample(1, cpu={"cores": 2}))
    assert cores_in_file() == [(2,)]
