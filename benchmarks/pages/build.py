"""Builds the store that the pages are measured on."""

import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import click
import pyarrow.parquet as pq

from benchmarks.pages.checks import past_checks
from benchmarks.pages.copies import for_racks, node_names
from benchmarks.pages.layout import add_file, clock_at, compact
from benchmarks.pages.rack import Extent, simulate_rack
from rackpulse.model.units import MICRO
from rackpulse.processors.rollups.node_devices import update_node_devices
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.checks import store_checks
from rackpulse.sinks.tables.file_names import is_merged, new_name
from rackpulse.sinks.tables.schemas.catalogue import NODE_DEVICES
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.tables.table import Table
from rackpulse.sinks.views.duckdb_file import refresh_views_file

T = TypeVar("T")


def build_store(folder: Path, racks: int, extent: Extent) -> None:
    store = Store(folder)
    store.prepare()
    with tempfile.TemporaryDirectory() as scratch:
        rack = Store(Path(scratch))
        simulate_rack(rack, extent, lambda flushes: with_progress(flushes, "Simulating a rack"))
        multiply(rack, store, racks, extent)
    while update_node_devices(store, store.open_table(NODE_DEVICES)):
        pass
    for check in past_checks(node_names(racks), extent.end_s):
        store_checks(store, [check])
    refresh_views_file(store)


def multiply(rack: Store, store: Store, racks: int, extent: Extent) -> None:
    """Write each of the rack's files for all racks, oldest first, and compact as maintenance would have."""
    sources = rack.open_tables()
    for name, table in store.open_tables().items():
        source = sources[name]
        pending = source.pending_files()
        for file in with_progress(_unexpired_files(source, extent), f"Writing {name}"):
            rows = for_racks(pq.ParquetFile(file.sql_path).read(), racks)
            with clock_at(file.modified_ms / 1000):
                add_file(table, rows, file.period, new_name(None, pending.get(file), is_merged(file.path)))
                compact(table)
        with clock_at(extent.end_s):
            compact(table)


def _unexpired_files(table: Table, extent: Extent) -> list[DataFile]:
    spec = table.spec
    kept_s = extent.raw_s if spec.families else extent.minutes_s if spec.window_s == 60 else math.inf
    files = sorted(table.files(), key=lambda file: file.modified_ms)
    return [file for file in files if file.bounds_us[1] // MICRO > extent.end_s - kept_s]


def with_progress(items: Sequence[T], label: str) -> Iterator[T]:
    with click.progressbar(items, label=label, file=sys.stderr) as tracked:
        yield from tracked
