"""Parses the XML of `nvidia-smi -q -x` into reports, with each value under its path in the text format."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rackpulse.importers.nvidia.smi_text import GPU_HEADING, GpuSection, ReportLine, SmiReport
from rackpulse.importers.text import TextFile, quoted
from rackpulse.model.gpus.xid_lines import short_pci_address

ROOT = "<nvidia_smi_log>"

_END = "</nvidia_smi_log>"
_PROCESS_NAME = re.compile(r"<process_name>.{0,8192}?</process_name>")
"""Process names are removed before parsing, since any user can choose one that breaks the XML."""
_REASON = re.compile(r"^clocks_(event|throttle)_reason(s_counters)?_")
_MAX_DEPTH = 6
_LABELS = {
    "uuid": "gpu uuid",
    "current_mig": "current",
    "mig_devices": "",
    "process_info": "",
    "pid": "process id",
    "pci_gpu_link_info": "gpu link info",
    "pcie_gen": "pcie generation",
    "link_widths": "link width",
    **dict.fromkeys(["max_link_gen", "max_link_width"], "max"),
    **dict.fromkeys(["current_link_gen", "current_link_width"], "current"),
    "replay_counter": "replays since reset",
    "gpu_idle": "idle",
    "hw_thermal_slowdown": "hw slowdown/hw thermal slowdown",
    "hw_power_brake_slowdown": "hw slowdown/hw power brake slowdown",
    "display_clocks_setting": "display clock setting",
    "clocks_event_reasons_counters_sw_power_cap": "sw power capping",
    "sw_therm_slowdown": "sw thermal slowdown",
    "gpu_util": "gpu",
    "memory_util": "memory",
    "sram_uncorrectable_secded": "sram uncorrectable sec-ded",
    "multiple_single_bit_retirement": "single bit ecc",
    "double_bit_retirement": "double bit ecc",
    "retired_count": "",
    "pending_retirement": "pending",
    "remapped_row_corr": "correctable error",
    "remapped_row_unc": "uncorrectable error",
    "remapped_row_pending": "pending",
    "remapped_row_failure": "remapping failure occurred",
    "gpu_temp": "gpu current temp",
    "gpu_temp_tlimit": "gpu t.limit temp",
    "gpu_temp_slow_threshold": "gpu slowdown temp",
    "memory_temp": "memory current temp",
    "instant_power_draw": "instantaneous power draw",
    "sm_clock": "sm",
    "mem_clock": "memory",
}
"""The text format's label for each element with another name. Empty if the text has no such heading."""


def find_reports(file: TextFile, lines: Iterable[str]) -> Iterator[SmiReport]:
    """All reports, including truncated ones. Prompts are skipped, and so is any DOCTYPE and its entities."""
    parts: list[str] = []
    first_line = 0
    for number, line in enumerate(lines, 1):
        for part in re.split(f"({ROOT}|{_END})", line) if "nvidia_smi_log>" in line else [line]:
            if part == ROOT:
                if parts:
                    yield SmiReport(first_line)
                parts, first_line = [part], number
            elif parts:
                parts.append(part)
                if part == _END:
                    yield _report(file, first_line, "".join(parts))
                    parts = []
    if parts:
        yield SmiReport(first_line)


def _report(file: TextFile, first_line: int, document: str) -> SmiReport:
    report, root = SmiReport(first_line), _parse(file, first_line, document)
    for entry in map(_entry, root.iterfind("timestamp")):
        if report.time:
            raise file.error(entry.line, f"the report has a second timestamp, with no {ROOT} before it")
        report.time = entry
    if re.fullmatch(r"\d{1,3}", attached := root.findtext("attached_gpus", "").strip()):
        report.attached = int(attached)
    for gpu in root.iterfind("gpu"):
        address = gpu.get("id", "")
        if not (heading := GPU_HEADING.fullmatch(f"GPU {address}")):
            raise file.error(_entry(gpu).line, f"the GPU's id {quoted(address)} is not a PCI address")
        report.sections.append(section := GpuSection(short_pci_address(heading[1]), is_closed=True))
        _add_values(section, gpu, [])
    return report


def _parse(file: TextFile, first_line: int, document: str) -> Element:
    """The document's tree, with each element's line number added as the attribute `line`."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, attributes | {"line": str(first_line + parser.CurrentLineNumber - 1)})

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(_PROCESS_NAME.sub("", document), True)
    except expat.ExpatError as error:
        message = f"this is not valid XML ({expat.ErrorString(error.code)}); save it again"
        raise file.error(first_line + error.lineno - 1, message) from None
    return builder.close()


def _add_values(section: GpuSection, parent: Element, headings: list[str]) -> None:
    for element in parent:
        labels = [*headings, _label(element.tag)]
        if not len(element):
            entry = _entry(element)
            if labels == ["processes"] and not entry.text:
                entry = entry._replace(text="None")
            section.entries.setdefault("/".join(filter(None, labels)), []).append(entry)
        elif element.tag != "supported_clocks" and len(labels) < _MAX_DEPTH:
            _add_values(section, element, labels)


def _entry(element: Element) -> ReportLine:
    return ReportLine(int(element.attrib["line"]), element.tag, " ".join((element.text or "").split()))


def _label(tag: str) -> str:
    name = tag if tag in _LABELS else _REASON.sub("", tag)
    return _LABELS.get(name, name.replace("_", " "))
