"""The values that are read from each GPU on every tick. `gpu_metrics` fills in what text files lack."""

import re

from rackpulse.model import GpuReading
from rackpulse.model.units import MICRO, MILLI
from rackpulse.producers.gpu.amd.devices import AmdDevice, AmdDevices, report_refusal
from rackpulse.producers.gpu.amd.files import GpuFiles
from rackpulse.producers.gpu.amd.gpu_metrics import parse_table
from rackpulse.producers.gpu.report import lost_gpu
from rackpulse.producers.host.pci import GENERATIONS, lanes, parse_speed
from rackpulse.producers.host.sysfs import UINT64_MAX
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.timer import monotonic_us

_LABEL_FILE = re.compile(r"((?:temp|freq)\d+)_label")
_FROM_TABLE = {
    "util_pct": "busy_pct",
    "mem_util_pct": "memory_busy_pct",
    "temp_c": "junction_c",
    "mem_temp_c": "memory_c",
    "sm_clock_mhz": "clock_mhz",
    "mem_clock_mhz": "memory_clock_mhz",
}
_LINK_FIELDS = ("pcie_width", "pcie_replays")


def read_gpus(gpus: AmdDevices, guard: Guard) -> Readings[GpuReading]:
    for gpu in gpus.find(guard):
        gpu.check_state(guard)
        reading = GpuReading(monotonic_us(), gpu.facts.uuid, gpu.facts.device, state=gpu.state)
        label = gpu.identity.label
        if gpu.state == "ok":
            _fill(reading, guard, gpu)
        elif gpu.state == "suspended":
            guard.report("readings", "absent", "the GPU is suspended, and a read would wake it", "", label)
        elif gpu.state == "lost":
            guard.errors.append(lost_gpu(gpu.facts.device))
        yield reading.uuid, reading


def _fill(reading: GpuReading, guard: Guard, gpu: AmdDevice) -> None:
    files = GpuFiles(guard, gpu.identity)
    # Counters are read first, so that the reading's time is as close to them as it can be.
    table = gpu.table = parse_table(files.content("gpu_metrics") or b"")
    reading.util_pct, reading.mem_util_pct = files.count("gpu_busy_percent"), files.count("mem_busy_percent")
    reading.mem_used_bytes = files.count("mem_info_vram_used")
    reading.mem_total_bytes = files.count("mem_info_vram_total")
    _fill_sensors(reading, files, gpu)
    for name, field in _FROM_TABLE.items():
        if getattr(reading, name) is None:
            setattr(reading, name, table.value(field))
    if reading.temp_c is None and "junction" not in gpu.sensors:
        reading.temp_c = reading.edge_temp_c
    elif reading.temp_c is not None and gpu.facts.slowdown_temp_c:
        reading.temp_margin_c = gpu.facts.slowdown_temp_c - reading.temp_c
    # The second die of an MI250 gives 0 for power, energy and limit, since the first gives the module's.
    reading.power_mw = reading.power_mw or (table.value("power_w") or 0) * MILLI or None
    reading.energy_mj = gpu.energy.read_mj(reading.monotonic_us, table.value("energy"), reading.power_mw)
    gpu.throttling.fill(reading, table)
    _fill_links(reading, files, gpu)
    for name, value in gpu.slow_values.items():
        if getattr(reading, name) is None:
            setattr(reading, name, value)
    if {reading.util_pct, reading.temp_c, reading.power_mw} == {None}:
        reading.state = None
        if files.was_refused:
            report_refusal(guard, gpu.identity)


def _fill_sensors(reading: GpuReading, files: GpuFiles, gpu: AmdDevice) -> None:
    sensors = gpu.sensors = gpu.sensors or _find_sensors(files)

    def read(label: str, ending: str, per: int) -> int | None:
        return files.count(f"{sensors[label]}_{ending}", per) if label in sensors else None

    reading.temp_c, reading.mem_temp_c, reading.edge_temp_c = (
        read(label, "input", MILLI) for label in ("junction", "mem", "edge")
    )
    gpu.facts.slowdown_temp_c = gpu.facts.slowdown_temp_c or read("junction", "crit", MILLI) or None
    reading.sm_clock_mhz, reading.mem_clock_mhz = read("sclk", "input", MICRO), read("mclk", "input", MICRO)
    # Most GPUs have either the mean or the instantaneous power, but not both.
    reading.power_instant_mw = read("power", "input", MILLI) or None
    reading.power_mw = read("power", "average", MILLI) or reading.power_instant_mw
    reading.power_limit_mw = read("power", "cap", MILLI) or None


def _find_sensors(files: GpuFiles) -> dict[str, str]:
    """Find nothing unless every label can be read, so that the next tick looks again."""
    sensors = {}
    for folder in (f"hwmon/{name}" for name in files.names("hwmon")):
        sensors["power"] = f"{folder}/power1"
        for file in filter(None, map(_LABEL_FILE.fullmatch, files.names(folder))):
            if (label := files.text(f"{folder}/{file[0]}")) is None:
                return {}
            sensors[label] = f"{folder}/{file[1]}"
    return sensors


def _fill_links(reading: GpuReading, files: GpuFiles, gpu: AmdDevice) -> None:
    """A GPU keeps to one source for each value, since a change of source would look like a fault."""
    table = gpu.table
    gpu.table_fields |= {name for name in _LINK_FIELDS if table.value(name) is not None}
    # Many GPUs have a bridge inside, and the text files describe only the link to that bridge.
    if "pcie_width" in gpu.table_fields:
        reading.pcie_width = lanes(table.value("pcie_width"))
        reading.pcie_gen = GENERATIONS.get((table.value("pcie_tenth_gt_per_s") or 0) / 10)
    elif table or not files.was_refused:
        reading.pcie_width = lanes(files.count("current_link_width"))
        reading.pcie_gen = GENERATIONS.get(parse_speed(files.text("current_link_speed")))
    if "pcie_replays" in gpu.table_fields:
        reading.pcie_replays = table.value("pcie_replays")
    elif table or not files.was_refused:
        reading.pcie_replays = files.count("pcie_replay_count")
    # A GPU without XGMI, or a firmware that does not count, gives 0.
    reading.nvlink_rx_bytes, reading.nvlink_tx_bytes = (
        min(1024 * sum(table.per_unit(name)), UINT64_MAX) or None
        for name in ("xgmi_read_kib", "xgmi_written_kib")
    )
    if states := table.per_unit("xgmi_is_up"):
        reading.nvlinks_up = states.count(1)
