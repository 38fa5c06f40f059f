"""What real machines printed goes into the stand-in, and must come out of SQL as SOURCES.md states it."""

import re
from functools import partial

import pytest

import rackpulse
from rackpulse.sinks.storage.store import Store
from tests.conftest import CAPTURES
from tests.support.nvidia_node import Node
from tests.support.nvidia_smi import load_capture, load_text, load_xml, set_link_status
from tests.support.nvidia_topology import load_matrix
from tests.support.nvml import StandInNvml
from tests.support.samples import ingest

GPU = CAPTURES / "gpu"
pytestmark = pytest.mark.skipif(
    not GPU.exists(), reason=f"the captures are not part of the repository, and {GPU} is absent"
)
USED, TOTAL, RESERVED = (f"mem_{name}_bytes / 1048576" for name in ("used", "total", "reserved"))


def load_link_status(nvml, path):
    gpus = re.split(r"^GPU \d+: ", path.read_text(), flags=re.M)[1:]
    nvml.set(count=len(gpus))
    for index, status in enumerate(gpus):
        nvml.add_gpu(index)
        set_link_status(nvml, index, status)


def machines(folder):
    """Each node's name, how to set the stand-in to it, and from which file."""
    for path in GPU.glob("xml/*.xml"):
        yield path.stem, load_xml, path
    for path in GPU.glob("smi-q/*"):
        yield re.search(r"535\.\d+", path.name)[0], load_text, path
    for path in GPU.glob("captures/*.txt"):
        for phase in ("idle", "load"):
            model = path.name.split("__")[1].removeprefix("nvidia-")
            yield f"{model} {phase}", partial(load_capture, phase=phase), path
    for path in GPU.glob("topo/*.txt"):
        yield path.stem, partial(load_matrix_at, folder / path.stem), path
    yield "a100-links", load_link_status, GPU / "topo/nvidia-smi.nvlink.status.a100"


def load_matrix_at(root, nvml, path):
    load_matrix(nvml, root, path, has_switches="nvswitch" in path.name)


@pytest.fixture(scope="module")
def select(_nvml_builds, tmp_path_factory):
    """Gives columns of a node's last rows in a view."""
    folder, samples = tmp_path_factory.mktemp("captures"), []
    for name, load, path in machines(folder):
        with pytest.MonkeyPatch.context() as monkeypatch:
            load(StandInNvml(folder / name / "nvml", _nvml_builds, monkeypatch), path)
            with Node(folder / name, node=name) as node:
                last = node.settle()
        last.inventory = node.inventory
        samples.append(last)
    store = Store(folder / "store")
    store.prepare()
    ingest(store, *samples)
    with rackpulse.connect(store.folder) as connection:

        def select(node, *columns, view="gpu", where="true", order="device"):
            text = f"select {', '.join(columns)} from {view} where node = '{node}' and {where}"
            return connection.sql(f"{text} order by {order}").fetchall()

        yield select


# Where SOURCES.md is silent, the value is read off the capture.
GPUS = {
    "gtx-1660-ti": {
        USED: 0, TOTAL: 5912, RESERVED: None, "temp_c": 40, "mem_temp_c": None, "power_w": 8.93,
        "power_limit_w": 130, "mig_instances": None, "ecc_uncorrected_total": None, "mem_util_pct": 1,
    },
    "tesla-t4": {
        "util_pct": 0, USED: 1032, TOTAL: 15360, RESERVED: 388, "temp_c": 40, "temp_margin_c": 93 - 40,
        "power_w": 26.78, "power_limit_w": 70, "pcie_width": 8, "pcie_width_top": 16,
        "pages_retired_total": 0, "retirement_pending": 0, "processes": 2,
    },
    "a100-sxm4-v12": {
        "util_pct": None, USED: 50, TOTAL: 81920, "temp_c": 27, "mem_temp_c": 44, "power_w": 67.03,
        "power_limit_w": 500, "mig_instances": 4, "sm_active_pct": None,
    },
    "rtx-4000-sff-ada-v13": {
        "power_w": 8.81, "power_instant_w": 8.44, "power_limit_w": 70, USED: 3534, TOTAL: 20475,
        "pcie_gen": 1, "pcie_gen_top": 4, "state": "ok", "temp_margin_c": 49, "processes": 4,
    },
    "h100-80gb-hbm3 idle": {
        "util_pct": 0, USED: 0, RESERVED: 479, "power_w": 69.85, "sm_clock_mhz": 345, "held_back": "",
        "nvlinks_up": 18, "processes": 0, "mig_instances": None, "held_back_bits": 0x1,
    },
    "h100-80gb-hbm3 load": {
        "util_pct": 100, USED: 19818, TOTAL: 81559, "temp_c": 59, "mem_temp_c": 54, "temp_margin_c": 26,
        "power_w": 631.95, "power_limit_w": 700, "sm_clock_mhz": 1980, "mem_clock_mhz": 2619,
        "mem_util_pct": 11, "recovery_action": "none", "pcie_replays_total": 9,
    },
    "h200 idle": {"power_w": 77.71, RESERVED: 614},
    "h200 load": {"util_pct": 100, USED: 32362, TOTAL: 143771, "temp_c": 52, "power_w": 627.40},
    "h200-mig idle": {"util_pct": None, "power_w": 78.28, USED: 55, "mig_instances": 4},
    "h200-mig load": {
        "util_pct": None, "power_w": 295.01, USED: 16959, "mig_instances": 4, "nvlinks_up": None,
        "rows_remapped_uncorrected_total": None, "remap_pending": None,
    },
    "geforce-rtx-2080-super idle": {
        "mem_temp_c": None, "power_instant_w": 39.17, "power_w": 39.17, "pcie_gen": 1,
    },
    "geforce-rtx-2080-super load": {
        "mem_temp_c": None, "power_instant_w": 98.14, "power_w": 98.14, "pcie_gen": 3,
    },
    "535.129": {
        "rows_remapped_uncorrected_total": 4, "rows_remapped_corrected_total": 0, "remap_pending": 1,
        "remap_failed": 0, "ecc_uncorrected_total": 0, "ecc_corrected_total": 0,
        "ecc_uncorrected_lifetime": 0, "ecc_corrected_lifetime": 0,
    },
}  # fmt: skip
FACTS = {
    "gtx-1660-ti": {"name": "Graphics Device", "pci": "0000:43:00.0", "vbios": "90.16.25.00.4C"},
    "tesla-t4": {"slowdown_temp_c": 93, "pci": "0000:00:1e.0", "firmware": "515.105.01"},
    "rtx-4000-sff-ada-v13": {"slowdown_temp_c": None, "uuid": "GPU-37037c3f-65c8-ec4d-24a9-420204ad8026"},
    "h100-80gb-hbm3 idle": {
        "nvlink_domain_state": "joined",
        "nvlink_domain": None,
        "nvlinks": 18,
        "nvlink_mbps / 8000": 26.562,
    },
    "h200 idle": {"name": "NVIDIA H200", "compute_capability": "9.0"},
    "535.129": {"name": "NVIDIA A10", "serial": "1324521052681"},
}


@pytest.mark.parametrize("node", GPUS)
def test_readings(select, node):
    [row] = select(node, *GPUS[node])
    assert dict(zip(GPUS[node], row, strict=True)) == GPUS[node]


@pytest.mark.parametrize("node", FACTS)
def test_facts(select, node):
    [row] = select(node, *FACTS[node], view="gpu_inventory")
    assert dict(zip(FACTS[node], row, strict=True)) == FACTS[node]


def test_driver_versions(select):
    versions = partial(select, view="node_inventory", order="node")
    assert versions("gtx-1660-ti", "gpu_driver", "cuda_version") == [("418.43", "10.1")]
    assert versions("rtx-4000-sff-ada-v13", "gpu_driver", "cuda_version") == [("595.84", "13.2")]


def test_what_real_gpus_lack_is_no_fault(select):
    for node in GPUS:
        assert select(node, "state", view="source", where="source = 'gpu'", order="ts") == [("ok",)], node


def test_a_power_brake_on_eight_cool_gpus(select):
    rows = select("535.161", "held_back", "sm_clock_mhz", "sm_clock_top_mhz")
    assert rows == [("hardware slowdown, power brake", 86, 1980)] * 8
    temperatures, replays = zip(*select("535.161", "temp_c", "pcie_replays_total"), strict=True)
    assert (min(temperatures), max(temperatures)) == (29, 32)
    assert replays == (67, 63, 52, 43, 49, 53, 82, 67)


def test_two_of_eight_gpus_at_their_power_cap(select):
    gpus = partial(select, "535.154", view="gpu join gpu_inventory using (node, uuid, device)")
    columns = ("pci", "util_pct", "power_w", "power_limit_w", "temp_c", "held_back", "state")
    assert gpus(*columns, where="held_back != ''") == [
        ("0000:23:00.0", 97, 445.38, 450, 72, "power cap", "ok"),
        ("0000:81:00.0", 100, 446.36, 450, 76, "power cap", "ok"),
    ]
    assert gpus("util_pct", where="held_back = ''") == [(0,)] * 6


def test_four_equal_mig_instances(select):
    rows = select("a100-sxm4-v12", "gpu_instance", USED, TOTAL, "sms", view="mig", order="gpu_instance")
    assert rows == [(instance, 12, 19968, 14) for instance in (3, 4, 5, 6)]


def test_mig_devices_that_share_an_instance_count_its_memory_once(select):
    columns = ("gpu_instance", "profile", "len(mig_uuids)", USED, "sms")
    assert select("h200-mig load", *columns, view="mig", order="gpu_instance") == [
        (2, "3g.71gb", 2, 16925, 16 + 32),
        (3, "2g.35gb", 1, 17, 32),
        (9, "1g.18gb", 1, 9, 16),
        (10, "1g.18gb", 1, 9, 16),
    ]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("h200-mig load", [("0", 2, 12249, 2194), ("0", 2, 12250, 1170), ("0", 2, 12267, 13526)]),
        ("535.154", [("1", None, 1285135, 21602), ("4", None, 1292330, 23632)]),
        ("tesla-t4", [("0", None, 675, 22), ("0", None, 5762, 1005)]),
        (
            "rtx-4000-sff-ada-v13",  # The last both computes and draws.
            [("0", None, 1842, 410), ("0", None, 3190, 451), ("0", None, 4937, 160), ("0", None, 34626, 183)],
        ),
    ],
)
def test_processes(select, node, expected):
    columns = ("device", "gpu_instance", "pid", "gpu_mem_bytes / 1048576")
    assert select(node, *columns, view="gpu_process", order="pid") == expected


def paths(select, node, where):
    return [path for (path,) in select(node, "path", view="topology", where=where, order="device, peer")]


def test_a_cube_mesh(select):
    node = "v100-8gpu-cube-mesh"
    between = partial(paths, select, node)
    assert between("device = '0' and peer_kind = 'gpu'") == ["NV1", "NV1", "NV2", "NV2", "SYS", "SYS", "SYS"]
    assert len(between("peer_kind = 'gpu' and device < peer")) == 28
    assert len(between("path like 'NV%' and device < peer")) == 16
    assert select(node, "nvlinks_up") == select(node, "nvlinks", view="gpu_inventory") == [(6,)] * 8
    assert between("peer = 'mlx5_0'") == ["NODE"] * 2 + ["PIX"] * 2 + ["SYS"] * 4


def test_eight_gpus_behind_nvswitches(select):
    node = "h100-8gpu-nvswitch"
    assert paths(select, node, "peer_kind = 'gpu'") == ["NV18"] * 2 * 28
    assert select(node, "numa_node", view="gpu_inventory") == [(0,)] * 4 + [(1,)] * 4
    assert paths(select, node, "peer = 'mlx5_0'") == ["SYS"] * 8


def test_twelve_links_on_each_a100(select):
    assert select("a100-links", "nvlinks_up") == [(12,)] * 8
    assert select("a100-links", "nvlink_mbps / 8000", view="gpu_inventory") == [(25,)] * 8
