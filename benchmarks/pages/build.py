"""Builds the store that the pages are measured on."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import click

from benchmarks.pages.checks import past_checks
from benchmarks.pages.copies import for_racks, node_names
from benchmarks.pages.layout import batches
from benchmarks.pages.rack import Extent, simulate_rack
from rackpulse.sinks.engine import shared_engine
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.checks import store_checks
from rackpulse.sinks.tables.parquet import write_files
from rackpulse.sinks.tables.windows import merge_parts
from rackpulse.sinks.views.duckdb_file import refresh_views_file

T = TypeVar("T")


def build_store(folder: Path, racks: int, extent: Extent) -> None:
    store = Store(folder)
    store.prepare()
    with tempfile.TemporaryDirectory() as scratch:
        rack = Store(Path(scratch))
        simulate_rack(rack, extent, lambda flushes: with_progress(flushes, "Simulating a rack"))
        multiply(rack, store, racks, extent)
    for check in past_checks(node_names(racks), extent.end_s):
        store_checks(store, [check])
    refresh_views_file(store)


def multiply(rack: Store, store: Store, racks: int, extent: Extent) -> None:
    sources = rack.open_tables()
    for name, table in store.open_tables().items():
        for rows, is_merged in with_progress(batches(sources[name], extent, racks), f"Writing {name}"):
            has_one_part = is_merged and bool(table.spec.window_s)
            copies = for_racks(merge_parts(shared_engine(), rows) if has_one_part else rows, racks)
            files = write_files(
                table.folder, table.spec, copies, is_new_data=not is_merged, is_merged=has_one_part
            )
            assert table.commit(files, {})
            table.refresh()


def with_progress(items: Sequence[T], label: str) -> Iterator[T]:
    with click.progressbar(items, label=label, file=sys.stderr) as tracked:
        yield from tracked
