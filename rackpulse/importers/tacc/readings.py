"""Turns the rows of an HPCPerfStats sample into readings. The monitor writes 0 for what it could not read."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from rackpulse.importers.tacc.snapshots import Counts, Snapshot
from rackpulse.model import CpuReading, DiskReading, GpuReading, LustreReading, NicReading
from rackpulse.model.disks import whole_disks
from rackpulse.model.metrics import INT64_MAX
from rackpulse.model.readings.host import METADATA_OPERATIONS

_MEDIA = {
    "loopback": r"lo",
    "infiniband": r"(ib|opa|hfi).*",
    "virtual": r".*[.:@].*|(bond|team|br|virbr|vmbr|docker|podman|veth|vnet|vlan|vxlan|macvlan|tun|tap|wg|"
    r"dummy|sit|gre|ip6|cni|cali|flannel|ovs|mic).*",
}
_PORT = re.compile(r"(.+)[/.](\d{1,3})")
_FLIT_BYTES = 8
_NARROW_LIMIT = 2**32 - 1
# The more reliable sources come first. `ib_sw` is read at the switch, with its directions swapped to the
# node's.
_FABRIC_TYPES = ("opa", "host_opa", "ib_ext", "ib_sw", "ib")


def total(devices: Collection[Counts], *columns: str) -> int | None:
    """The sum of these columns over the devices, or None if any value is missing."""
    values = [counts.get(column) for counts in devices for column in columns]
    if not values or None in values:
        return None
    return whole if (whole := sum(filter(None, values))) <= INT64_MAX else None


def cpu(snapshot: Snapshot) -> CpuReading:
    cpus, memories = snapshot.table("cpu").values(), snapshot.table("mem").values()
    used_bytes, cached_bytes = total(memories, "mem_used"), total(memories, "file_pages", "slab")
    reading = CpuReading(
        snapshot.ts_us,
        cores=len(cpus) or None,
        busy_us=total(cpus, "user", "nice", "system", "irq", "softirq"),
        task_us=total(cpus, "user", "nice", "system"),
        user_us=total(cpus, "user"),
        mem_total_bytes=total(memories, "mem_total") or None,
        mem_uncached_bytes=max(used_bytes - cached_bytes, 0) if used_bytes and cached_bytes else None,
    )
    for minutes in (1, 5, 15):
        if (hundredths := total(snapshot.table("ps").values(), f"load_{minutes}")) is not None:
            setattr(reading, f"load{minutes}_milli", min(hundredths * 10, INT64_MAX))
    return reading


def disks(snapshot: Snapshot) -> Iterator[DiskReading]:
    by_disk = whole_disks(snapshot.table("block"), lambda counts: not total([counts], "rd_ios", "wr_ios"))
    for name, rows in by_disk.items():
        yield DiskReading(
            snapshot.ts_us,
            name,
            read_bytes=total(rows, "rd_sectors"),
            written_bytes=total(rows, "wr_sectors"),
            reads=total(rows, "rd_ios"),
            writes=total(rows, "wr_ios"),
            busy_us=None if rows[1:] else total(rows, "io_ticks"),
        )


def interfaces(snapshot: Snapshot) -> Iterator[NicReading]:
    for name, counts in snapshot.table("net").items():
        medium = next((medium for medium, names in _MEDIA.items() if re.fullmatch(names, name)), "ethernet")
        reading = NicReading(snapshot.ts_us, "netdev", name, medium=medium)
        for counter in ("tx_bytes", "rx_bytes", "tx_packets", "rx_packets", "tx_errors", "rx_errors"):
            setattr(reading, counter, counts.get(counter))
        yield reading


def ports(snapshot: Snapshot) -> Iterable[NicReading]:
    found: dict[tuple[str, int], NicReading] = {}
    for type in _FABRIC_TYPES:
        for name, counts in snapshot.table(type).items():
            if (port := _PORT.fullmatch(name)) and (key := (port[1], int(port[2]))) not in found:
                transport = "Omni-Path" if key[0].startswith("hfi") else None
                reading = found[key] = NicReading(snapshot.ts_us, "rdma", *key, transport=transport)
                # Different types count from different starts, so a change of type must reset the baseline.
                reading.ifindex = _FABRIC_TYPES.index(type)
                _count_traffic(reading, type, counts)
    return found.values()


def _count_traffic(reading: NicReading, type: str, counts: Counts) -> None:
    saturated = []
    for way, verb in (("tx", "xmit"), ("rx", "rcv")):
        packets = (
            counts.get(f"port_{verb}_pkts")
            or counts.get(f"port_{verb}_packets")
            or counts.get(f"{way}_packets")
        )
        size_bytes = counts.get(f"port_{verb}_data") or counts.get(f"{way}_bytes")
        if type in ("opa", "host_opa"):  # host_opa counts flits or 4-byte words, and does not say which.
            size_bytes = min(counts.get(f"port_{verb}_flits", 0) * _FLIT_BYTES, INT64_MAX)
        setattr(reading, f"{way}_bytes", size_bytes or None)
        setattr(reading, f"{way}_packets", packets or None)
        # Despite `W=32`, these never wrap: they either have 64 bits, or stop at their limit.
        saturated += [f"{way}_bytes"] * (size_bytes == 4 * _NARROW_LIMIT)
        saturated += [f"{way}_packets"] * (packets == _NARROW_LIMIT)
    reading.saturated = ",".join(saturated)


def lustre(snapshot: Snapshot) -> Iterator[LustreReading]:
    mounts: dict[str, dict[str, list[Counts]]] = defaultdict(lambda: defaultdict(list))
    for type in ("llite", "mdc", "osc"):
        for name, counts in snapshot.table(type).items():
            mounts[name.removesuffix("-clilov").strip("/") or name][type].append(counts)
    for name, of in mounts.items():
        calls = snapshot.bits("llite").keys() & METADATA_OPERATIONS if of["llite"] else ()
        yield LustreReading(
            snapshot.ts_us,
            name,
            read_bytes=total(of["llite"], "read_bytes"),
            written_bytes=total(of["llite"], "write_bytes"),
            metadata_ops=total(of["llite"], *calls),
            opens_and_closes=total(of["llite"], "open", "close"),
            mdc_requests=total(of["mdc"], "reqs"),
            mdc_wait_us=total(of["mdc"], "wait"),
            osc_requests=total(of["osc"], "reqs"),
            osc_wait_us=total(of["osc"], "wait"),
        )


def profiled_gpus(snapshots: Iterable[Snapshot]) -> set[str]:
    """The GPUs that have profiling metrics. On the others, the monitor writes 0 for them."""
    tables = (snapshot.table("nvidia_gpu") for snapshot in snapshots)
    return {index for table in tables for index, counts in table.items() if counts.get("sm_active")}


def gpus(snapshot: Snapshot, profiled: Collection[str]) -> Iterator[GpuReading]:
    for index, counts in snapshot.table("nvidia_gpu").items():
        reading = GpuReading(snapshot.ts_us, f"index-{index}", index)
        if any(counts.get(name) for name in ("mem_total", "power", "temperature")):
            reading.util_pct, reading.mem_util_pct = counts.get("gpu_util"), counts.get("gpu_mem_util")
            reading.power_mw, reading.temp_c = counts.get("power") or None, counts.get("temperature") or None
            reading.sm_clock_mhz = counts.get("gpu_sm_clock") or None
            if counts.get("mem_total"):
                reading.mem_used_bytes, reading.mem_total_bytes = counts.get("mem_used"), counts["mem_total"]
            for share in ("sm_active", "sm_occupancy", "tensor_active", "gpu_dram_active"):
                if index in profiled and counts.get(share, 101) <= 100:
                    setattr(reading, f"{share.removeprefix('gpu_')}_bp", counts[share] * 100)
        yield reading
