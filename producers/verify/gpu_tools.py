"""Runs NVIDIA's and AMD's tools, and converts their values to the names and units of our readings."""

import csv
import json
import re
from collections.abc import Iterator, Mapping

from rackpulse.config.agent import AgentSettings
from rackpulse.model.catalogue import GPU
from rackpulse.model.units import MILLI
from rackpulse.producers.verify.values import MIB, ToolValue, ask_tool

# For each of a tool's values: our field, the factor to our unit, and the tolerance in the tool's unit.
_Fields = Mapping[str, tuple[str, int, float]]
NVIDIA_SMI_FIELDS: _Fields = {
    "utilization.gpu": ("util_pct", 1, 10),
    "utilization.memory": ("mem_util_pct", 1, 10),
    "memory.used": ("mem_used_bytes", MIB, 1),
    "memory.reserved": ("mem_reserved_bytes", MIB, 1),
    "memory.total": ("mem_total_bytes", MIB, 1),
    "temperature.gpu": ("temp_c", 1, 2),
    "temperature.memory": ("mem_temp_c", 1, 2),
    "temperature.gpu.tlimit": ("temp_margin_c", 1, 2),
    "power.draw": ("power_mw", MILLI, 20),
    "power.draw.instant": ("power_instant_mw", MILLI, 60),
    "enforced.power.limit": ("power_limit_mw", MILLI, 0.01),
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
_ROCM_SMI_FIELDS: _Fields = {
    "GPU use (%)": ("util_pct", 1, 10),
    "VRAM Total Used Memory (B)": ("mem_used_bytes", 1, MIB),
    "VRAM Total Memory (B)": ("mem_total_bytes", 1, 0),
    "Temperature (Sensor junction) (C)": ("temp_c", 1, 2),
    "Temperature (Sensor edge) (C)": ("edge_temp_c", 1, 2),
    "Temperature (Sensor memory) (C)": ("mem_temp_c", 1, 2),
    "Average Graphics Package Power (W)": ("power_mw", MILLI, 20),
    "Current Socket Graphics Package Power (W)": ("power_mw", MILLI, 60),
    "Max Graphics Package Power (W)": ("power_limit_mw", MILLI, 0.5),
    "sclk clock speed:": ("sm_clock_mhz", 1, 100),
    "mclk clock speed:": ("mem_clock_mhz", 1, 100),
}
_ROCM_SMI_FLAGS = (
    *("--showbus", "--showuse", "--showtemp", "--showpower", "--showmaxpower", "--showclocks"),
    *("--showmeminfo", "vram", "--json"),
)
_AMD_SMI_FIELDS: _Fields = {
    "busy": ("util_pct", 1, 10),
    "memory_busy": ("mem_util_pct", 1, 10),
    "heat": ("temp_c", 1, 2),
    "power": ("power_mw", MILLI, 60),
    "limit": ("power_limit_mw", MILLI, 1),
    "used": ("mem_used_bytes", MIB, 1),
    "total": ("mem_total_bytes", MIB, 1),
}
# A GPU's two lines in the table that amd-smi prints without arguments. Its MB are MiB.
_AMD_SMI_GPU = re.compile(
    r"^\| (?P<pci>\w{4,8}:\w\w:\w\w\.\d) [^|\n]*\| (?P<memory_busy>\S+)(?: %)? +(?P<heat>\S+)"
    r"[^|\n]*? (?:(?P<power>\d+)/(?P<limit>\d+) W )?\|\n"
    r"\|(?P<mode>[^|\n]*)\| (?P<busy>\S+)[^|\n]*? (?:(?P<used>\d+)/(?P<total>\d+) MB )?\|",
    re.MULTILINE,
)
_SPLIT_MODE = re.compile(r"\b[DTQC]PX\b")
_NUMBER = re.compile(r"\(?(-?\d+(?:\.\d+)?)(?:Mhz\))?")
_NEVER_ZERO = ("power_mw", "power_limit_mw")  # The tools print 0 for the second die of an MI250.


def read_nvidia_smi(settings: AgentSettings) -> Iterator[ToolValue]:
    # One field that it does not know would fail the whole query.
    known = ask_tool("nvidia-smi", "--help-query-gpu")
    names = [name for name in NVIDIA_SMI_FIELDS if f'"{name}"' in known]
    query = f"--query-gpu={','.join(['index', 'uuid', 'pci.bus_id', *names])}"
    table = ask_tool("nvidia-smi", query, "--format=csv,noheader,nounits")
    for row in csv.reader(table.splitlines(), skipinitialspace=True):
        if len(row) != 3 + len(names):
            raise OSError(f"nvidia-smi failed: {', '.join(row)}")
        index, uuid, address, *cells = row
        if not settings.excludes(f"gpu{index}", uuid, address, address[4:].lower()):
            yield ToolValue(GPU, f"GPU {index}", "uuid", uuid)
            yield from _numbers(f"GPU {index}", dict(zip(names, cells, strict=True)), NVIDIA_SMI_FIELDS)


def read_rocm_smi(settings: AgentSettings) -> Iterator[ToolValue]:
    answer = ask_tool("rocm-smi", *_ROCM_SMI_FLAGS)
    gpus = json.loads(answer[answer.index("{") :])  # Warnings may come first.
    texts = {gpu["PCI Bus"].lower(): gpu for name, gpu in gpus.items() if name.startswith("card")}
    return _amd_values(settings, texts, _ROCM_SMI_FIELDS)


def read_amd_smi(settings: AgentSettings) -> Iterator[ToolValue]:
    if not (gpus := [gpu.groupdict() for gpu in _AMD_SMI_GPU.finditer(ask_tool("amd-smi"))]):
        raise OSError("amd-smi prints no table of GPUs; before ROCm 7, use rocm-smi")
    for gpu in gpus:
        if _SPLIT_MODE.search(gpu["mode"]):  # These may be the first partition's, and ours are the GPU's.
            gpu |= dict.fromkeys(["busy", "used", "total"], "")
    return _amd_values(settings, {gpu["pci"].lower(): gpu for gpu in gpus}, _AMD_SMI_FIELDS)


def _amd_values(
    settings: AgentSettings, texts: Mapping[str, Mapping[str, str | None]], fields: _Fields
) -> Iterator[ToolValue]:
    """GPUs are matched by address, since each tool has its own order, and also numbers partitions."""
    from rackpulse.producers.gpu.amd.identity import identify_gpus

    ours = {gpu.pci: gpu for gpu in identify_gpus(settings)}
    for pci, cells in texts.items():
        gpu = ours.get(pci)
        is_partition = not gpu and f"{pci[:-1]}0" in ours
        if not is_partition and not (gpu and gpu.is_excluded(settings)):
            known = {name: text for name, text in cells.items() if text and not text.startswith("-")}
            values = _numbers(gpu.label if gpu else f"GPU {pci}", known, fields)
            yield from (one for one in values if one.value or one.field not in _NEVER_ZERO)


def _numbers(device: str, cells: Mapping[str, str | None], fields: _Fields) -> Iterator[ToolValue]:
    for name, (field, unit, tolerance) in fields.items():
        if number := _NUMBER.fullmatch(cells.get(name) or ""):
            yield ToolValue(GPU, device, field, float(number[1]) * unit, tolerance * unit)
