"""The fields of `nvidia-smi --query-gpu`, and the metric that each one gives."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rackpulse.importers.numbers import Quantity, convert_cells
from rackpulse.model.gpus.xid_lines import short_pci_address
from rackpulse.model.readings.base import wire_text
from rackpulse.model.readings.gpu import NO_WORK
from rackpulse.model.units import MILLI

Parser = Callable[[Sequence[str], str], Sequence[Any]]
"""Converts a column's cells, given the unit in its header."""

TIME = "timestamp"
INDEX, UUID, BUS_ID, HOST, MODEL = "index", "uuid", "pci.bus_id", "hostname", "name"
SLOWDOWN = "slowdown temperature"  # Only `nvidia-smi -q` has it.


def _text(convert: Callable[[str], object]) -> Parser:
    return lambda cells, _: convert_cells(cells, convert)


def _matching(pattern: str, kind: str, convert: Callable[[str], object]) -> Parser:
    def check(cell: str) -> object:
        if not re.fullmatch(pattern, cell, re.IGNORECASE | re.ASCII):
            raise ValueError(f"is not {kind}; check the columns' names")
        return convert(cell)

    return _text(check)


COUNT = Quantity({"": 1})
_LANES = Quantity({"": 1, "x": 1})
_PERCENT = Quantity({"%": 1}, greatest=100)
_BYTES = Quantity({"MiB": 2**20, "GiB": 2**30, "KiB": 2**10, "B": 1})
_DEGREES = Quantity({"C": 1, "°C": 1, "\ufffdC": 1}, greatest=200)
_POWER = Quantity({"W": MILLI, "mW": 1}, is_whole=False, greatest=10_000 * MILLI)
_CLOCK = Quantity({"MHz": 1}, greatest=20_000)
_DURATION = Quantity({"us": 10**3, "ms": 10**6, "s": 10**9})
_MASK = _matching(r"0x0*[0-9a-f]{1,15}|0", "a mask such as 0x4", lambda cell: int(cell, 16))
YES = _matching(
    "yes|no|active|not active|true|false|1|0",
    "Yes, No, Active or Not Active",
    lambda cell: int(cell.lower() in ("yes", "active", "true", "1")),
)
_ACTION = _text(lambda cell: wire_text(cell.lower().replace("p2p", "peer traffic")))  # The agent's wording.

_METRICS: dict[str, tuple[str, Parser]] = {
    "utilization.gpu": ("util_pct", _PERCENT),
    "utilization.memory": ("mem_util_pct", _PERCENT),
    "memory.used": ("mem_used_bytes", _BYTES),
    "memory.total": ("mem_total_bytes", _BYTES),
    "memory.reserved": ("mem_reserved_bytes", _BYTES),
    "temperature.gpu": ("temp_c", _DEGREES),
    "temperature.memory": ("mem_temp_c", _DEGREES),
    "temperature.gpu.tlimit": ("temp_margin_c", _DEGREES),
    "power.draw": ("power_mw", _POWER),
    "power.draw.average": ("power_mw", _POWER),
    "power.draw.instant": ("power_instant_mw", _POWER),
    "enforced.power.limit": ("power_limit_mw", _POWER),
    "power.limit": ("power_limit_mw", _POWER),
    "clocks.current.sm": ("sm_clock_mhz", _CLOCK),
    "clocks.max.sm": ("sm_clock_top_mhz", _CLOCK),
    "clocks.current.memory": ("mem_clock_mhz", _CLOCK),
    "clocks_event_reasons.active": ("held_back_bits", _MASK),
    "clocks_event_reasons_counters.sw_power_cap": ("power_capped_ns", _DURATION),
    "clocks_event_reasons_counters.sw_thermal_slowdown": ("heat_capped_ns", _DURATION),
    "ecc.errors.corrected.volatile.total": ("ecc_corrected", COUNT),
    "ecc.errors.uncorrected.volatile.total": ("ecc_uncorrected", COUNT),
    "ecc.errors.corrected.aggregate.total": ("ecc_corrected_lifetime", COUNT),
    "ecc.errors.uncorrected.aggregate.total": ("ecc_uncorrected_lifetime", COUNT),
    "remapped_rows.correctable": ("rows_remapped_corrected", COUNT),
    "remapped_rows.uncorrectable": ("rows_remapped_uncorrected", COUNT),
    "remapped_rows.pending": ("remap_pending", YES),
    "remapped_rows.failure": ("remap_failed", YES),
    "retired_pages.pending": ("retirement_pending", YES),
    "gpu_recovery_action": ("recovery_action", _ACTION),
    "pcie.link.gen.gpucurrent": ("pcie_gen", COUNT),
    "pcie.link.gen.current": ("pcie_gen", COUNT),
    "pcie.link.gen.max": ("pcie_gen_top", COUNT),
    "pcie.link.width.current": ("pcie_width", _LANES),
    "pcie.link.width.max": ("pcie_width_top", _LANES),
    "pcie.replays": ("pcie_replays", COUNT),  # It cannot be queried, but dmon and `-q` print it.
}
"""Where several fields give one metric, the first that has a value counts."""
_REASON_BITS = {
    "clocks_event_reasons.gpu_idle": 0x1,
    "clocks_event_reasons.applications_clocks_setting": 0x2,
    "clocks_event_reasons.sw_power_cap": 0x4,
    "clocks_event_reasons.hw_slowdown": 0x8,
    "clocks_event_reasons.sync_boost": 0x10,
    "clocks_event_reasons.sw_thermal_slowdown": 0x20,
    "clocks_event_reasons.hw_thermal_slowdown": 0x40,
    "clocks_event_reasons.hw_power_brake_slowdown": 0x80,
    "clocks_event_reasons.display_clock_setting": 0x100,
}
_POWER_AND_HEAT = 0x4 | 0x8 | 0x20
_RETIRED_PAGES = ("retired_pages.single_bit_ecc.count", "retired_pages.double_bit.count")

MEASUREMENTS: dict[str, Parser] = (
    {name: parser for name, (_, parser) in _METRICS.items()}
    | dict.fromkeys(_REASON_BITS, YES)
    | dict.fromkeys(_RETIRED_PAGES, COUNT)
)
"""The fields that are readings, and do not merely identify a row."""
PARSERS: dict[str, Parser] = {
    INDEX: _matching(r"\d{1,2}([.,]0+)?", "a GPU's index", lambda cell: str(int(re.split("[.,]", cell)[0]))),
    UUID: _matching(r"GPU-[\w-]{1,64}", "a GPU's UUID", str),
    BUS_ID: _matching(r"[0-9a-f]{4,8}(:[0-9a-f]{2}){2}(\.\d)?", "a PCI address", short_pci_address),
    HOST: _text(str),
    MODEL: _text(wire_text),
} | MEASUREMENTS
KNOWN = {TIME, *PARSERS}

_ALIASES = {
    "gpu_uuid": UUID,
    "gpu_bus_id": BUS_ID,
    "gpu_name": MODEL,
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
    "gpu.power.draw.average": "power.draw.average",
    "gpu.power.draw.instant": "power.draw.instant",
    "gpu.power.current_limit": "enforced.power.limit",
    "gpu.power.requested_limit": "power.limit",
    "remapped_rows.sbe": "remapped_rows.correctable",
    "remapped_rows.dbe": "remapped_rows.uncorrectable",
    "retired_pages.sbe": _RETIRED_PAGES[0],
    "retired_pages.dbe": _RETIRED_PAGES[1],
}


def _letters(name: str) -> str:
    """The name without what varies between drivers and spreadsheets."""
    return re.sub(r"[\W_]", "", name.lower()).replace("throttlereasons", "eventreasons")


_BY_LETTERS = {_letters(name): name for name in KNOWN} | {_letters(a): name for a, name in _ALIASES.items()}


class SmiHeading(NamedTuple):
    name: str
    """nvidia-smi's main name for a field that is read, and otherwise the name as it was written."""
    unit: str


def parse_heading(cell: str) -> SmiHeading:
    name, _, unit = cell.replace("(", "[").partition("[")
    return SmiHeading(_BY_LETTERS.get(_letters(name), name.strip()), re.sub(r"[\s\])]", "", unit))


def to_metrics(columns: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
    """Convert columns named by nvidia-smi's fields into columns named by those of `GpuReading`."""
    sources = [(metric, columns[name]) for name, (metric, _) in _METRICS.items() if name in columns]
    if "power.draw.instant" in columns:  # Up to the A100, power.draw means this.
        sources.append(("power_mw", columns["power.draw.instant"]))
    if flags := {bit: columns[name] for name, bit in _REASON_BITS.items() if name in columns}:
        masks = [_mask(dict(zip(flags, row, strict=True))) for row in zip(*flags.values(), strict=True)]
        sources.append(("held_back_bits", masks))
    if all(name in columns for name in _RETIRED_PAGES):
        pairs = zip(*(columns[name] for name in _RETIRED_PAGES), strict=True)
        sources.append(("pages_retired", [None if None in pair else sum(pair) for pair in pairs]))
    metrics: dict[str, list[Any]] = {}
    for metric, values in sources:
        pairs = zip(metrics.get(metric, values), values, strict=True)
        metrics[metric] = [value if preferred is None else preferred for preferred, value in pairs]
    return metrics


def skipped_columns(names: Sequence[str]) -> list[str]:
    """The columns that are not imported. One kind of retired pages alone would understate the total."""
    unusable = () if set(_RETIRED_PAGES) <= set(names) else _RETIRED_PAGES
    return [name for name in names if name not in KNOWN or name in (HOST, *unusable)]


def _mask(flags: Mapping[int, int | None]) -> int | None:
    """The throttle reasons as a bit mask. None if the flags are too few to show that nothing throttled."""
    known = sum(bit for bit, flag in flags.items() if flag is not None)
    active = sum(bit for bit, flag in flags.items() if flag)
    return active if active & ~NO_WORK or known & _POWER_AND_HEAT == _POWER_AND_HEAT else None
