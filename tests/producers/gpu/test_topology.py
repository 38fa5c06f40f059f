import os

import pytest

from rackpulse.producers.pci import locate, path_between
from tests.support.nvidia_topology import place
from tests.support.nvml import PCI_ADDRESSES
from tests.support.trees import write

CLUSTER = " ".join(map(str, range(16)))
SWITCH = "pci0000:10 0000:10:01.0 0000:11:00.0"


def paths(node):
    node.settle()
    return {(link.device, link.peer): link.path for link in node.inventory.links}


def wire(nvml, *far_ends):
    for card in (0, 1):
        links = {f"link{link}": end or PCI_ADDRESSES[1 - card] for link, end in enumerate(far_ends)}
        nvml.set(card, field91=len(far_ends), **links, **{f"ancestor{1 - card}": 40, f"p2p{1 - card}": 0})


def test_a_link_that_goes_down_narrows_the_way(nvml, start):
    wire(nvml, "switch", "switch", "switch")
    node = start()
    assert paths(node) == {("0", "1"): "NV3", ("1", "0"): "NV3"}
    nvml.set(1, link1="down")
    assert paths(node) == {("0", "1"): "NV2", ("1", "0"): "NV2"}


def test_cards_that_the_switch_keeps_apart_are_joined_by_pcie(nvml, start):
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
        card = node.inventory.gpus[0]
        return card.nvlink_domain, card.nvlink_domain_state, card.nvlink_domain_bandwidth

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
def test_the_way_from_a_card_to_an_adapter(root, steps, numa_node, path):
    place(root, "card", f"{SWITCH} 0000:12:00.0 0000:13:00.0".split(), 0)
    place(root, "adapter", steps.split(), numa_node)
    assert path_between(locate(root / "card"), locate(root / "adapter"), numa_nodes=2) == path
