"""Reads a GPU's section of `nvidia-smi -q` as if it were a row of `--query-gpu`."""

import re
from functools import lru_cache
from itertools import product
from typing import Any

from rackpulse.importers.numbers import is_absent
from rackpulse.importers.nvidia.smi_fields import BUS_ID, COUNT, MODEL, PARSERS, SLOWDOWN, UUID, YES, Parser
from rackpulse.importers.nvidia.smi_text import GpuSection, ReportLine
from rackpulse.importers.text import BadCellError, TextFile, quoted
from rackpulse.model.gpus.activity import is_active

INSTANCES = "MIG instances"
OWN_METRICS = ("state", "nvlink_fabric", "processes", "mig_instances")
"""The fields of `GpuReading` that a report gives, and `--query-gpu` does not."""

_LINK = "pci/gpu link info"
_REASONS = {
    "gpu_idle": "idle",
    "applications_clocks_setting": "applications clocks setting",
    "sw_power_cap": "sw power cap",
    "hw_slowdown": "hw slowdown",
    "hw_thermal_slowdown": "hw slowdown/hw thermal slowdown",
    "hw_power_brake_slowdown": "hw slowdown/hw power brake slowdown",
    "sync_boost": "sync boost",
    "sw_thermal_slowdown": "sw thermal slowdown",
    "display_clock_setting": "display clock setting",
}
_PATHS: dict[str, tuple[str, ...]] = {
    "utilization.gpu": ("utilization/gpu",),
    "utilization.memory": ("utilization/memory",),
    "memory.used": ("fb memory usage/used",),
    "memory.total": ("fb memory usage/total",),
    "memory.reserved": ("fb memory usage/reserved",),
    "temperature.gpu": ("temperature/gpu current temp",),
    "temperature.memory": ("temperature/memory current temp",),
    "temperature.gpu.tlimit": ("temperature/gpu t.limit temp", "temperature/gpu current t.limit temp"),
    "power.draw": ("gpu power readings/power draw", "power readings/power draw"),
    "power.draw.average": ("gpu power readings/average power draw",),
    "power.draw.instant": ("gpu power readings/instantaneous power draw",),
    "enforced.power.limit": (
        "gpu power readings/current power limit",
        "gpu power readings/gpu ceiling power limit/current power limit",
        "power readings/enforced power limit",
    ),
    "clocks.current.sm": ("clocks/sm",),
    "clocks.current.memory": ("clocks/memory",),
    "clocks.max.sm": ("max clocks/sm",),
    **{
        f"clocks_event_reasons.{name}": (f"clocks event reasons/{path}", f"clocks throttle reasons/{path}")
        for name, path in _REASONS.items()
    },
    "clocks_event_reasons_counters.sw_power_cap": ("clocks event reasons counters/sw power capping",),
    "clocks_event_reasons_counters.sw_thermal_slowdown": (
        "clocks event reasons counters/sw thermal slowdown",
    ),
    "remapped_rows.correctable": ("remapped rows/correctable error",),
    "remapped_rows.uncorrectable": ("remapped rows/uncorrectable error",),
    "remapped_rows.pending": ("remapped rows/pending",),
    "remapped_rows.failure": ("remapped rows/remapping failure occurred",),
    "retired_pages.single_bit_ecc.count": ("retired pages/single bit ecc",),
    "retired_pages.double_bit.count": ("retired pages/double bit ecc",),
    "retired_pages.pending": ("retired pages/pending page blacklist", "retired pages/pending"),
    "pcie.link.gen.current": (f"{_LINK}/pcie generation/current",),
    "pcie.link.gen.max": (f"{_LINK}/pcie generation/max",),
    "pcie.link.width.current": (f"{_LINK}/link width/current",),
    "pcie.link.width.max": (f"{_LINK}/link width/max",),
    "pcie.replays": ("pci/replays since reset",),
}
"""For each field of `--query-gpu`, the paths at which different drivers print the same value."""
_ECC_LAYOUTS = {
    "corrected": [("sram correctable", "dram correctable"), ("single bit/total",)],
    "uncorrected": [
        ("sram uncorrectable parity", "sram uncorrectable sec-ded", "dram uncorrectable"),
        ("sram uncorrectable", "dram uncorrectable"),
        ("double bit/total",),
    ],
}
"""The lines that add up to each total, as different drivers and GPUs divide it."""
_ACTION = re.compile(r"none|(?!.*(error|requires)).*\b(reset|reboot|drain|recover)\b.*", re.IGNORECASE)
_VITAL_SIGNS = ("temperature.gpu", "clocks.current.sm")


@lru_cache(4096)
def _parsed(parser: Parser, text: str) -> Any:
    """Parse one value. It is cached, since most values repeat from one report to the next."""
    return parser([text], "")[0]


class GpuSectionReader:
    def __init__(self, file: TextFile, section: GpuSection, unknown: list[ReportLine]) -> None:
        """`unknown` collects the lines with words instead of a value, where the driver prints its errors."""
        self._file, self._section, self._unknown = file, section, unknown

    def read(self) -> dict[str, Any]:
        """The GPU's values, by the names of `--query-gpu`, `OWN_METRICS` and `INSTANCES`."""
        degrees = self._value(PARSERS["temperature.gpu"], "temperature/gpu slowdown temp")
        slowdown_c = degrees if degrees and degrees > 0 else None
        row = {
            BUS_ID: self._section.address,
            UUID: self._value(PARSERS[UUID], "gpu uuid"),
            MODEL: self._value(PARSERS[MODEL], "product name"),
            SLOWDOWN: slowdown_c,
            INSTANCES: self._instances(),
            "state": self._state(),
        }
        if row["state"] == "lost":
            return row
        row |= {name: self._value(PARSERS[name], *paths) for name, paths in _PATHS.items()}
        if slowdown_c is not None and row["temperature.gpu"] is not None:  # GPUs before Ada give no margin.
            row["temperature.gpu.tlimit"] = slowdown_c - row["temperature.gpu"]
        for period, kind in product(("volatile", "aggregate"), _ECC_LAYOUTS):
            row[f"ecc.errors.{kind}.{period}.total"] = self._ecc_errors(period, kind)
        return row | {
            "gpu_recovery_action": self._recovery_action(),
            "nvlink_fabric": self._fabric_fault(),
            "processes": self._processes(is_busy=is_active(row["utilization.gpu"])),
            "mig_instances": self._mig_instances(),
        }

    def _instances(self) -> list[dict[str, Any]]:
        """Each GPU instance as fields of `MigReading`. All its MIG devices show its whole memory."""
        ids = self._of_mig_devices(COUNT, "gpu instance id")
        sms = self._of_mig_devices(COUNT, "device attributes/shared/multiprocessor count")
        size = PARSERS["memory.used"]
        used_bytes = self._of_mig_devices(size, "fb memory usage/used", "shared fb memory usage/used")
        total_bytes = self._of_mig_devices(size, "fb memory usage/total", "shared fb memory usage/total")
        instances = []
        for instance in dict.fromkeys(one for one in ids if one is not None):
            first = ids.index(instance)
            memory = {"mem_used_bytes": used_bytes[first], "mem_total_bytes": total_bytes[first]}
            counts = [count for one, count in zip(ids, sms, strict=True) if one == instance]
            sm_count = None if None in counts else sum(counts)
            instances.append({"gpu_instance": instance, "sms": sm_count, **memory})
        return instances

    def _value(self, parser: Parser, *paths: str) -> Any:
        for path in paths:
            if entries := self._section.entries.get(path):
                return self._parse(parser, entries[0])
        return None

    def _of_mig_devices(self, parser: Parser, *paths: str) -> list[Any]:
        """One value for each MIG device. All are None if a line is missing, as they cannot be matched up."""
        count = len(self._section.texts("mig device/gpu instance id"))
        entries = [entry for path in paths for entry in self._section.entries.get(f"mig device/{path}", ())]
        return [self._parse(parser, entry) for entry in entries] if len(entries) == count else [None] * count

    def _parse(self, parser: Parser, entry: ReportLine) -> Any:
        try:
            return _parsed(parser, entry.text)
        except BadCellError as error:
            if re.search(r"\d", entry.text):
                reason = str(error).partition(";")[0]  # Drop the advice on spreadsheets.
                message = f"{entry.label} {quoted(entry.text)} {reason}; correct it, or make it N/A"
                raise self._file.error(entry.line, message) from None
            self._unknown.append(entry)
            return None

    def _fabric_fault(self) -> str | None:
        """The NVLink fabric's fault, if any. Its health is not read, so the result is never `ok`."""
        state = "".join(self._section.texts("fabric/state")).lower()
        status = "".join(self._section.texts("fabric/status")).lower()
        if state == "completed":
            return None if status in ("success", "n/a", "") else "failed"
        return {"not started": "not started", "in progress": "joining"}.get(state)

    def _state(self) -> str:
        texts = {entry.text.lower() for entries in self._section.entries.values() for entry in entries}
        vital = {text.lower() for name in _VITAL_SIGNS for text in self._section.texts(*_PATHS[name])}
        if "gpu is lost" in texts or vital == {"unknown error"}:
            return "lost"
        return "reset required" if "gpu requires reset" in texts else "ok"

    def _ecc_errors(self, period: str, kind: str) -> int | None:
        """The total in the first layout that has all its counts. A partial sum would be too low."""
        for parts in _ECC_LAYOUTS[kind]:
            counts = [self._value(COUNT, f"ecc errors/{period}/{part}") for part in parts]
            if None not in counts:
                return int(sum(counts))
        return None

    def _recovery_action(self) -> Any:
        for entry in self._section.entries.get("gpu recovery action", ()):
            if _ACTION.fullmatch(entry.text):
                return _parsed(PARSERS["gpu_recovery_action"], entry.text)
            if not is_absent(entry.text):  # It may be an error message rather than an action.
                self._unknown.append(entry)
        # Older drivers have two flags in its place.
        reset = self._value(YES, "gpu reset status/reset required")
        drain = self._value(YES, "gpu reset status/drain and reset recommended")
        return "reset" if reset else "drain and reset" if drain else None if reset is None else "none"

    def _processes(self, is_busy: bool) -> int | None:
        if self._section.texts("processes") == ["None"]:
            return None if is_busy else 0  # A container does not see the processes outside it.
        section = self._section
        has_ended = section.is_closed or section.has_blank_end or "capabilities" in section.entries
        return (self._count_ids("processes/process id") or None) if has_ended else None

    def _mig_instances(self) -> int | None:
        is_on = self._section.texts("mig mode/current") == ["Enabled"]
        return self._count_ids("mig device/gpu instance id") if is_on else None

    def _count_ids(self, path: str) -> int | None:
        ids = set(self._section.texts(path))
        return len(ids) if all(map(str.isdigit, ids)) else None
