"""Every metric, declared once.

The order of fields is the wire format and their names are the store's columns: append fields with a
default of None, and never move, rename or remove one. Values are integers in native units, counters are
raw, and None means not measured.
"""

from typing import Annotated

import msgspec

from rackpulse.model.metrics import INT64_MAX, Ceiling, Counter, Epoch, Flags, Gauge, Key, Rate, Text

MILLI = 1_000
MICRO = 1_000_000

Int = int | None
Name = Annotated[str, msgspec.Meta(max_length=256)]
Str = Name | None


class Reading(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One device at one moment. A field added here would move those of every subclass."""

    monotonic_us: Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)]


class CpuReading(Reading):
    cores: Annotated[Int, Gauge("Logical CPUs online", unit="cores")] = None
    busy_us: Annotated[
        Int,
        Counter(
            "CPU time in user, nice, system and interrupt modes",
            unit="s",
            column="busy_s",
            per=MICRO,
            rate=Rate("busy_cores", "Cores kept busy; waiting for I/O and steal are not busy", "cores"),
            ceiling=Ceiling("cores", per_us=2),
        ),
    ] = None
    steal_us: Annotated[
        Int,
        Counter(
            "CPU time that the hypervisor gave to others",
            unit="s",
            column="steal_s",
            per=MICRO,
            rate=Rate("steal_cores", "Cores lost to the hypervisor", "cores"),
            ceiling=Ceiling("cores", per_us=2),
        ),
    ] = None
    mem_total_bytes: Annotated[Int, Gauge("Memory installed", unit="B")] = None
    mem_used_bytes: Annotated[Int, Gauge("Memory in use: total less available", unit="B")] = None
    load1_milli: Annotated[Int, Gauge("Load average over 1 minute", column="load1", per=MILLI)] = None
    load5_milli: Annotated[Int, Gauge("Load average over 5 minutes", column="load5", per=MILLI)] = None
    load15_milli: Annotated[Int, Gauge("Load average over 15 minutes", column="load15", per=MILLI)] = None
    packages: Annotated[Int, Gauge("CPU packages that have an energy counter")] = None
    pkg_energy_uj: Annotated[
        Int,
        Counter(
            "Energy used by all CPU packages (RAPL)",
            unit="J",
            column="pkg_energy_j",
            per=MICRO,
            rate=Rate("pkg_power_w", "Power drawn by all CPU packages", "W"),
            wraps_at="pkg_energy_range_uj",
            ceiling=Ceiling("packages", per_us=1000),  # 1 kW a package
        ),
    ] = None
    pkg_energy_range_uj: Int = None


# Bit 0x1 only says that the card is idle, so it has no word.
_HOLD_BACKS = (
    (0x2, "application clocks"),
    (0x4, "power cap"),
    (0x8, "hardware slowdown"),
    (0x10, "sync boost"),
    (0x20, "software thermal"),
    (0x40, "hardware thermal"),
    (0x80, "power brake"),
    (0x100, "display clocks"),
    (0x200, "board limit"),
    (0x400, "reliability"),
    (~0x7FF, "other"),
)
_PERCENT = (0, 100)
_DEGREES_C = (-60, 200)
_UP_TO_10_KW = (0, 10_000 * MILLI)


class GpuReading(Reading):
    uuid: Annotated[Name, Key("The card's UUID, which outlasts its index")]
    device: Annotated[Str, Text("The card's index, as nvidia-smi shows it")] = None
    job_id: Annotated[Str, Key("The job that holds the card", names_device=False)] = None
    run: Annotated[Int, Key("Which run of that job", names_device=False)] = None
    util_pct: Annotated[Int, Gauge("Share of time in which a kernel ran", unit="%", valid=_PERCENT)] = None
    mem_used_bytes: Annotated[Int, Gauge("GPU memory in use", unit="B", valid=(0, 2**50))] = None
    mem_total_bytes: Annotated[Int, Gauge("GPU memory installed", unit="B", valid=(1, 2**50))] = None
    temp_c: Annotated[Int, Gauge("Core temperature", unit="°C", valid=_DEGREES_C)] = None
    mem_temp_c: Annotated[Int, Gauge("Memory temperature", unit="°C", valid=_DEGREES_C)] = None
    power_mw: Annotated[
        Int, Gauge("Power drawn", unit="W", column="power_w", per=MILLI, valid=_UP_TO_10_KW)
    ] = None
    power_limit_mw: Annotated[
        Int, Gauge("Power limit in force", unit="W", column="power_limit_w", per=MILLI, valid=_UP_TO_10_KW)
    ] = None
    sm_clock_mhz: Annotated[Int, Gauge("SM clock", unit="MHz", valid=(0, 20_000))] = None
    held_back_bits: Annotated[
        Int, Flags("What holds the clock down; empty if nothing does", column="held_back", words=_HOLD_BACKS)
    ] = None
    ecc_uncorrected: Annotated[Int, Counter("Uncorrected memory errors", is_error=True)] = None
    pcie_replays: Annotated[Int, Counter("PCIe packets sent again", is_error=True)] = None


def _traffic(verb: str, rate_column: str) -> Counter:
    # The speed of a virtual interface is nominal, and some drivers refresh their statistics only every
    # few seconds, so an interface can truly show twice its line rate. An RDMA port cannot.
    return Counter(
        f"Bytes {verb}",
        unit="B",
        bits=32,
        rate=Rate(rate_column, f"Traffic {verb}, in 10^6 bits a second", "Mb/s", factor=8),
        ceiling=Ceiling("rate_mbps", per_us=2 / 8, kind="rdma"),
    )


def _errors(meaning: str, bits: int | None = None) -> Counter:
    return Counter(meaning, is_error=True, bits=bits)


class NicReading(Reading):
    kind: Annotated[Name, Key("`rdma` for an adapter's port, `netdev` for a network interface")]
    device: Annotated[Name, Key("The adapter's or interface's name")]
    port: Annotated[Int, Key("The adapter's port number; NULL for a netdev")] = None
    ifindex: Annotated[Int, Epoch("Tells an interface from an earlier one of the same name")] = None
    state: Annotated[Str, Text("As the kernel spells it: `ACTIVE`, `DOWN`, `up`, `down`, ...")] = None
    rate_mbps: Annotated[
        Int, Gauge("Link rate each way; NULL while down", unit="Gb/s", column="rate_gbps", per=MILLI)
    ] = None
    saturated: Annotated[
        str, msgspec.Meta(max_length=4096), Text("Counters that have stopped at their limit", is_list=True)
    ] = ""
    tx_bytes: Annotated[Int, _traffic("sent", "tx_mbps")] = None
    rx_bytes: Annotated[Int, _traffic("received", "rx_mbps")] = None
    tx_packets: Annotated[Int, Counter("Packets sent", bits=32)] = None
    rx_packets: Annotated[Int, Counter("Packets received", bits=32)] = None
    tx_errors: Annotated[Int, _errors("Packets that failed to send (netdev)")] = None
    rx_errors: Annotated[Int, _errors("Bad packets received (netdev)")] = None
    carrier_changes: Annotated[Int, _errors("Times the link went down or came up (netdev)")] = None
    symbol_errors: Annotated[Int, _errors("Bit errors on the link (RDMA)", 16)] = None
    link_downed: Annotated[Int, _errors("Times the link went down (RDMA)", 8)] = None
    link_error_recovery: Annotated[Int, _errors("Times the link retrained (RDMA)", 8)] = None
    local_link_integrity_errors: Annotated[Int, _errors("Bursts of physical errors (RDMA)", 4)] = None
    excessive_buffer_overrun_errors: Annotated[Int, _errors("Runs of buffer overruns (RDMA)", 4)] = None
    port_rcv_errors: Annotated[Int, _errors("Bad packets received (RDMA)", 16)] = None
    port_xmit_discards: Annotated[Int, _errors("Packets dropped: congestion or link down (RDMA)", 16)] = None
    port_xmit_wait: Annotated[Int, Counter("Ticks spent waiting to send (RDMA)", bits=32)] = None
