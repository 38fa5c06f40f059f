"""Imports logs of `nvidia-smi --query-gpu=... --format=csv`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rackpulse.importers.contents import Contents, GpuId, GpuLog, ImportOptions
from rackpulse.importers.nvidia.smi_fields import (
    HOST,
    IDENTITIES,
    MEASURES,
    TIME,
    skipped_columns,
    to_metrics,
)
from rackpulse.importers.nvidia.smi_log import (
    forget_placeholder_links,
    gpu_log,
    inventory_of,
    named_gpus,
    range_notes,
)
from rackpulse.importers.nvidia.smi_table import CsvTable, looks_like_log, read_csv_log
from rackpulse.importers.nvidia.sweeps import distinct_rows, first_rows, turns
from rackpulse.importers.text import NOT_ROWS, BadCellError, TextFile, count_notes, line_notes, quoted
from rackpulse.importers.times import to_utc_us, zone_note

NAME = "a CSV log of nvidia-smi --query-gpu"

_NAMES_SHOWN = 20

recognises = looks_like_log


def read(file: TextFile, options: ImportOptions, *, in_whole_seconds: bool = False) -> Contents:
    """With `in_whole_seconds`, as for dmon, a GPU may have several rows at one time. The first is kept."""
    csv_log = read_csv_log(file, options.columns)
    notes = csv_log.notes
    logs = [_read_table(file, table, options, notes, in_whole_seconds) for table in csv_log.tables]
    names = [
        name for table in csv_log.tables for name in skipped_columns(table.names) if name not in ("", "-")
    ]
    if names := list(dict.fromkeys(names)):
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        notes.append(f"Columns skipped: {', '.join(name[:60] for name in names[:_NAMES_SHOWN])}{more}.")
    notes += line_notes(NOT_ROWS, csv_log.other_lines)
    return Contents(file.path, "GPU reading", gpu_logs=logs, notes=list(dict.fromkeys(notes)))


def _read_table(
    file: TextFile, table: CsvTable, options: ImportOptions, notes: list[str], in_whole_seconds: bool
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
    named = named_gpus(columns, len(table.lines))
    with blaming(TIME):
        times_us, is_local = to_utc_us(table.cells[TIME], named, options.zone, options.date_order)
        if any(named):
            gpu_ids = {row: gpu for row, gpu in enumerate(named) if gpu}
        else:
            numbered = [GpuId(f"index-{place}", str(place)) for place in range(options.gpus or 1)]
            gpu_ids = {row: numbered[place] for row, place in turns(times_us, options.gpus).items()}
            taken = (
                f"{len(numbered)} GPUs in turn, numbered from 0" if numbered[1:] else "one GPU, as device 0"
            )
            notes.append(f"No column names the GPU, so the rows were taken to be {taken}.")
        if in_whole_seconds:
            rows, why = first_rows(gpu_ids, times_us), "their GPU has another in that second"
        else:
            rows, why = distinct_rows(gpu_ids, times_us, list(values.values())), "they repeat another"
    if is_local:
        notes.append(zone_note(options.zone))
    counts = {
        "Rows skipped because their GPU is unknown": len(table.lines) - len(gpu_ids),
        f"Rows skipped because {why}": len(gpu_ids) - len(rows),
    }
    notes += count_notes(counts) + range_notes(values)
    log = gpu_log(rows, gpu_ids, times_us, values)
    log.inventory = inventory_of(log, columns)
    notes += forget_placeholder_links(log)
    return log


def _refuse_other_hosts(hosts: Sequence[str | None]) -> None:
    first = next(filter(None, hosts), None)
    for row, host in enumerate(hosts):
        if host and host != first:
            raise BadCellError(row, "is a second node; import one file for each, with its --node")
