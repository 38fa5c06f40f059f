import os

import pynvml
import pytest

from rackpulse.producers.host.pci import locate, path_between
from tests.support.nvidia_topology import place
from tests.support.nvml import PCI_ADDRESSES
from tests.support.trees import write

CLUSTER = " ".join(map(str, range(16)))
SWITCH = "pci0000:10 0000:10:01.0 0000:11:00.0"


def paths(node):
    node.settle()
    return {(link.device, link.peer): link.path for link in node.inventory.links}


def wire(nvml, *far_ends):
    for gpu in (0, 1):
        links = {f"link{link}": end or PCI_ADDRESSES[1 - gpu] for link, end in enumerate(far_ends)}
        nvml.set(gpu, field91=len(far_ends), **links, **{f"ancestor{1 - gpu}": 40, f"p2p{1 - gpu}": 0})


def test_a_link_that_goes_down_narrows_the_way(nvml, start):
    wire(nvml, "switch", "switch", "switch")
    node = start()
    assert paths(node) == {("0", "1"): "NV3", ("1", "0"): "NV3"}
    nvml.set(1, link1="down")
    assert paths(node) == {("0", "1"): "NV2", ("1", "0"): "NV2"}


def test_gpus_that_the_switch_keeps_apart_are_joined_by_pcie(nvml, start):
    wire(nvml, "switch")
    nvml.set(0, p2p1=5)
    nvml.set(1, p2p0=5)
    assert paths(start()) == {("0", "1"): "NODE", ("1", "0"): "NODE"}


def test_a_bridge_need_not_begin_at_the_first_link(nvml, start):
    wire(nvml, "error 3", "error 3", None, None)
    assert paths(start()) == {("0", "1"): "NV2", ("1", "0"): "NV2"}


@pytest.mark.parametrize("refused", [("link1",), ("field91", "link0", "link1")])
def test_links_that_cannot_be_read_do_not_pass_for_pcie(nvml, start, refused):
    wire(nvml, None, None)
    nvml.set(0, **dict.fromkeys(refused, "error 4"))
    node = start()
    assert paths(node) == {}
    wire(nvml, None, None)
    assert paths(node) == {("0", "1"): "NV2", ("1", "0"): "NV2"}


def test_the_nvlink_domain(nvml, start):
    def domain(**answers):
        nvml.set(0, **answers)
        node.settle()
        gpu = node.inventory.gpus[0]
        return gpu.nvlink_domain, gpu.nvlink_domain_state, gpu.nvlink_domain_bandwidth

    node, name = start(), "00010203-0405-0607-0809-0a0b0c0d0e0f.32766"
    assert domain(fabric="0", fabric_health=0) == (None, None, None)
    assert domain(fabric=f"2 0 32766 {CLUSTER}") == (None, "joining", None)
    assert domain(fabric=f"3 0 32766 {CLUSTER}", fabric_health=0xAA) == (name, "joined", "full")
    assert domain(fabric_health=0xA9) == (name, "joined", "degraded")
    assert domain(fabric_health="error 13") == (name, "joined", None)  # Through the older call.
    assert domain(fabric=f"3 999 32766 {CLUSTER}") == (None, "failed", None)


@pytest.mark.parametrize(
    ("script", "state"),
    [
        ("""[ "$*" = "-N -j" ] && echo '{"nodes": {}, "status": "DEGRADED"}'""", "degraded"),
        ("exit 1", "no answer"),
    ],
)
def test_imex(start, root, tmp_path, monkeypatch, script, state):
    write(tmp_path, {"bin/nvidia-imex-ctl": f"#!/bin/sh\n{script}\n"})
    (tmp_path / "bin/nvidia-imex-ctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    write(root, {f"dev/nvidia-caps-imex-channels/channel{number}": "" for number in range(3)})
    inventory = start().until(lambda sample: sample.inventory and sample.inventory.gpus).inventory
    assert (inventory.imex_state, inventory.imex_channels) == (state, 3)


@pytest.mark.parametrize(
    ("steps", "numa_node", "path"),
    [
        (f"{SWITCH} 0000:12:01.0 0000:14:00.0", 0, "PIX"),
        (f"{SWITCH} 0000:12:01.0 0000:14:00.0 0000:15:00.0 0000:16:00.0", 0, "PXB"),
        ("pci0000:10 0000:10:02.0 0000:1a:00.0", 0, "PHB"),
        ("pci0000:20 0000:20:01.0 0000:21:00.0", 0, "NODE"),
        ("pci0000:20 0000:20:01.0 0000:21:00.0", 1, "SYS"),
    ],
)
def test_the_way_from_a_gpu_to_an_adapter(root, steps, numa_node, path):
    place(root, "gpu", f"{SWITCH} 0000:12:00.0 0000:13:00.0".split(), 0)
    place(root, "adapter", steps.split(), numa_node)
    assert path_between(locate(root / "gpu"), locate(root / "adapter"), numa_nodes=2) == path


def test_the_fabrics_health_by_nvmls_masks(nvml, start):
    def fabric(**answers):
        nvml.set(0, **answers)
        return node.settle().gpu[0].nvlink_fabric

    def mask(name, value):
        shift = getattr(pynvml, f"NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_{name}")
        return getattr(pynvml, f"NVML_GPU_FABRIC_HEALTH_MASK_{name}_{value}") << shift

    node = start()
    assert fabric(fabric="0", fabric_health=0) is None
    assert fabric(fabric=f"2 0 0 {CLUSTER}") == "joining"
    assert fabric(fabric=f"3 999 0 {CLUSTER}") == "failed"
    healthy = 0xAA | mask("INCORRECT_CONFIGURATION", "NONE")
    assert fabric(fabric=f"3 0 0 {CLUSTER}", fabric_health=healthy) == "ok"
    faulty = mask("ROUTE_UNHEALTHY", "TRUE") | mask("INCORRECT_CONFIGURATION", "NO_PARTITION")
    assert fabric(fabric_health=faulty) == "unhealthy route, incorrect configuration"


@pytest.mark.parametrize(("slot", "lanes", "top"), [(8, 8, 8), (16, 8, 16), (1, 16, 16)])
def test_the_top_width_is_no_more_than_the_slots(nvml, start, root, slot, lanes, top):
    port = write(root / "sys/devices/pci0000:17/0000:17:01.0", {"max_link_width": slot, "0000:19:00.0/x": ""})
    (root / "sys/bus/pci/devices").mkdir(parents=True, exist_ok=True)
    (root / "sys/bus/pci/devices/0000:19:00.0").symlink_to(port / "0000:19:00.0")
    nvml.set(0, pcie_width=lanes, pcie_width_top=16)
    gpu = start().settle().gpu[0]
    assert (gpu.pcie_width, gpu.pcie_width_top) == (lanes, top)


def test_the_placeholder_link_of_a_gpu_that_c2c_attaches_is_no_reading(nvml, start):
    nvml.set(0, name="NVIDIA GH200 480GB", pcie_gen=4, pcie_gen_top=4, pcie_width=1, pcie_width_top=16)
    nvml.set(1, pcie_gen=1, pcie_gen_top=1, pcie_width=1, pcie_width_top=16)
    for gpu in start().settle().gpu:
        assert (gpu.pcie_gen, gpu.pcie_gen_top, gpu.pcie_width, gpu.pcie_width_top) == (None,) * 4
