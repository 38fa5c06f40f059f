from rackpulse.config.agent import AgentSettings
from rackpulse.model import AdapterInventory
from rackpulse.producers.collectors.inventory import InventoryCollector
from rackpulse.producers.gpu.nvidia.backend import NvidiaBackend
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
