import time
from types import SimpleNamespace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import AdapterInventory
from rackpulse.producers.collectors.inventory import InventoryCollector
from rackpulse.producers.gpu.nvidia.backend import NvidiaBackend
from rackpulse.producers.runtime import timer
from tests.support.trees import TickedCollector, write


def read(root):
    settings = AgentSettings(root=root)
    return (
        TickedCollector(InventoryCollector(settings, NvidiaBackend(settings)), interval_s=8)
        .sample()
        .inventory
    )


def test_the_qib_capture(capture):
    [adapter] = read(capture("fabric/sysfs-qib-saturated.tar.gz")).adapters
    assert (adapter.device, adapter.pci, adapter.numa_node) == ("qib0", "0000:43:00.0", 2)
    assert (adapter.guid, adapter.firmware) == ("0011:7500:0077:cfc8", None)


def test_the_host_and_its_adapters_in_natural_order(tmp_path):
    files = {
        "proc/cpuinfo": "processor\t: 0\nmodel name\t: Some CPU: 2 GHz\n",
        "sys/class/dmi/id/product_name": "x" * 300,
        "sys/devices/system/node/node0/x": "",
        "sys/devices/system/node/node1/x": "",
        "sys/class/infiniband/mlx5_10/fw_ver": "28.39.1002\n",
        "sys/class/infiniband/mlx5_2/device/current_link_width": 255,
    }
    inventory = read(write(tmp_path, files))
    assert (inventory.cpu_model, inventory.numa_nodes, inventory.product) == (
        "Some CPU: 2 GHz",
        2,
        "x" * 253 + "…",
    )
    assert inventory.adapters == [
        AdapterInventory("mlx5_2"),
        AdapterInventory("mlx5_10", firmware="28.39.1002"),
    ]


def test_settled_facts_are_read_again_after_a_minute_or_when_an_adapter_appears(tmp_path, monkeypatch):
    def firmware_after(seconds, files):
        write(tmp_path / "sys/class/infiniband", files)
        clock.now_s += seconds
        [inventory] = source.collect()
        return [adapter.firmware for adapter in inventory.adapters]

    clock = SimpleNamespace(now_s=0, monotonic_ns=time.monotonic_ns)
    clock.monotonic = lambda: clock.now_s
    monkeypatch.setattr(timer, "time", clock)
    settings = AgentSettings(root=tmp_path)
    source = TickedCollector(InventoryCollector(settings, NvidiaBackend(settings)), interval_s=8)
    assert firmware_after(0, {"mlx5_0/board_id": "x"}) == [None]
    assert firmware_after(10, {"mlx5_0/fw_ver": "1"}) == firmware_after(10, {}) == ["1"]
    assert firmware_after(50, {"mlx5_0/fw_ver": "2"}) == ["1"]
    assert firmware_after(10, {}) == firmware_after(10, {}) == ["2"]
    assert firmware_after(10, {"mlx5_1/fw_ver": "3"}) == ["2", "3"]
