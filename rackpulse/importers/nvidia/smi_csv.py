"""Logs of `nvidia-smi --query-gpu=... --format=csv`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rackpulse.importers.contents import Card, Contents, GpuLog, Hints, Track
from rackpulse.importers.nvidia.smi_fields import (
    HOST,
    IDENTITIES,
    MEASURES,
    TIME,
    passed_over,
    to_metrics,
)
from rackpulse.importers.nvidia.smi_log import (
    count_notes,
    forget_placeholder_links,
    gpu_log,
    inventory_of,
    named_cards,
)
from rackpulse.importers.nvidia.smi_table import Table, looks_like_log, read_sheet
from rackpulse.importers.nvidia.sweeps import distinct_rows, first_rows, turns
from rackpulse.importers.text import BadCellError, TextFile, passed_lines, quoted
from rackpulse.importers.times import to_utc_us, zone_note

NAME = "a CSV log of nvidia-smi --query-gpu"

_NAMES_SHOWN = 20

recognises = looks_like_log


def read(file: TextFile, hints: Hints, track: Track, *, in_whole_seconds: bool = False) -> Contents:
    """`in_whole_seconds` says that the times were printed so, and have not been cut short since."""
    sheet = read_sheet(file, track(file.lines, len(file.lines), f"Reading {file.path.name}"), hints.columns)
    notes = sheet.notes
    logs = [_read_table(file, table, hints, notes, in_whole_seconds) for table in sheet.tables]
    names = [name for table in sheet.tables for name in passed_over(table.names) if name not in ("", "-")]
    if names := list(dict.fromkeys(names)):
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        notes.append(f"Columns passed over: {', '.join(name[:60] for name in names[:_NAMES_SHOWN])}{more}.")
    notes += passed_lines(sheet.other_lines)
    return Contents(file.path, "GPU reading", gpu_logs=logs, notes=list(dict.fromkeys(notes)))


def _read_table(
    file: TextFile, table: Table, hints: Hints, notes: list[str], in_whole_seconds: bool
) -> GpuLog:
    @contextmanager
    def blaming(name: str) -> Iterator[None]:
        try:
            yield
        except BadCellError as error:
            cell = quoted(table.cells[name][error.row])
            raise file.error(table.lines[error.row], f"{name} {cell} {error}") from None

    columns = {}
    for name, parse in (IDENTITIES | MEASURES).items():
        if name in table.cells:
            with blaming(name):
                columns[name] = parse(table.cells[name], table.headings[table.places[name]].unit)
    with blaming(HOST):
        _refuse_other_hosts(columns.get(HOST, ()))
    values = to_metrics(columns)
    named = named_cards(columns, len(table.lines))
    with blaming(TIME):
        times_us, is_local = to_utc_us(table.cells[TIME], named, hints.zone, hints.date_order)
        if any(named):
            cards = {row: card for row, card in enumerate(named) if card}
        else:
            numbered = [Card(f"index-{place}", str(place)) for place in range(hints.gpus or 1)]
            cards = {row: numbered[place] for row, place in turns(times_us, hints.gpus).items()}
            taken = (
                f"{len(numbered)} cards in turn, numbered from 0" if numbered[1:] else "one card, as device 0"
            )
            notes.append(f"No column names the card, so the rows were taken to be {taken}.")
        if in_whole_seconds:
            rows, why = first_rows(cards, times_us), "their card has another in that second"
        else:
            rows, why = distinct_rows(cards, times_us, list(values.values())), "they repeat another"
    if is_local:
        notes.append(zone_note(hints.zone))
    counts = {
        "Rows passed over because their card is unknown": len(table.lines) - len(cards),
        f"Rows passed over because {why}": len(cards) - len(rows),
    }
    notes += count_notes(counts, values)
    log = gpu_log(rows, cards, times_us, values)
    log.inventory = inventory_of(log, columns)
    notes += forget_placeholder_links(log)
    return log


def _refuse_other_hosts(hosts: Sequence[str | None]) -> None:
    first = next(filter(None, hosts), None)
    for row, host in enumerate(hosts):
        if host and host != first:
            raise BadCellError(row, "is a second node; import one file for each, with its --node")
