"""The expected values are those that the captures' SOURCES.md gives."""

import shutil
from collections import Counter

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.gpu.amd.gpu_metrics import parse_table
from rackpulse.producers.gpu.vendors import AllVendors
from tests.support.amd import KFD, add_gpu
from tests.support.samples import ingest, query

GPUS = {
    "rx6900xt": {
        "uuid": "AMD-946d7e1ef9b172dd",
        "util_pct": 3,
        "mem_util_pct": 0,
        "mem_used_bytes": 668274688,
        "mem_total_bytes": 17163091968,
        "edge_temp_c": 56,
        "temp_c": 59,
        "mem_temp_c": 54,
        "power_w": 36,
        "power_limit_w": 289,
        "sm_clock_mhz": 500,
        "mem_clock_mhz": 1000,
        "ecc_uncorrected_total": None,
        "nvlinks_up": None,
    },
    "rx7600s": {
        "held_back": "",
        "util_pct": 0,
        "power_w": 1,
        "power_limit_w": 95,
        "sm_clock_mhz": 0,
        "edge_temp_c": 53,
        "temp_c": 54,
        "mem_temp_c": 60,
        "mem_used_bytes": None,
    },
    "rx9070": {
        "uuid": "AMD-0000:03:00.0-n1",
        "util_pct": 25,
        "power_w": 49,
        "power_limit_w": 200,
        "sm_clock_mhz": 900,
        "mem_clock_mhz": 1124,
        "edge_temp_c": 48,
        "temp_c": 52,
        "mem_temp_c": 72,
        "pcie_gen": 4,
        "pcie_gen_top": 4,
    },
    "phoenix": {
        "uuid": "AMD-0000:64:00.0-n1",
        "power_w": 3.103,
        "power_instant_w": 3.142,
        "power_limit_w": None,
        "held_back": None,
        "edge_temp_c": 25,
        "temp_c": 25,
        "mem_temp_c": None,
        "mem_used_bytes": 1272893440,
        "mem_total_bytes": 4294967296,
    },
}


@pytest.fixture
def radeon(capture, root):
    def install(name):
        [device] = capture(f"amd/sysfs-{name}.tar.gz").glob("card*/device")
        pci = (device / "uevent").read_text().partition("PCI_SLOT_NAME=")[2][:12]
        return shutil.copytree(device, add_gpu(root, pci, {}), dirs_exist_ok=True)

    return install


@pytest.fixture
def instinct(capture, root):
    """The captures have only KFD's topology, so each GPU gets a folder with the id that KFD gives."""

    def install(name):
        [nodes] = capture(f"amd/kfd-{name}.tar.gz").glob("**/nodes")
        (root / KFD / "proc").mkdir(parents=True)
        for file in shutil.copytree(nodes, root / KFD / "topology/nodes").glob("*/properties"):
            node = {key: int(value) for key, value in map(str.split, file.read_text().splitlines())}
            if node["simd_count"] and node["location_id"] % 8 == 0:
                pci = f"{node['domain']:04x}:{node['location_id'] // 256:02x}:00.0"
                add_gpu(root, pci, {"unique_id": f"{node['unique_id']:x}"})
        return AllVendors(AgentSettings(root=root)).list_gpus()

    return install


@pytest.mark.parametrize("name", GPUS)
def test_a_radeon_from_its_files_to_the_view(name, radeon, start, store):
    radeon(name)
    node = start(node="n1")
    ingest(store, node.settle())
    [row] = query(store, f"select {', '.join(GPUS[name])} from gpu")
    assert dict(zip(GPUS[name], row, strict=True)) == pytest.approx(GPUS[name])
    assert node.health.state == "ok"


def test_the_table_agrees_with_the_text_files(radeon, start):
    folder = radeon("rx6900xt")
    shutil.rmtree(folder / "hwmon")
    (folder / "gpu_busy_percent").unlink()
    node = start()
    [gpu] = node.settle().gpu
    assert (gpu.util_pct, gpu.temp_c, gpu.mem_temp_c, gpu.power_mw) == (3, 59, 54, 36_000)
    assert (gpu.sm_clock_mhz, gpu.mem_clock_mhz, node.inventory.gpus[0].pci) == (500, 1000, "0000:0c:00.0")


def test_energy_in_the_table(radeon):
    assert parse_table((radeon("rx6900xt") / "gpu_metrics").read_bytes()).value("energy") == 17691682


def test_the_hotspot_bit_counts_only_near_the_limit(radeon, start):
    gpu, node = radeon("rx7600s"), start()
    table = parse_table((gpu / "gpu_metrics").read_bytes())
    assert (table.value("throttle_bits"), table.value("clock_mhz")) == (2**36, 1200)
    assert node.settle().gpu[0].held_back_bits == 0
    (gpu / "hwmon/hwmon5/temp2_input").write_text("98000\n")
    assert node.tick().gpu[0].held_back_bits == 0x20


def test_the_table_of_an_apu_is_not_read_as_a_gpus(radeon):
    assert not parse_table((radeon("phoenix") / "gpu_metrics").read_bytes())


def test_two_hives_whose_render_order_is_not_pci_order(instinct, start):
    driver, node = instinct("mi210-two-hives"), start()
    buses = ["63", "43", "03", "26", "e3", "c3", "83", "a3"]
    assert driver.minors == {f"0000:{bus}:00.0": 128 + number for number, bus in enumerate(buses)}
    assert driver.aliases["0000:63:00.0"] == "AMD-1901ead3a2ecd4a6"
    sample = node.settle()
    assert ([gpu.mig_instances for gpu in sample.gpu], sample.mig) == ([None] * 8, [])
    assert [(gpu.nvlinks, gpu.compute_capability) for gpu in node.inventory.gpus] == [(3, "gfx90a")] * 8
    assert Counter(link.path == "XGMI" for link in node.inventory.links) == {True: 2 * 12, False: 2 * 16}


def test_a_gpu_that_lacks_a_partition(instinct, start):
    driver, node = instinct("mi300x-cpx"), start()
    assert sorted(driver.minors.values()) == list(range(128, 191))
    sample = node.settle()
    assert [gpu.mig_instances for gpu in sample.gpu] == [8] * 7 + [7]
    assert (node.inventory.gpus[7].pci, sample.gpu[0].uuid) == ("0000:e5:00.0", "AMD-e3aa140f9a5f9e31")
    assert len(sample.mig) == 63 and {one.mig_uuids for one in sample.mig} == set(driver.aliases.values())
    assert [link.path for link in node.inventory.links] == ["XGMI"] * 56


def test_partitions_in_two_domains_count_their_gpus_memory_once(instinct, start, root):
    driver, node = instinct("mi308x-cpx"), start()
    assert (len(driver.minors), driver.minors["0000:0a:00.1"]) == (32, 129)
    (process := root / KFD / "proc/77").mkdir()
    (process / "vram_41657").write_text("5\n")
    (process / "vram_23332").write_text("6\n")
    sample = node.settle()
    first, addresses = sample.gpu[0], {gpu.uuid: gpu.pci for gpu in node.inventory.gpus}
    assert (len(sample.gpu), first.mem_used_bytes, first.mem_total_bytes) == (8, 2907979776, 206141652992)
    assert [(addresses[one.uuid], one.gpu_instance, one.gpu_mem_bytes) for one in sample.gpu_process] == [
        ("0000:0a:00.0", 1, 5),
        ("0001:0b:00.0", 0, 6),
    ]
    assert [one.mem_used_bytes for one in sample.mig[:4]] == [0, 5, 0, 0]
