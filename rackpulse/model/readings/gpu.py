"""GPUs, their MIG instances and the processes that hold them."""

from functools import partial
from typing import Annotated

from rackpulse.model.metrics import Ceiling, Counter, Flags, Gauge, Key, Rate, Text
from rackpulse.model.readings.base import (
    DEGREES_C,
    Int,
    LongText,
    Name,
    Reading,
    Str,
    errors,
    flag,
    time_spent,
)
from rackpulse.model.readings.jobs import RUN
from rackpulse.model.units import MILLI

# Bit 0x1 only means that the GPU is idle, so it is not listed as a throttle reason.
_THROTTLE_REASONS = (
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
NO_WORK, POWER_CAP, HARDWARE_SLOWDOWN, TOO_HOT, POWER_BRAKE = 0x1, 0x4, 0x8, 0x20 | 0x40, 0x80
FABRIC_OK, FABRIC_DEGRADED, FABRIC_STARTING = "ok", "degraded bandwidth", ("not started", "joining")
_temperature = partial(Gauge, unit="°C", valid=DEGREES_C)
_power = partial(Gauge, unit="W", per=MILLI, valid=(0, 10_000 * MILLI))
_clock = partial(Gauge, unit="MHz", valid=(0, 20_000))
_memory = partial(Gauge, unit="B", valid=(0, 2**50))
_percent = partial(Gauge, unit="%", valid=(0, 100))
_generation, _lanes = partial(Gauge, valid=(1, 15)), partial(Gauge, valid=(1, 64))
_pcie_traffic = partial(Gauge, unit="Mb/s", valid=(0, 10**7))


def _activity(column: str, meaning: str) -> Gauge:
    """A percentage that is sent in basis points, which are hundredths of a percent."""
    return Gauge(f"{meaning} (Hopper and later)", unit="%", column=column, per=100, valid=(0, 100 * 100))


def _nvlink_traffic(verb: str, rate_column: str) -> Counter:
    meaning = f"Data {verb} over all NVLinks or XGMI links"
    rate = Rate(rate_column, f"{meaning}, in 10^6 bits a second", "Mb/s", factor=8)
    return Counter(meaning, unit="B", rate=rate)


_SM_ACTIVE = _activity("sm_active_pct", "Share of the SMs that had work")
_SM_OCCUPANCY = _activity("sm_occupancy_pct", "Share of the SMs' warp slots in use")
_TENSOR_ACTIVE = _activity("tensor_active_pct", "Share of time in which tensor cores worked")
_DRAM_ACTIVE = _activity("dram_active_pct", "Share of the memory's bandwidth in use")


class GpuReading(Reading):
    uuid: Annotated[Name, Key("The GPU's UUID, which outlasts its index")]
    device: Annotated[Str, Text("The GPU's index, as nvidia-smi or amd-smi shows it")] = None
    job_id: Annotated[Str, Key("The job that has the whole GPU to itself", names_device=False)] = None
    run: Annotated[Int, RUN] = None
    util_pct: Annotated[Int, _percent("Share of time in which a kernel ran")] = None
    mem_used_bytes: Annotated[Int, _memory("GPU memory in use")] = None
    mem_total_bytes: Annotated[Int, Gauge("GPU memory installed", unit="B", valid=(1, 2**50))] = None
    temp_c: Annotated[Int, _temperature("Core temperature; on AMD, the junction's")] = None
    mem_temp_c: Annotated[Int, _temperature("Memory temperature")] = None
    power_mw: Annotated[Int, _power("Power drawn", column="power_w")] = None
    power_limit_mw: Annotated[Int, _power("Power limit in force", column="power_limit_w")] = None
    sm_clock_mhz: Annotated[Int, _clock("SM clock")] = None
    held_back_bits: Annotated[
        Int,
        Flags(
            "What holds the clock down; empty if nothing does", column="held_back", words=_THROTTLE_REASONS
        ),
    ] = None
    ecc_uncorrected: Annotated[Int, errors("Uncorrected memory errors")] = None
    pcie_replays: Annotated[Int, errors("PCIe packets sent again")] = None
    state: Annotated[
        Str, Text("`ok`, `suspended`, `reset required`, or `lost` for a GPU that is off the bus")
    ] = None
    mem_util_pct: Annotated[Int, _percent("Share of time in which memory was read or written")] = None
    mem_reserved_bytes: Annotated[Int, _memory("GPU memory that the driver keeps")] = None
    temp_margin_c: Annotated[Int, Gauge("Degrees below the GPU's limit", unit="°C", valid=(-200, 200))] = None
    power_instant_mw: Annotated[
        Int,
        _power(
            "Power at that instant; `power_w` is a 1 s mean on chips after the A100", column="power_instant_w"
        ),
    ] = None
    energy_mj: Annotated[
        Int,
        Counter(
            "Energy used",
            unit="J",
            column="energy_j",
            per=MILLI,
            rate=Rate("mean_power_w", "Energy over time, which misses no spike", "W", factor=1000),
            ceiling=Ceiling("power_limit_mw", per_us=10e-6),  # Ten times the limit.
        ),
    ] = None
    sm_clock_top_mhz: Annotated[Int, _clock("Highest SM clock")] = None
    mem_clock_mhz: Annotated[Int, _clock("Memory clock")] = None
    power_capped_ns: Annotated[
        Int, time_spent("power_capped", "held back by the power limit", per_us=1000)
    ] = None
    heat_capped_ns: Annotated[Int, time_spent("heat_capped", "held back by heat", per_us=1000)] = None
    ecc_corrected: Annotated[Int, errors("Corrected memory errors")] = None
    ecc_corrected_lifetime: Annotated[Int, Gauge("Corrected memory errors in the GPU's life")] = None
    ecc_uncorrected_lifetime: Annotated[Int, Gauge("Uncorrected memory errors in the GPU's life")] = None
    rows_remapped_corrected: Annotated[Int, errors("Memory rows replaced after corrected errors")] = None
    rows_remapped_uncorrected: Annotated[Int, errors("Memory rows replaced after uncorrected errors")] = None
    remap_pending: Annotated[Int, flag("1 while a row waits for a reset to be replaced")] = None
    remap_failed: Annotated[Int, flag("1 once a row could not be replaced, or an AMD page retired")] = None
    pages_retired: Annotated[Int, errors("Memory pages taken out of use (before Ampere, and AMD)")] = None
    retirement_pending: Annotated[Int, flag("1 while a page waits for a reset to retire")] = None
    recovery_action: Annotated[Str, Text("What the driver asks for: `none`, `reset`, `reboot`, ...")] = None
    pcie_gen: Annotated[Int, _generation("PCIe generation; an idle GPU drops to 1")] = None
    pcie_gen_top: Annotated[Int, _generation("Highest generation of GPU and slot")] = None
    pcie_width: Annotated[Int, _lanes("PCIe lanes in use")] = None
    pcie_width_top: Annotated[Int, _lanes("Most lanes of GPU and slot")] = None
    pcie_tx_mbps: Annotated[Int, _pcie_traffic("Sent over PCIe (Hopper and later)")] = None
    pcie_rx_mbps: Annotated[Int, _pcie_traffic("Received over PCIe (Hopper and later)")] = None
    sm_active_bp: Annotated[Int, _SM_ACTIVE] = None
    sm_occupancy_bp: Annotated[Int, _SM_OCCUPANCY] = None
    tensor_active_bp: Annotated[Int, _TENSOR_ACTIVE] = None
    dram_active_bp: Annotated[Int, _DRAM_ACTIVE] = None
    processes: Annotated[Int, Gauge("Processes that hold the GPU")] = None
    mig_instances: Annotated[
        Int, Gauge("MIG instances or AMD partitions; NULL for a whole GPU", valid=(0, 64))
    ] = None
    nvlinks_up: Annotated[Int, Gauge("NVLinks or XGMI links that are active")] = None
    nvlink_tx_bytes: Annotated[Int, _nvlink_traffic("sent", "nvlink_tx_mbps")] = None
    nvlink_rx_bytes: Annotated[Int, _nvlink_traffic("received", "nvlink_rx_mbps")] = None
    nvlink_replays: Annotated[Int, errors("NVLink packets sent again (before Blackwell)")] = None
    nvlink_crc_errors: Annotated[Int, errors("NVLink packets with a bad checksum (before Blackwell)")] = None
    nvlink_recoveries: Annotated[Int, errors("Times that an NVLink retrained")] = None
    nvlink_failed_recoveries: Annotated[Int, errors("Times that an NVLink failed to retrain (Blackwell)")] = (
        None
    )
    nvlink_malformed_packets: Annotated[Int, errors("Malformed NVLink packets (Blackwell)")] = None
    nvlink_buffer_overruns: Annotated[Int, errors("NVLink packets lost to a full buffer (Blackwell)")] = None
    nvlink_rcv_errors: Annotated[Int, errors("Bad NVLink packets received (Blackwell)")] = None
    nvlink_integrity_errors: Annotated[Int, errors("Bursts of physical NVLink errors (Blackwell)")] = None
    nvlink_xmit_discards: Annotated[Int, errors("NVLink packets dropped unsent (Blackwell)")] = None
    nvlink_effective_errors: Annotated[Int, errors("NVLink errors left after correction (Blackwell)")] = None
    nvlink_symbol_errors: Annotated[Int, errors("NVLink symbol errors (Blackwell)")] = None
    reserved: Annotated[
        Int,
        Gauge(
            "1 if a job has the GPU; with MIG, the instances that jobs have; NULL if unknown", valid=(0, 64)
        ),
    ] = None
    nvlink_fabric: Annotated[
        Str,
        Text("The NVLink fabric: `ok`, `not started`, `joining`, `failed`, or its faults (Hopper and later)"),
    ] = None
    edge_temp_c: Annotated[Int, _temperature("Temperature at the chip's edge (AMD)")] = None
    ecc_deferred: Annotated[Int, errors("Uncorrectable memory errors in data not yet used (AMD)")] = None
    xgmi_corrected_errors: Annotated[Int, errors("Corrected errors on XGMI links (AMD)")] = None
    xgmi_uncorrected_errors: Annotated[Int, errors("Uncorrected errors on XGMI links (AMD)")] = None


class MigReading(Reading):
    """A GPU instance or an AMD partition. Compute instances share its memory, so they have no rows."""

    uuid: Annotated[Name, Key("The physical GPU's UUID. Its power, temperature and clocks are in `gpu`")]
    gpu_instance: Annotated[int, Key("The GPU instance's id on its physical GPU")]
    device: Annotated[Str, Text("The physical GPU's index")] = None
    profile: Annotated[Str, Text("Such as `3g.71gb` or `CPX/NPS1`")] = None
    mig_uuids: Annotated[
        LongText | None, Text("Its MIG devices: one for each compute instance", is_list=True)
    ] = None
    sms: Annotated[Int, Gauge("SMs in its compute instances, or AMD's compute units")] = None
    mem_used_bytes: Annotated[Int, _memory("Its memory in use")] = None
    mem_total_bytes: Annotated[Int, _memory("Its memory")] = None
    sm_active_bp: Annotated[Int, _SM_ACTIVE] = None
    sm_occupancy_bp: Annotated[Int, _SM_OCCUPANCY] = None
    tensor_active_bp: Annotated[Int, _TENSOR_ACTIVE] = None
    dram_active_bp: Annotated[Int, _DRAM_ACTIVE] = None
    job_id: Annotated[Str, Key("The job that has the instance to itself", names_device=False)] = None
    run: Annotated[Int, RUN] = None


class GpuProcessReading(Reading):
    uuid: Annotated[Name, Key("The GPU's UUID")]
    pid: Annotated[int, Key("The process's id on the host")]
    gpu_instance: Annotated[Int, Key("The GPU instance; NULL without MIG")] = None
    device: Annotated[Str, Text("The GPU's index")] = None
    name: Annotated[Str, Text("The kernel's name for the process; NULL if the agent cannot see it")] = None
    user: Annotated[Str, Text("The name, or else the uid, of its user")] = None
    pgid: Annotated[Int, Text("Its group in `process`")] = None
    gpu_mem_bytes: Annotated[Int, _memory("GPU memory that it holds")] = None
