"""Runs other tools on this node, and converts their values to the names and units of our readings."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model.catalogue import CPU, FILESYSTEM, GPU, NIC
from rackpulse.producers.verify.amd_tools import read_amd_smi, read_rocm_smi
from rackpulse.producers.verify.values import ToolValue, ask_tool

_MIB, _MILLI = 2**20, 1000
# For each field of nvidia-smi: our field, the factor to our unit, and the tolerance in nvidia-smi's unit.
SMI_FIELDS = {
    "utilization.gpu": ("util_pct", 1, 10),
    "utilization.memory": ("mem_util_pct", 1, 10),
    "memory.used": ("mem_used_bytes", _MIB, 1),
    "memory.reserved": ("mem_reserved_bytes", _MIB, 1),
    "memory.total": ("mem_total_bytes", _MIB, 1),
    "temperature.gpu": ("temp_c", 1, 2),
    "temperature.memory": ("mem_temp_c", 1, 2),
    "temperature.gpu.tlimit": ("temp_margin_c", 1, 2),
    "power.draw": ("power_mw", _MILLI, 20),
    "power.draw.instant": ("power_instant_mw", _MILLI, 60),
    "enforced.power.limit": ("power_limit_mw", _MILLI, 0.01),
    "clocks.current.sm": ("sm_clock_mhz", 1, 100),
    "clocks.current.memory": ("mem_clock_mhz", 1, 100),
    "clocks.max.sm": ("sm_clock_top_mhz", 1, 0),
    "pcie.link.gen.current": ("pcie_gen", 1, 0),
    "pcie.link.gen.max": ("pcie_gen_top", 1, 0),
    "pcie.link.width.current": ("pcie_width", 1, 0),
    "ecc.errors.corrected.volatile.total": ("ecc_corrected", 1, 0),
    "ecc.errors.uncorrected.volatile.total": ("ecc_uncorrected", 1, 0),
    "ecc.errors.corrected.aggregate.total": ("ecc_corrected_lifetime", 1, 0),
    "ecc.errors.uncorrected.aggregate.total": ("ecc_uncorrected_lifetime", 1, 0),
    "remapped_rows.correctable": ("rows_remapped_corrected", 1, 0),
    "remapped_rows.uncorrectable": ("rows_remapped_uncorrected", 1, 0),
}
_IBSTAT_PORT = re.compile(
    r"Port (\d+):\s+State: (\w+)\s+Physical state: (.*)\s+Rate: ([\d.]+)(?s:.*?)Link layer: (\w+)"
)
_IBSTAT_STATES = {"Initializing": "INIT"}
# perfquery counts data in words of 4 bytes. Without --extended, its traffic counters stop at 32 bits.
_PERFQUERY_TRAFFIC = {
    "PortXmitData": ("tx_bytes", 4),
    "PortRcvData": ("rx_bytes", 4),
    "PortXmitPkts": ("tx_packets", 1),
    "PortRcvPkts": ("rx_packets", 1),
}
_PERFQUERY_ERRORS = {
    "SymbolErrorCounter": ("symbol_errors", 1),
    "LinkErrorRecoveryCounter": ("link_error_recovery", 1),
    "LinkDownedCounter": ("link_downed", 1),
    "PortRcvErrors": ("port_rcv_errors", 1),
    "PortXmitDiscards": ("port_xmit_discards", 1),
}


class Tool(NamedTuple):
    name: str
    source: str
    read: Callable[[AgentSettings], Iterator[ToolValue]]
    lists_only_our_devices: bool = True  # If so, a device that we lack counts as a difference.
    follows_root: bool = False  # Whether, from inside a container, it sees the devices that `root` shows.


def _nvidia_smi(settings: AgentSettings) -> Iterator[ToolValue]:
    # One field that it does not know would fail the whole query.
    known = ask_tool("nvidia-smi", "--help-query-gpu")
    names = [name for name in SMI_FIELDS if f'"{name}"' in known]
    query = f"--query-gpu={','.join(['index', 'uuid', 'pci.bus_id', *names])}"
    table = ask_tool("nvidia-smi", query, "--format=csv,noheader,nounits")
    for row in csv.reader(table.splitlines(), skipinitialspace=True):
        if len(row) != 3 + len(names):
            raise OSError(f"nvidia-smi failed: {', '.join(row)}")
        index, uuid, address, *cells = row
        if not settings.excludes(f"gpu{index}", uuid, address, address[4:].lower()):
            yield ToolValue(GPU, f"GPU {index}", "uuid", uuid)
            for name, cell in zip(names, cells, strict=True):
                if re.fullmatch(r"-?\d+(\.\d+)?", cell):
                    field, unit, tolerance = SMI_FIELDS[name]
                    yield ToolValue(GPU, f"GPU {index}", field, float(cell) * unit, tolerance * unit)


def _ibstat_ports(settings: AgentSettings) -> Iterator[tuple[str, ...]]:
    """Yield each port's adapter, number, state, physical state, rate and link layer."""
    for adapter, text in re.findall(r"^CA '(.*)'\n((?:\s.*\n?)*)", ask_tool("ibstat"), re.MULTILINE):
        if not settings.excludes(adapter):
            yield from ((adapter, *port) for port in _IBSTAT_PORT.findall(text))


def _ibstat(settings: AgentSettings) -> Iterator[ToolValue]:
    for adapter, number, state, physical_state, rate_gbps, _ in _ibstat_ports(settings):
        port = f"{adapter}:{number}"
        yield ToolValue(NIC, port, "state", _IBSTAT_STATES.get(state, state.upper()))
        yield ToolValue(NIC, port, "phys_state", physical_state)
        if state != "Down":  # A port that is down shows a placeholder rate.
            yield ToolValue(NIC, port, "rate_mbps", float(rate_gbps) * _MILLI, _MILLI / 2)  # 2.5 shows as 2.


def _perfquery(settings: AgentSettings) -> Iterator[ToolValue]:
    for adapter, number, state, _, _, link_layer in _ibstat_ports(settings):
        if state == "Active" and link_layer == "InfiniBand":
            for flags, counters in [(["--extended"], _PERFQUERY_TRAFFIC), ([], _PERFQUERY_ERRORS)]:
                answer = ask_tool("perfquery", *flags, "-C", adapter, "-P", number)
                if not (counts := dict(re.findall(r"^(\w+):\.*(\d+)$", answer, re.MULTILINE))):
                    raise OSError(f"perfquery failed: {answer.strip()}")
                for name in filter(counts.__contains__, counters):
                    field, unit = counters[name]
                    yield ToolValue(NIC, f"{adapter}:{number}", field, int(counts[name]) * unit)


def _ip(_: AgentSettings) -> Iterator[ToolValue]:
    for link in json.loads(ask_tool("ip", "-json", "-statistics", "link")):
        yield ToolValue(NIC, link["ifname"], "state", link["operstate"].lower())
        for way, counts in link["stats64"].items():
            for name in ("bytes", "packets", "errors"):
                yield ToolValue(NIC, link["ifname"], f"{way}_{name}", counts[name])


def _df(_: AgentSettings) -> Iterator[ToolValue]:
    table = ask_tool("df", "--local", "--block-size=1", "--output=size,used,avail,itotal,iused,target")
    tolerances = {"total_bytes": 0, "used_bytes": _MIB, "free_bytes": _MIB}
    tolerances |= {"total_inodes": 0, "used_inodes": 10}
    for line in table.splitlines()[1:]:
        *cells, mount = line.split(maxsplit=len(tolerances))
        for (field, tolerance), cell in zip(tolerances.items(), cells, strict=True):
            if cell.isdecimal():
                yield ToolValue(FILESYSTEM, mount, field, int(cell), tolerance)


def _free(_: AgentSettings) -> Iterator[ToolValue]:
    names, row, *_swap = ask_tool("free", "--bytes").splitlines()
    sizes = dict(zip(names.split(), map(int, row.split()[1:]), strict=True))
    yield ToolValue(CPU, "", "mem_total_bytes", sizes["total"])
    yield ToolValue(CPU, "", "mem_used_bytes", sizes["total"] - sizes["available"], 64 * _MIB)


def _lscpu(_: AgentSettings) -> Iterator[ToolValue]:
    lines = ask_tool("lscpu", "--online", "--parse=socket,core").splitlines()
    cores = [line for line in lines if not line.startswith("#")]
    yield ToolValue(CPU, "", "cores", len(cores))
    yield ToolValue(CPU, "", "threads_per_core", cores.count(cores[0]))


def _uptime(_: AgentSettings) -> Iterator[ToolValue]:
    loads = ask_tool("uptime").rpartition(":")[2].split(",")
    for minutes, load in zip((1, 5, 15), loads, strict=True):
        yield ToolValue(CPU, "", f"load{minutes}_milli", float(load) * _MILLI, 10)


TOOLS = (
    Tool("nvidia-smi", "gpu", _nvidia_smi, follows_root=True),
    Tool("amd-smi", "gpu", read_amd_smi, follows_root=True),
    Tool("rocm-smi", "gpu", read_rocm_smi, follows_root=True),
    Tool("ibstat", "rdma", _ibstat, follows_root=True),
    Tool("perfquery", "rdma", _perfquery, follows_root=True),
    Tool("ip", "netdev", _ip, lists_only_our_devices=False),
    Tool("df", "filesystem", _df, lists_only_our_devices=False),
    Tool("free", "cpu", _free),
    Tool("lscpu", "cpu", _lscpu),
    Tool("uptime", "cpu", _uptime),
)
