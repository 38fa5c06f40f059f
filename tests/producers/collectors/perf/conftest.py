"""Made-up processors: a tree of PMUs, and a stand-in for the kernel that counts what a test tells it to."""

import errno

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.collectors.perf.collector import PerfCollector
from rackpulse.producers.collectors.perf.kernel import RawCounts
from tests.support.trees import TickedCollector, write

INTERVAL_NS = 1000 * 10**9
"""Longer than any test, so that counters never seem to have stopped."""
X86 = {"event": "config:0-7", "umask": "config:8-15"}
MSR = {"msr": (9, {"event": "config:0-63"}, None)}
INTEL = MSR | {
    "cpu": (4, X86, None),
    "uncore_imc_0": (20, X86, "0,2"),
    "uncore_imc_1": (21, X86, "0,2"),
    "uncore_imc_free_running_0": (22, X86, "0,2"),
    "uncore_cha_0": (30, X86 | {"umask": "config:8-15,32-57", "filter_state": "config1:17-26"}, "0,2"),
}
UMC = {"event": "config:0-7", "rdwrmask": "config:8-9"}
AMD = MSR | {
    "cpu": (4, X86 | {"event": "config:0-7,32-35"}, None),
    "amd_df": (11, X86 | {"event": "config:0-7,32-35,59-60"}, "0,2"),
    "amd_umc_0": (12, UMC, "0"),
    "amd_umc_1": (13, UMC, "2"),
}
ARM = {
    "armv8_pmuv3_0": (8, {"event": "config:0-15"}, None),
    "nvidia_scf_pmu_0": (14, {"event": "config:0-31"}, "0"),
    "nvidia_scf_pmu_1": (15, {"event": "config:0-31"}, "2"),
}
PMUS = {"GenuineIntel": INTEL, "AuthenticAMD": AMD, "Arm": ARM}


class StandInGroup:
    def __init__(self, events, cpu):
        self.events, self.cpu = events, cpu
        self.snapshot = RawCounts(0, 0, (0,) * len(events))
        self.is_open = self.is_alive = True

    def read(self):
        assert self.is_open
        return self.snapshot

    def close(self):
        self.is_open = False


class Node:
    """CPUs 0 and 1 are socket 0, and CPUs 2 and 3 are socket 1."""

    def __init__(self, root, vendor, family, model, release="6.1.0"):
        self.root, self.jobs, self.refusals, self.descriptors = root, {}, {}, 1000
        self._groups = []
        x86 = f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: Any 9\n"
        arm = f"CPU implementer\t: {family:#x}\nCPU part\t: {model:#x}\n"
        files = {
            "proc/cpuinfo": f"processor\t: 0\n{arm if vendor == 'Arm' else x86}\n" * 4,
            "proc/sys/kernel/osrelease": release,
            "sys/devices/system/cpu/online": "0-3\n",
        }
        for cpu in range(4):
            files[f"sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"] = cpu // 2
        for name, (number, formats, cpumask) in PMUS[vendor].items():
            pmu = {"type": number} | {f"format/{term}": f"{bits}\n" for term, bits in formats.items()}
            pmu |= {"cpumask": f"{cpumask}\n"} if cpumask else {}
            files |= {f"sys/bus/event_source/devices/{name}/{file}": text for file, text in pmu.items()}
        write(root, files)
        self.perf = PerfCollector(AgentSettings(root=root), lambda: self.jobs, self)
        self.source = TickedCollector(self.perf, interval_s=8)

    @property
    def groups(self):
        return [group for group in self._groups if group.is_open]

    def tick(self, counts=None, share=lambda group: 1):
        """Readings by socket or job id. `counts` happen on each CPU or unit, by type and config."""
        for group in self.groups:
            if group.is_alive:
                enabled_ns, running_ns, values = group.snapshot
                seen = [round((counts or {}).get(event[:2], 0) * share(group)) for event in group.events]
                group.snapshot = RawCounts(
                    enabled_ns + INTERVAL_NS,
                    running_ns + round(INTERVAL_NS * share(group)),
                    tuple((value + more) % 2**64 for value, more in zip(values, seen, strict=True)),
                )
        sample = self.source.sample()
        return {one.socket: one for one in sample.perf} | {one.job_id: one for one in sample.job_perf}

    def is_mounted_at(self, root):
        return True

    def free_descriptors(self):
        return self.descriptors - sum(len(group.events) for group in self.groups)

    def open_group(self, events, cpu):
        if number := self.refusals.get((events[0].type, cpu)):
            raise OSError(number, errno.errorcode[number])
        self._groups.append(StandInGroup(events, cpu))
        return self._groups[-1]


@pytest.fixture
def make_node(tmp_path):
    return lambda *model, **options: Node(tmp_path, *model, **options)


@pytest.fixture
def node(make_node):
    """Ice Lake."""
    return make_node("GenuineIntel", 6, 0x6A)
