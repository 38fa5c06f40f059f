"""Runs AMD's tools, and converts their values to the names and units of our readings."""

import json
import re
from collections.abc import Iterator, Mapping

from rackpulse.config.agent import AgentSettings
from rackpulse.model.catalogue import GPU
from rackpulse.model.readings import MILLI
from rackpulse.producers.verify.values import ToolValue, ask_tool

_MIB = 2**20
# For each of a tool's values: our field, the factor to our unit, and the tolerance in the tool's unit.
_Fields = Mapping[str, tuple[str, int, float]]
_ROCM_SMI_FIELDS: _Fields = {
    "GPU use (%)": ("util_pct", 1, 10),
    "VRAM Total Used Memory (B)": ("mem_used_bytes", 1, _MIB),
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
    "used": ("mem_used_bytes", _MIB, 1),
    "total": ("mem_total_bytes", _MIB, 1),
}
# A card's two lines in the table that amd-smi prints without arguments. Its MB are MiB.
_AMD_SMI_CARD = re.compile(
    r"^\| (?P<pci>\w{4,8}:\w\w:\w\w\.\d) [^|\n]*\| (?P<memory_busy>\S+)(?: %)? +(?P<heat>\S+)"
    r"[^|\n]*? (?:(?P<power>\d+)/(?P<limit>\d+) W )?\|\n"
    r"\|(?P<mode>[^|\n]*)\| (?P<busy>\S+)[^|\n]*? (?:(?P<used>\d+)/(?P<total>\d+) MB )?\|",
    re.MULTILINE,
)
_SPLIT_MODE = re.compile(r"\b[DTQC]PX\b")
_NUMBER = re.compile(r"\(?(\d+(?:\.\d+)?)(?:Mhz\))?")
_NEVER_ZERO = ("power_mw", "power_limit_mw")  # The tools print 0 for the second die of an MI250.


def read_rocm_smi(settings: AgentSettings) -> Iterator[ToolValue]:
    answer = ask_tool("rocm-smi", *_ROCM_SMI_FLAGS)
    cards = json.loads(answer[answer.index("{") :])  # Warnings may come first.
    texts = {card["PCI Bus"].lower(): card for name, card in cards.items() if name.startswith("card")}
    return _values(settings, texts, _ROCM_SMI_FIELDS)


def read_amd_smi(settings: AgentSettings) -> Iterator[ToolValue]:
    if not (cards := [card.groupdict() for card in _AMD_SMI_CARD.finditer(ask_tool("amd-smi"))]):
        raise OSError("amd-smi prints no table of cards; before ROCm 7, use rocm-smi")
    for card in cards:
        if _SPLIT_MODE.search(card["mode"]):  # These may be the first partition's, and ours are the card's.
            card |= dict.fromkeys(["busy", "used", "total"], "")
    return _values(settings, {card["pci"].lower(): card for card in cards}, _AMD_SMI_FIELDS)


def _values(
    settings: AgentSettings, texts: Mapping[str, Mapping[str, str | None]], fields: _Fields
) -> Iterator[ToolValue]:
    """Cards are matched by address, since each tool has its own order, and also numbers partitions."""
    from rackpulse.producers.gpu.amd.identity import identify_cards

    ours = {card.pci: card for card in identify_cards(settings)}
    for pci, of_card in texts.items():
        card = ours.get(pci)
        is_partition = not card and f"{pci[:-1]}0" in ours
        if is_partition or (card and card.is_excluded(settings)):
            continue
        for name, (field, unit, tolerance) in fields.items():
            number = _NUMBER.fullmatch(of_card.get(name) or "")
            if number and (float(number[1]) or field not in _NEVER_ZERO):
                label = card.label if card else f"GPU {pci}"
                yield ToolValue(GPU, label, field, float(number[1]) * unit, tolerance * unit)
