"""What `nvidia-smi -q` prints, as text or as XML: one report, or several in a row."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rackpulse.importers.contents import Card, Contents, GpuLog, Hints, Track
from rackpulse.importers.nvidia import smi_xml
from rackpulse.importers.nvidia.smi_fields import BUS_ID, INDEX, MODEL, UUID
from rackpulse.importers.nvidia.smi_log import (
    SLOWDOWN,
    count_notes,
    forget_placeholder_links,
    gpu_log,
    inventory_of,
    named_cards,
)
from rackpulse.importers.nvidia.smi_outline import BANNER, CARD_HEADING, Entry, Report, find_reports
from rackpulse.importers.nvidia.smi_report_fields import CardReader
from rackpulse.importers.nvidia.sweeps import first_rows
from rackpulse.importers.text import BadCellError, TextFile, quoted
from rackpulse.importers.times import to_utc_us, zone_note
from rackpulse.model import MigReading
from rackpulse.system.errors import RackpulseError

NAME = "a report of nvidia-smi -q"

_WHOLE_TEXT = (
    "nvidia-smi -q prints, from its Timestamp to the empty line after the last GPU, with its indents and "
    "with no prefix on the lines"
)
_WHOLE_XML = "nvidia-smi -q -x prints, with its timestamp and its GPUs, up to </nvidia_smi_log>"


class _Row(NamedTuple):
    time: Entry
    address: str
    uuid: str | None
    device: str | None
    """Its place in a report that has every card. `Minor Number` is another numbering."""
    metrics: dict[str, Any]
    model: str | None
    slowdown_temp_c: int | None
    instances: list[dict[str, Any]]


def recognises(file: TextFile) -> bool:
    return any(BANNER in line or smi_xml.ROOT in line or CARD_HEADING.fullmatch(line) for line in file.head)


def read(file: TextFile, hints: Hints, track: Track) -> Contents:
    notes = [zone_note(hints.zone)]
    lines = track(file.lines, len(file.lines), f"Reading {file.path.name}")
    if any(smi_xml.ROOT in line for line in file.head):
        reports = _whole_reports(file, smi_xml.find_reports(file, lines), _WHOLE_XML, notes)
    else:
        reports = _whole_reports(file, find_reports(lines), _WHOLE_TEXT, notes)
    rows = _read_rows(file, reports, notes)
    names = {name for row in rows for name, value in row.metrics.items() if value is not None}
    if all(row.metrics["state"] == "ok" for row in rows) and names == {"state"}:
        raise RackpulseError(f"{file.path} has no readings; save the output of nvidia-smi -q without -d")
    values = {name: [row.metrics.get(name) for row in rows] for name in sorted(names)}
    cards, times_us = _cards(rows), _times_us(file, rows, hints)
    firsts = first_rows(cards, times_us)
    repeats = {"Readings passed over because their card has another in that second": len(rows) - len(firsts)}
    log = gpu_log(firsts, cards, times_us, values)
    _add_parts(log, rows)
    notes += forget_placeholder_links(log)
    return Contents(file.path, "GPU reading", gpu_logs=[log], notes=notes + count_notes(repeats, values))


def _whole_reports(
    file: TextFile, reports: Iterable[Report], whole: str, notes: list[str]
) -> Iterator[Report]:
    """One that is cut off may end within a number, and its missing cards would seem to be lost."""
    cut_off, partial, is_any_whole = [], [], False
    for report in reports:
        if not report.is_whole:
            cut_off.append(report.line)
            continue
        if report.attached and len(report.blocks) < report.attached:
            partial.append(report.line)
        is_any_whole = True
        yield report
    if not is_any_whole:
        raise file.error(cut_off[0] if cut_off else 1, f"no report is whole; save all that {whole}")
    for label, lines in ("passed over because they are cut off", cut_off), ("that lack some GPUs", partial):
        if lines:
            notes.append(f"Reports {label}: {len(lines):,}, the first at line {lines[0]}.")


def _read_rows(file: TextFile, reports: Iterable[Report], notes: list[str]) -> list[_Row]:
    rows: list[_Row] = []
    unknown: list[Entry] = []
    uuids: set[str] = set()
    for report in reports:
        assert report.time
        new = []
        for place, block in enumerate(report.blocks):
            reader, index = CardReader(file, block), str(place) if report.has_every_card else None
            facts = reader.model(), reader.slowdown_temp_c(), reader.instances()
            new.append(_Row(report.time, block.address, reader.uuid(), index, reader.metrics(), *facts))
            unknown += reader.unknown
        its_uuids = {row.uuid for row in new if row.uuid}
        if report.has_every_card and uuids and its_uuids and uuids.isdisjoint(its_uuids):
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


def _cards(rows: Sequence[_Row]) -> dict[int, Card]:
    indexes = {row.address: row.device for row in rows if row.device}
    columns: dict[str, Sequence[str | None]] = {
        UUID: [row.uuid for row in rows],
        INDEX: [row.device or indexes.get(row.address) for row in rows],
        BUS_ID: [row.address for row in rows],
    }
    return {row: card for row, card in enumerate(named_cards(columns, len(rows))) if card}


def _add_parts(log: GpuLog, rows: Sequence[_Row]) -> None:
    facts: dict[str, Sequence[Any]] = {
        MODEL: [row.model for row in rows],
        BUS_ID: [row.address for row in rows],
        SLOWDOWN: [row.slowdown_temp_c for row in rows],
    }
    log.inventory = inventory_of(log, facts)
    for row, (uuid, device) in log.cards.items():
        if instances := rows[row].instances:
            log.instances[row] = [
                MigReading(log.times_us[row], uuid, device=device, **one) for one in instances
            ]


def _times_us(file: TextFile, rows: Sequence[_Row], hints: Hints) -> list[int]:
    try:
        cells = [_iso_time(number, row.time.text) for number, row in enumerate(rows)]
        times_us, _ = to_utc_us(cells, [row.address for row in rows], hints.zone, hints.date_order)
    except BadCellError as error:
        time = rows[error.row].time
        raise file.error(time.line, f"{time.label} {quoted(time.text)} {error}") from None
    return times_us


def _iso_time(row: int, text: str) -> str:
    try:
        return datetime.strptime(text, "%a %b %d %H:%M:%S %Y").isoformat()  # noqa: DTZ007
    except ValueError:
        raise BadCellError(row, "is not a time such as Wed Jul 31 11:22:39 2024") from None
