"""The `nodes` view gives the same rows from `node_devices` as from the hours that it sums up."""

import shutil

import duckdb
import pytest

from rackpulse.config.retention import RetentionSettings
from rackpulse.processors.maintenance.tasks import Maintenance
from rackpulse.processors.rollups import node_devices
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import check_store
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.tables.schemas.catalogue import NODE_DEVICES
from rackpulse.sinks.tables.snapshots import take_snapshot
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.system.addresses import cache_folder
from tests.support.samples import at, ingest, query, sample

MONTH_S = 31 * 86_400
QUERY = "SELECT node, first_seen, last_seen, cores, gpus, rdma_ports FROM nodes ORDER BY node"
EXPECTED = [("gone", at(0), at(0), 8, 1, 0), ("n1", at(0), at(2 * MONTH_S), 64, 2, 1)]


def gpus(*names):
    return [{"uuid": name, "util_pct": 1} for name in names]


def fill(store):
    """One node leaves in the first month. The other gains cores, and loses a GPU and a port."""
    ports = [{"device": name, "tx_bytes": 1} for name in ("mlx5_0", "mlx5_1")]
    ingest(
        store,
        sample(0, "gone", cpu={"cores": 8}, gpu=gpus("g")),
        sample(0, cpu={"cores": 128}, gpu=gpus("a", "b", "c"), nic=ports),
        sample(MONTH_S, cpu={"cores": 32}, gpu=gpus("a", "b", "c"), nic=ports),
        sample(2 * MONTH_S, cpu={"cores": 64}, gpu=gpus("a", "b"), nic=ports[:1]),
    )
    roll_up_store(store)


def sum_up(store):
    table, rounds = store.open_table(NODE_DEVICES), 0
    while node_devices.update_node_devices(store, table):
        assert query(store, QUERY) == EXPECTED
        rounds += 1
    return rounds


def test_the_view_is_the_same_after_each_round_and_goes_on_with_new_samples(store, monkeypatch):
    monkeypatch.setattr(node_devices, "MAX_FILES", 1)
    fill(store)
    assert query(store, QUERY) == EXPECTED
    assert sum_up(store) == 3
    refresh_views_file(store)
    with duckdb.connect(store.views_file, read_only=True) as views:
        assert views.sql(QUERY).fetchall() == EXPECTED
    ingest(store, sample(3 * MONTH_S, cpu={"cores": 16}, gpu=gpus("d")))
    assert query(store, QUERY) == [EXPECTED[0], ("n1", at(0), at(3 * MONTH_S), 16, 1, 0)]


def test_after_maintenance_the_view_fetches_no_old_hours(proxy, bucket):
    store = Store(bucket)
    store.prepare()
    fill(store)
    Maintenance(store, RetentionSettings()).run_round(lambda: False)
    shutil.rmtree(cache_folder())
    proxy.requests.clear()
    assert query(store, QUERY) == EXPECTED
    assert {one.path.split("/")[-3] for one in proxy.matching("GET .*/period.*parquet")} == {
        "node_devices",
        "receipts",
    }


@pytest.mark.parametrize("is_noticed", [False, True])
def test_a_damaged_table_costs_no_node_and_is_made_again(store, is_noticed):
    fill(store)
    sum_up(store)
    [file] = take_snapshot(store.storage, NODE_DEVICES).files()
    store.storage.put(file.key, bytes(file.size_bytes))
    if is_noticed:
        assert len(check_store(store.storage)) == 1
    assert query(store, QUERY) == EXPECTED
    assert sum_up(store) == 1
    assert check_store(store.storage) == []
