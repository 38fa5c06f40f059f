"""Runs other tools on this node, and converts their values to the names and units of our readings."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model.catalogue import CPU, FILESYSTEM, NIC
from rackpulse.model.units import MILLI
from rackpulse.producers.verify.gpu_tools import read_amd_smi, read_nvidia_smi, read_rocm_smi
from rackpulse.producers.verify.values import MIB, ToolValue, ask_tool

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
            yield ToolValue(NIC, port, "rate_mbps", float(rate_gbps) * MILLI, MILLI / 2)  # 2.5 shows as 2.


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
    tolerances = {"total_bytes": 0, "used_bytes": MIB, "free_bytes": MIB}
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
    yield ToolValue(CPU, "", "mem_used_bytes", sizes["total"] - sizes["available"], 64 * MIB)


def _lscpu(_: AgentSettings) -> Iterator[ToolValue]:
    lines = ask_tool("lscpu", "--online", "--parse=socket,core").splitlines()
    cores = [line for line in lines if not line.startswith("#")]
    yield ToolValue(CPU, "", "cores", len(cores))
    yield ToolValue(CPU, "", "threads_per_core", cores.count(cores[0]))


def _uptime(_: AgentSettings) -> Iterator[ToolValue]:
    loads = ask_tool("uptime").rpartition(":")[2].split(",")
    for minutes, load in zip((1, 5, 15), loads, strict=True):
        yield ToolValue(CPU, "", f"load{minutes}_milli", float(load) * MILLI, 10)


TOOLS = (
    Tool("nvidia-smi", "gpu", read_nvidia_smi, follows_root=True),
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
