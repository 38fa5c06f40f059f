"""Imports logs of `nvidia-smi --query-gpu=... --format=csv`."""

from collections.abc import Sequence

from rackpulse.importers.contents import Contents, GpuId, GpuLog, ImportOptions
from rackpulse.importers.nvidia import smi_log
from rackpulse.importers.nvidia.smi_csv_table import Table, find_tables, looks_like_smi_csv
from rackpulse.importers.nvidia.smi_fields import HOST, PARSERS, TIME, skipped_columns, to_metrics
from rackpulse.importers.text import NOT_ROWS, BadCellError, TextFile, count_notes, line_notes
from rackpulse.importers.times import to_utc_us, zone_note

NAME = "a CSV log of nvidia-smi --query-gpu"

_NAMES_SHOWN = 20


recognises = looks_like_smi_csv


def read(file: TextFile, options: ImportOptions, *, in_whole_seconds: bool = False) -> Contents:
    """With `in_whole_seconds`, as for dmon, a GPU may have several rows at one time. The first is kept."""
    notes: list[str] = []
    tables, other_lines = find_tables(file, options.columns, notes)
    logs = [_read_table(file, table, options, notes, in_whole_seconds) for table in tables]
    skipped = dict.fromkeys(name for table in tables for name in skipped_columns(table.names))
    if names := [name for name in skipped if name not in ("", "-")]:
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        notes.append(f"Columns skipped: {', '.join(name[:60] for name in names[:_NAMES_SHOWN])}{more}.")
    notes += line_notes(NOT_ROWS, other_lines)
    return Contents(file.path, "GPU reading", gpu_logs=logs, notes=list(dict.fromkeys(notes)))


def _read_table(
    file: TextFile, table: Table, options: ImportOptions, notes: list[str], in_whole_seconds: bool
) -> GpuLog:
    columns = {}
    for name, parse in PARSERS.items():
        if cells := table.cells.get(name):
            with file.locating_errors(name, cells, table.lines):
                columns[name] = parse(cells, table.headings[table.places[name]].unit)
    with file.locating_errors(HOST, table.cells.get(HOST, ()), table.lines):
        _refuse_other_hosts(columns.get(HOST, ()))
    values = to_metrics(columns)
    named = smi_log.named_gpus(columns, len(table.lines))
    with file.locating_errors(TIME, table.cells[TIME], table.lines):
        times_us, is_local = to_utc_us(table.cells[TIME], named, options.zone, options.date_order)
        if any(named):
            gpu_ids = {row: gpu for row, gpu in enumerate(named) if gpu}
        else:
            gpu_ids = _gpus_by_order(times_us, options.gpus, notes)
        if in_whole_seconds:
            rows, why = smi_log.first_rows(gpu_ids, times_us), "their GPU has another in that second"
        else:
            rows, why = smi_log.distinct_rows(gpu_ids, times_us, list(values.values())), "they repeat another"
    if is_local:
        notes.append(zone_note(options.zone))
    counts = {
        "Rows skipped because their GPU is unknown": len(table.lines) - len(gpu_ids),
        f"Rows skipped because {why}": len(gpu_ids) - len(rows),
    }
    log = smi_log.gpu_log(rows, gpu_ids, times_us, values)
    notes += count_notes(counts) + smi_log.range_notes(values) + smi_log.add_inventory(log, columns)
    return log


def _gpus_by_order(times_us: Sequence[int], gpus: int | None, notes: list[str]) -> dict[int, GpuId]:
    numbered = [GpuId(f"index-{place}", str(place)) for place in range(gpus or 1)]
    taken = f"{gpus} GPUs in turn, numbered from 0" if numbered[1:] else "one GPU, as device 0"
    notes.append(f"No column names the GPU, so the rows were taken to be {taken}.")
    return {row: numbered[place] for row, place in smi_log.places_in_sweep(times_us, gpus).items()}


def _refuse_other_hosts(hosts: Sequence[str | None]) -> None:
    first = next(filter(None, hosts), None)
    for row, host in enumerate(hosts):
        if host and host != first:
            raise BadCellError(row, "is a second node; import one file for each, with its --node")
