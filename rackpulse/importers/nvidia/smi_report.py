"""Imports the text or XML of `nvidia-smi -q`: one report, or several in a row."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rackpulse.importers.contents import Contents, GpuId, GpuLog, ImportOptions
from rackpulse.importers.nvidia import smi_xml
from rackpulse.importers.nvidia.smi_fields import BUS_ID, INDEX, MODEL, UUID
from rackpulse.importers.nvidia.smi_log import (
    SLOWDOWN,
    forget_placeholder_links,
    gpu_log,
    inventory_of,
    named_gpus,
    range_notes,
)
from rackpulse.importers.nvidia.smi_report_fields import GpuSectionReader
from rackpulse.importers.nvidia.smi_text import BANNER, GPU_HEADING, ReportLine, SmiReport, find_reports
from rackpulse.importers.nvidia.sweeps import first_rows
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


class _GpuRow(NamedTuple):
    time: ReportLine
    address: str
    uuid: str | None
    device: str | None
    """The GPU's index, known if the report lists every GPU. `Minor Number` is a different numbering."""
    metrics: dict[str, Any]
    model: str | None
    slowdown_temp_c: int | None
    instances: list[dict[str, Any]]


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
    names = {name for row in rows for name, value in row.metrics.items() if value is not None}
    if all(row.metrics["state"] == "ok" for row in rows) and names == {"state"}:
        raise RackpulseError(f"{file.path} has no readings; save the output of nvidia-smi -q without -d")
    values = {name: [row.metrics.get(name) for row in rows] for name in sorted(names)}
    gpu_ids, times_us = _gpu_ids(rows), _times_us(file, rows, options)
    firsts = first_rows(gpu_ids, times_us)
    repeats = {"Readings skipped because their GPU has another in that second": len(rows) - len(firsts)}
    log = gpu_log(firsts, gpu_ids, times_us, values)
    _add_parts(log, rows)
    notes += forget_placeholder_links(log) + count_notes(repeats) + range_notes(values)
    return Contents(file.path, "GPU reading", gpu_logs=[log], notes=notes)


def _whole_reports(
    file: TextFile, reports: Iterable[SmiReport], whole: str, notes: list[str]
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
        raise file.error(cut_off[0] if cut_off else 1, f"no report is whole; save all that {whole}")
    notes += line_notes("Reports skipped because they are cut off", cut_off)
    notes += line_notes("Reports that lack some GPUs", partial)


def _read_rows(file: TextFile, reports: Iterable[SmiReport], notes: list[str]) -> list[_GpuRow]:
    rows: list[_GpuRow] = []
    unknown: list[ReportLine] = []
    uuids: set[str] = set()
    for report in reports:
        assert report.time
        new = []
        for place, section in enumerate(report.sections):
            reader, index = GpuSectionReader(file, section), str(place) if report.has_every_gpu else None
            facts = reader.model(), reader.slowdown_temp_c(), reader.instances()
            new.append(_GpuRow(report.time, section.address, reader.uuid(), index, reader.metrics(), *facts))
            unknown += reader.unknown
        its_uuids = {row.uuid for row in new if row.uuid}
        if report.has_every_gpu and uuids and its_uuids and uuids.isdisjoint(its_uuids):
            raise file.error(
                report.line,
                "this report has no GPU of those before it; import one file for each node, with its --node",
            )
        uuids |= its_uuids
        rows += new
    if unknown:
        first = min(unknown)
        notes.append(
            f"Values that are not understood, stored as NULL: {len(set(unknown)):,}, the first being "
            f"{quoted(first.text)} on line {first.line}."
        )
    return rows


def _gpu_ids(rows: Sequence[_GpuRow]) -> dict[int, GpuId]:
    indexes = {row.address: row.device for row in rows if row.device}
    columns: dict[str, Sequence[str | None]] = {
        UUID: [row.uuid for row in rows],
        INDEX: [row.device or indexes.get(row.address) for row in rows],
        BUS_ID: [row.address for row in rows],
    }
    return {row: gpu for row, gpu in enumerate(named_gpus(columns, len(rows))) if gpu}


def _add_parts(log: GpuLog, rows: Sequence[_GpuRow]) -> None:
    facts: dict[str, Sequence[Any]] = {
        MODEL: [row.model for row in rows],
        BUS_ID: [row.address for row in rows],
        SLOWDOWN: [row.slowdown_temp_c for row in rows],
    }
    log.inventory = inventory_of(log, facts)
    for row, (uuid, device) in log.gpu_ids.items():
        if instances := rows[row].instances:
            log.instances[row] = [
                MigReading(log.times_us[row], uuid, device=device, **one) for one in instances
            ]


def _times_us(file: TextFile, rows: Sequence[_GpuRow], options: ImportOptions) -> list[int]:
    try:
        cells = [_iso_time(number, row.time.text) for number, row in enumerate(rows)]
        times_us, _ = to_utc_us(cells, [row.address for row in rows], options.zone, options.date_order)
    except BadCellError as error:
        time = rows[error.row].time
        raise file.error(time.line, f"{time.label} {quoted(time.text)} {error}") from None
    return times_us


def _iso_time(row: int, text: str) -> str:
    try:
        return datetime.strptime(text, "%a %b %d %H:%M:%S %Y").isoformat()  # noqa: DTZ007
    except ValueError:
        raise BadCellError(row, "is not a time such as Wed Jul 31 11:22:39 2024") from None
