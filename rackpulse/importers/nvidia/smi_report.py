"""Imports the text or XML of `nvidia-smi -q`: one report, or several in a row."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.nvidia import smi_xml
from rackpulse.importers.nvidia.smi_fields import BUS_ID, INDEX, TIME, UUID, to_metrics
from rackpulse.importers.nvidia.smi_log import add_inventory, first_rows, gpu_log, named_gpus, range_notes
from rackpulse.importers.nvidia.smi_report_fields import INSTANCES, OWN_METRICS, GpuSectionReader
from rackpulse.importers.nvidia.smi_text import BANNER, GPU_HEADING, ReportLine, SmiReport, find_reports
from rackpulse.importers.text import BadCellError, TextFile, count_notes, line_notes, quoted
from rackpulse.importers.times import to_utc_us, zone_note
from rackpulse.model import MigReading
from rackpulse.system.errors import RackpulseError

NAME = "a report of nvidia-smi -q"

_WHOLE_TEXT = (
    "nvidia-smi -q prints, from its Timestamp to the empty line after the last GPU, with its indents and "
    "with no prefix on the lines"
)
_WHOLE_XML = "nvidia-smi -q -x prints, with its timestamp and its GPUs, up to </nvidia_smi_log>"


def recognises(file: TextFile) -> bool:
    return any(BANNER in line or smi_xml.ROOT in line or GPU_HEADING.fullmatch(line) for line in file.head)


def read(file: TextFile, options: ImportOptions) -> Contents:
    notes = [zone_note(options.zone)]
    lines = file.with_progress(file.lines)
    if any(smi_xml.ROOT in line for line in file.head):
        reports = _whole_reports(file, smi_xml.find_reports(file, lines), _WHOLE_XML, notes)
    else:
        reports = _whole_reports(file, find_reports(lines), _WHOLE_TEXT, notes)
    rows = _read_rows(file, reports, notes)
    columns: dict[str, list[Any]] = {name: [row.get(name) for row in rows] for name in set().union(*rows)}
    metrics = to_metrics(columns) | {name: columns[name] for name in OWN_METRICS if name in columns}
    values = {name: column for name, column in metrics.items() if set(column) != {None}}
    if values == {"state": ["ok"] * len(rows)}:
        raise RackpulseError(f"{file.path} has no readings; save the output of nvidia-smi -q without -d")
    gpu_ids = {row: gpu for row, gpu in enumerate(named_gpus(columns, len(rows))) if gpu}
    times_us = _times_us(file, columns[TIME], columns[BUS_ID], options)
    firsts = first_rows(gpu_ids, times_us)
    log = gpu_log(firsts, gpu_ids, times_us, values)
    for row, (uuid, device) in gpu_ids.items():
        if instances := columns[INSTANCES][row]:
            log.instances[row] = [MigReading(times_us[row], uuid, device=device, **one) for one in instances]
    repeats = {"Readings skipped because their GPU has another in that second": len(rows) - len(firsts)}
    notes += add_inventory(log, columns) + count_notes(repeats) + range_notes(values)
    return Contents(file.path, "GPU reading", gpu_logs=[log], notes=notes)


def _whole_reports(
    file: TextFile, reports: Iterable[SmiReport], what_to_save: str, notes: list[str]
) -> Iterator[SmiReport]:
    """Skip truncated reports: one may end inside a number, and its missing GPUs would look lost."""
    cut_off, partial, is_any_whole = [], [], False
    for report in reports:
        if not report.is_whole:
            cut_off.append(report.line)
            continue
        if report.attached and len(report.sections) < report.attached:
            partial.append(report.line)
        is_any_whole = True
        yield report
    if not is_any_whole:
        raise file.error(cut_off[0] if cut_off else 1, f"no report is whole; save all that {what_to_save}")
    notes += line_notes("Reports skipped because they are cut off", cut_off)
    notes += line_notes("Reports that lack some GPUs", partial)


def _read_rows(file: TextFile, reports: Iterable[SmiReport], notes: list[str]) -> list[dict[str, Any]]:
    """A row for each GPU of each report, with the time's line and the GPU's index added."""
    rows = []
    unknown: list[ReportLine] = []
    uuids: set[Any] = set()
    for report in reports:
        new = []
        for place, section in enumerate(report.sections):
            # Only a report of every GPU shows the index. `Minor Number` is a different numbering.
            index = str(place) if report.has_every_gpu else None
            new.append(GpuSectionReader(file, section, unknown).read() | {TIME: report.time, INDEX: index})
        new_uuids = {row[UUID] for row in new if row[UUID]}
        if report.has_every_gpu and uuids and new_uuids and uuids.isdisjoint(new_uuids):
            fix = "import one file for each node, with its --node"
            raise file.error(report.line, f"this report has no GPU of those before it; {fix}")
        uuids |= new_uuids
        rows += new
    if unknown:
        first = min(unknown)
        notes.append(
            f"Values that are not understood, stored as NULL: {len(set(unknown)):,}, the first being "
            f"{quoted(first.text)} on line {first.line}."
        )
    indexes = {row[BUS_ID]: row[INDEX] for row in rows if row[INDEX]}
    for row in rows:
        row[INDEX] = row[INDEX] or indexes.get(row[BUS_ID])
    return rows


def _times_us(file: TextFile, times: list[ReportLine], gpus: list[str], options: ImportOptions) -> list[int]:
    with file.locating_errors(times[0].label, [time.text for time in times], [time.line for time in times]):
        cells = [_iso_time(row, time.text) for row, time in enumerate(times)]
        times_us, _ = to_utc_us(cells, gpus, options.zone, options.date_order)
    return times_us


def _iso_time(row: int, text: str) -> str:
    try:
        return datetime.strptime(text, "%a %b %d %H:%M:%S %Y").isoformat()  # noqa: DTZ007
    except ValueError:
        raise BadCellError(row, "is not a time such as Wed Jul 31 11:22:39 2024") from None
