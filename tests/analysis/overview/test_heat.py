from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.overview.heat import heat_by_node, heats_of, ranking, summarised
from rackpulse.analysis.overview.present import VIEWS, present
from rackpulse.sinks.views.create import connect_views
from tests.support.samples import at, ingest, sample


def heats(store, now_s):
    def by_node(heat):
        with connect_views(store.folder, heat.views(cluster.resolution), heat.columns) as connection:
            return heat_by_node(connection, heat, cluster)

    with connect_views(store.folder, {"nodes", *VIEWS}) as connection:
        cluster = present(connection, list_nodes(connection), at(now_s))
    return {name: by_node(heat) for name, heat in heats_of(cluster).items()}


def test_each_device_has_its_recent_mean_or_its_new_errors(store):
    def tick(second):
        power = {"power_mw": 350_000, "power_limit_mw": 700_000}
        gpus = [
            {"uuid": "a", "device": "10", "util_pct": 100 if second < 1100 else second % 20} | power,
            {"uuid": "b", "device": "2"},
        ]
        port = {"rate_mbps": 100_000, "tx_bytes": second * 2_500_000_000, "link_downed": int(second > 1000)}
        errors = {"symbol_errors": 500 + 40 * (second > 100) + 3 * (second > 1000)}
        ethernet = {"kind": "netdev", "device": "eth0", "port": None, "medium": "ethernet"}
        cpu = {"cores": 8, "busy_us": second * 2 * 10**6}
        return sample(second, cpu=cpu, gpu=gpus, nic=[port | errors, ethernet], tick_ms=10_000)

    ingest(store, *map(tick, range(0, 1201, 10)), sample(900, "silent", gpu={"util_pct": 9}))
    found = heats(store, 1205)
    assert list(found["gpu_busy"]["n1"].items()) == [("GPU 2", None), ("GPU 10", 5)]
    assert found["gpu_power"] == {"n1": {"GPU 2": None, "GPU 10": 50}}
    assert found["gpu_errors"] == {"n1": {"GPU 2": None, "GPU 10": None}}
    assert found["cpu_busy"] == {"n1": {"": 25}}
    assert found["port_sent"] == {"n1": {"mlx5_0": 20}}
    assert found["port_errors"] == {"n1": {"mlx5_0": 4}}


def test_a_cluster_without_gpus_or_rdma_has_its_ethernet_ports(store):
    def tick(second):
        link = {"kind": "netdev", "port": None, "rate_mbps": 1000, "rx_bytes": second * 12_500_000}
        return sample(
            second, cpu={}, nic=[link | {"device": "eth0", "medium": "ethernet"}, link | {"device": "lo"}]
        )

    ingest(store, *map(tick, range(3)))
    found = heats(store, 3)
    assert found["port_received"] == {"n1": {"eth0": 10}}
    assert not [name for name in found if "gpu" in name]


def test_what_was_not_measured_is_neither_averaged_nor_ranked():
    devices = {"0": 10, "1": None, "2": 0}
    assert [summarised(devices, how) for how in ("mean", "highest", "lowest")] == [5, 10, 0]
    assert summarised({"0": None}, "mean") is None
    assert ranking({"n1": devices}) == [("n1", "2", 0), ("n1", "0", 10)]
