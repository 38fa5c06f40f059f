"""Parses the XML of `nvidia-smi -q -x` into reports, with each value under its path in the text format."""

import re
from collections.abc import Iterable, Iterator
from xml.parsers import expat

from rackpulse.importers.nvidia.smi_text import GPU_HEADING, GpuSection, ReportLine, SmiReport
from rackpulse.importers.text import TextFile, quoted
from rackpulse.model.xid_lines import short_pci_address

ROOT = "<nvidia_smi_log>"

_END = "</nvidia_smi_log>"
_PROCESS_NAME = re.compile(r"<process_name>.{0,8192}?</process_name>")
"""Process names are removed before parsing, since any user can choose one that breaks the XML."""
_REASON = re.compile(r"^clocks_(event|throttle)_reason(s_counters)?_")
_DEEPEST = 8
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
                yield from [SmiReport(first_line)] if parts else []
                parts, first_line = [part], number
            elif parts:
                parts.append(part)
                if part == _END:
                    yield _Builder(file, first_line).parse("".join(parts))
                    parts = []
    yield from [SmiReport(first_line)] if parts else []


class _Builder:
    """Builds one report from expat's events, which unlike an element tree give line numbers."""

    def __init__(self, file: TextFile, first_line: int) -> None:
        self._file, self._report = file, SmiReport(first_line)
        self._tags: list[str] = []
        self._text: list[str] | None = None
        """The text of the open element. None if the element has children."""
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._start, self._end
        self._parser.CharacterDataHandler = self._characters

    def parse(self, document: str) -> SmiReport:
        try:
            self._parser.Parse(_PROCESS_NAME.sub("", document), True)
        except expat.ExpatError as error:
            message = f"this is not valid XML ({expat.ErrorString(error.code)}); save it again"
            raise self._file.error(self._report.line + error.lineno - 1, message) from None
        return self._report

    @property
    def _line(self) -> int:
        return self._report.line + self._parser.CurrentLineNumber - 1

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._tags.append(tag)
        self._text = []
        if self._tags[1:3] == ["gpu"]:
            address = attributes.get("id", "")
            if not (heading := GPU_HEADING.fullmatch(f"GPU {address}")):
                raise self._file.error(self._line, f"the GPU's id {quoted(address)} is not a PCI address")
            self._report.sections.append(GpuSection(short_pci_address(heading[1]), is_closed=True))

    def _characters(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)

    def _end(self, tag: str) -> None:
        if self._text is not None and len(self._tags) <= _DEEPEST:
            self._add(self._tags[1:], ReportLine(self._line, tag, " ".join("".join(self._text).split())))
        self._tags.pop()
        self._text = None

    def _add(self, tags: list[str], entry: ReportLine) -> None:
        match tags:
            case ["timestamp"] if self._report.time:
                raise self._file.error(
                    entry.line, f"the report has a second timestamp, with no {ROOT} before it"
                )
            case ["timestamp"]:
                self._report.time = entry
            case ["attached_gpus"] if re.fullmatch(r"\d{1,3}", entry.text):
                self._report.attached = int(entry.text)
            case ["gpu", "processes"] if not entry.text:
                self._add(tags, entry._replace(text="None"))
            case ["gpu", top, *rest] if top != "supported_clocks":
                path = "/".join(filter(None, map(_label, [top, *rest])))
                self._report.sections[-1].entries.setdefault(path, []).append(entry)


def _label(tag: str) -> str:
    name = tag if tag in _LABELS else _REASON.sub("", tag)
    return _LABELS.get(name, name.replace("_", " "))
