"""The made-up node that the agent and node_exporter both read."""

import os
from collections.abc import Mapping
from pathlib import Path
from random import Random

import pytest

from tests.support.cgroups import Tree
from tests.support.nvidia_topology import place
from tests.support.nvml import LOADED_H100, PCI_ADDRESSES, StandInNvml, compile_stand_in
from tests.support.trees import link, write

PORTS, GPUS = 18, 8
_NVLINKS = 18
_GIB = 2**30

_ADAPTER = {
    "board_id": "MT_0000000838",
    "fw_ver": "28.39.3004",
    "hca_type": "MT4129",
    "hw_rev": "0x0",
    "node_type": "1: CA",
    "device/current_link_speed": "32.0 GT/s PCIe",
    "device/current_link_width": 16,
}
_PORT = {
    "cap_mask": "0xa751e848",
    "has_smi": 1,
    "lid_mask_count": 0,
    "link_layer": "InfiniBand",
    "phys_state": "5: LinkUp",
    "pkeys/0": "0xffff",
    "rate": "400 Gb/sec (4X NDR)",
    "sm_lid": "0x1",
    "sm_sl": 0,
    "state": "4: ACTIVE",
    "hw_counters/lifespan": 10,
}
# What each grows by in a second, at half of the link's rate.
_TRAFFIC = {
    **dict.fromkeys(["counters/port_rcv_data", "counters/port_xmit_data"], 6_000_000_000),
    **dict.fromkeys(["counters/port_rcv_packets", "counters/port_xmit_packets"], 6_000_000),
    **dict.fromkeys(["counters/unicast_rcv_packets", "counters/unicast_xmit_packets"], 6_000_000),
    "counters/port_xmit_wait": 2_000,
    "hw_counters/rx_write_requests": 50_000,
}
_COUNTERS = """VL15_dropped excessive_buffer_overrun_errors link_downed link_error_recovery
    local_link_integrity_errors multicast_rcv_packets multicast_xmit_packets port_rcv_constraint_errors
    port_rcv_errors port_rcv_remote_physical_errors port_rcv_switch_relay_errors port_xmit_constraint_errors
    port_xmit_discards symbol_error"""
_HW_COUNTERS = """duplicate_request implied_nak_seq_err local_ack_timeout_err out_of_buffer out_of_sequence
    packet_seq_err req_cqe_error req_cqe_flush_error req_remote_access_errors req_remote_invalid_request
    resp_cqe_error resp_cqe_flush_error resp_local_length_error resp_remote_access_errors rnr_nak_retry_err
    roce_adp_retrans roce_adp_retrans_to roce_slow_restart roce_slow_restart_cnps roce_slow_restart_trans
    rx_atomic_requests rx_dct_connect rx_icrc_encapsulated rx_read_requests"""
_MEMORY = """MemFree MemAvailable Buffers Cached SwapCached Active Inactive Unevictable Mlocked SwapTotal
    SwapFree Dirty Writeback AnonPages Mapped Shmem KReclaimable Slab SReclaimable SUnreclaim KernelStack
    PageTables CommitLimit Committed_AS VmallocTotal VmallocUsed Percpu AnonHugePages Hugepagesize"""
_STATISTICS = ["rx_bytes", "rx_packets", "rx_errors", "tx_bytes", "tx_packets", "tx_errors"]


class Node:
    """A small host with 18 busy ConnectX-7 adapters."""

    def __init__(self, folder: Path) -> None:
        self.root = folder / "root"
        self.environment: dict[str, str] = {}
        """What the agent needs to find the stand-in GPUs."""
        self.gpus = 0
        self._folder = folder
        self._chance = Random(0)
        self._cgroups = Tree(self.root)
        self._counts: dict[Path, tuple[int, int]] = {}
        """The value of each file that grows, and its usual step."""
        self._add_host()
        for number in range(PORTS):
            self._add_adapter(number)

    def add_gpus_and_jobs(self) -> None:
        """Eight loaded H100s behind NVLink switches, each with a job of its own."""
        answers = self._folder / "nvml"
        with pytest.MonkeyPatch.context() as patch:
            nvml = StandInNvml(answers, {"NEW": compile_stand_in(self._folder, "NEW")}, patch)
            self.environment = {name: os.environ[name] for name in ("STAND_IN_NVML", "LD_LIBRARY_PATH")}
        nvml.set(count=GPUS)
        for index in range(GPUS):
            address = PCI_ADDRESSES[index][4:].lower()
            self._plug_in(f"sys/bus/pci/devices/{address}", index, address)
            write(self.root, {f"proc/driver/nvidia/gpus/{address}/information": f"Device Minor: {index}\n"})
            nvml.add_gpu(index)
            nvml.set(index, **_gpu(index), compute=f"{self._add_job(index)} {LOADED_H100['used']} -1")
        self.gpus = GPUS

    def advance(self) -> None:
        """A second's traffic. Files change in place, as the kernel's do."""
        for path, (count, step) in self._counts.items():
            count += round(step * self._chance.uniform(0.5, 1.5))
            self._counts[path] = count, step
            with path.open("r+") as file:
                print(count, file=file)

    def _add_host(self) -> None:
        sizes = {"MemTotal": 64 * 2**20} | {name: self._chance.randrange(2**22) for name in _MEMORY.split()}
        stalls = "".join(
            f"{kind} avg10=0.00 avg60=0.00 avg300=0.00 total=8127\n" for kind in ("some", "full")
        )
        interfaces = {"lo": 772, "eth0": 1, "eth1": 1}
        device = self.root.stat().st_dev
        files = {
            "proc/meminfo": "".join(f"{name}: {size_kib} kB\n" for name, size_kib in sizes.items()),
            "proc/loadavg": "7.92 7.85 7.61 9/812 4471\n",
            "proc/vmstat": "pgpgin 81234\npgpgout 91234\npgfault 7123456\npgmajfault 812\noom_kill 0\n",
            "proc/diskstats": "".join(f"259 {n} nvme{n}n1{' 81234' * 17}\n" for n in range(2)),
            "proc/net/dev": "\n\n" + "".join(f"{name}:{' 81234' * 16}\n" for name in interfaces),
            "proc/1/stat": f"1 (systemd) S{' 1' * 49}\n",
            "proc/1/mounts": "/dev/nvme0n1 / ext4 rw 0 0\n",
            "proc/1/mountinfo": f"1 1 {os.major(device)}:{os.minor(device)} / / rw - ext4 /dev/nvme0n1 rw\n",
            "sys/devices/system/cpu/cpu0/topology/thread_siblings": "11\n",
            "dev/kmsg": "",
        }
        write(self.root, files | {f"proc/pressure/{name}": stalls for name in ("cpu", "memory", "io")})
        for index, (name, kind) in enumerate(interfaces.items(), 1):
            facts = {"ifindex": index, "type": kind, "operstate": "up", "carrier_changes": 2, "speed": 25000}
            counts = {f"statistics/{counter}": 81234 for counter in _STATISTICS}
            _write_lines(self.root / "sys/class/net" / name, facts | counts | {"device/vendor": "0x8086"})
        sensors = {"name": "coretemp", "temp1_input": 54000, "temp1_label": "Package id 0"}
        _write_lines(self.root / "sys/class/hwmon/hwmon0", sensors)
        zone = {"name": "package-0", "energy_uj": 81234567890, "max_energy_range_uj": 262143328850}
        _write_lines(self.root / "sys/class/powercap/intel-rapl:0", zone)

    def _add_adapter(self, number: int) -> None:
        adapter, guid = f"sys/class/infiniband/mlx5_{number}", f"a088:c203:0012:{number:04x}"
        self._plug_in(f"{adapter}/device", number % GPUS, f"0000:{0xE0 + number:02x}:00.0")
        link(self.root, f"{adapter}/device/driver", "sys/bus/pci/drivers/mlx5_core")
        _write_lines(self.root / adapter, _ADAPTER | {"node_guid": guid, "sys_image_guid": guid})
        port = self.root / adapter / "ports/1"
        rare = [f"counters/{name}" for name in _COUNTERS.split()]
        rare += [f"hw_counters/{name}" for name in _HW_COUNTERS.split()]
        _write_lines(port, _PORT | {"lid": hex(number + 2), "gids/0": f"fe80:0000:0000:0000:{guid}"})
        _write_lines(port, {name: self._chance.choice([0, 0, 0, 3]) for name in rare})
        for name, step in _TRAFFIC.items():
            count = step * self._chance.randrange(20_000, 40_000)
            _write_lines(port, {name: count})
            self._counts[port / name] = count, step

    def _plug_in(self, name: str, switch: int, address: str) -> None:
        bus = 2 * switch
        bridges = [f"pci0000:{bus:02x}", f"0000:{bus:02x}:01.0", f"0000:{bus + 1:02x}:00.0"]
        place(self.root, name, [*bridges, address], switch // 4)

    def _add_job(self, index: int) -> int:
        """Gives its task's pid."""
        job_id = 4100 + index
        cgroup = self._cgroups.allocate(job_id, cpus=str(index))
        _write_lines(cgroup, {"memory.peak": 5 * _GIB, "memory.max": 7 * _GIB})
        pid: int = self._cgroups.task(job_id, SLURM_JOB_GPUS=index, SLURM_MEM_PER_NODE=7168)
        return pid


def _gpu(index: int) -> dict[str, object]:
    """All else that an H100 answers. libnvidia-ml.c explains the names."""
    answers: dict[str, object] = {
        "serial": 1650000000000 + index,
        "vbios": "96.00.74.00.01",
        "firmware": "590.48.01",
        "energy": 81234567890,
        "margin": 28,
        "mem_clock": 2619,
        "sm_clock_top": 1980,
        "mig": 0,
        "pcie_gen": 5,
        "pcie_gen_top": 5,
        "pcie_width": 16,
        "pcie_width_top": 16,
        "ecc_corrected": 0,
        "ecc_corrected_lifetime": 2,
        "ecc_uncorrected_lifetime": 0,
        "remapped": "0 0 0 0",
        "graphics": "",
        "numa_mask": 1 << index // 4,
        "fabric": "3 0 0",
        "fabric_health": 2,
        "field90": 26562,
        "field91": _NVLINKS,
        "field74": 81234567,
        "field75": 0,
        "field186": 633_120,
        "field230": 0,
        "gpm": 1,
        "gpm2": 97.5,
        "gpm3": 31.2,
        "gpm5": 62.0,
        "gpm10": 41.3,
        "gpm20": 812,
        "gpm21": 2345,
        **{f"p2p{peer}": 0 for peer in range(GPUS)},
    }
    for number in range(_NVLINKS):
        answers[f"link{number}"] = "switch"
        answers |= {f"field{traffic}_{number}": 81234567890 for traffic in (138, 139)}
        answers |= {f"field{errors}_{number}": 0 for errors in (161, 162, 163)}
    return answers


def _write_lines(folder: Path, values: Mapping[str, object]) -> None:
    write(folder, {name: f"{value}\n" for name, value in values.items()})
