import logging
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import click
import psutil
from msgspec.structs import replace
from rich.console import Console
from rich.progress import track

from benchmarks.months.clock import Clock, restart_under_faketime
from benchmarks.months.cluster import DAY_S, HOUR_S, samples
from benchmarks.months.reader import Reader, Step
from rackpulse.config.loading import load_settings
from rackpulse.config.settings import Settings
from rackpulse.model import encode
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.maintenance.tasks import Maintenance
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.retention import TIERS, declaring_retention
from rackpulse.sinks.tables.schemas.catalogue import TABLES
from rackpulse.sinks.tables.snapshots import take_snapshot
from rackpulse.sinks.views.duckdb_file import refresh_views_file
from rackpulse.stream.interface import Partition, Record
from rackpulse.system.logs import configure_logging, log

_PARTITION = Partition("months", 0)


def measure(store: Store) -> dict[str, int]:
    def kib(files: Iterable[Path]) -> int:
        return round(sum(file.stat().st_size for file in files) / 1024)

    live = Counter[str]()
    for spec in TABLES:
        tier = "kept" if spec.name not in TIERS else "minutes" if spec.window_s else "raw"
        live[tier] += len(take_snapshot(store.storage, spec).files())
    logs = list(store.folder.glob("tables/*/_delta_log"))
    newest = filter(None, (max(log.glob("*.checkpoint.parquet"), default=None) for log in logs))
    return {
        **{f"Live files: {tier}": live[tier] for tier in ("raw", "minutes", "kept")},
        "Files on disk": len(list(store.folder.glob("tables/*/period=*/*"))),
        "Log entries": sum(len(list(log.glob("*.json"))) for log in logs),
        "Logs, KiB": kib(file for log in logs for file in log.iterdir()),
        "Delta checkpoints, KiB": kib(newest),
        "Our checkpoints, KiB": kib(store.folder.glob("checkpoints/*/*")),
        "Resident, MiB": psutil.Process().memory_info().rss // 2**20,
    }


def run(settings: Settings, days: int, step_s: int) -> Reader:
    store, reader, clock = Store(settings.data), Reader(settings), Clock()
    start_s = (int(time.time()) // DAY_S - days - 1) * DAY_S
    clock.jump_to(start_s)
    store.prepare()
    with declaring_retention(store, settings.retention):
        refresh_views_file(store)
    pipeline, maintenance = Pipeline(store), Maintenance(store, settings.retention)
    pipeline.assign([_PARTITION])
    ends_s, terminal = range(step_s, days * DAY_S + 1, step_s), Console(stderr=True)
    # Rich would draw the rows above its bar, on standard error.
    is_quiet = not (sys.stdout.isatty() and terminal.is_terminal)
    for end_s in track(
        ends_s, "Running", console=terminal, transient=True, disable=is_quiet, get_time=time.perf_counter
    ):
        clock.jump_to(start_s + end_s)
        payloads = map(encode, samples(start_s, end_s - step_s, end_s))
        records = [Record(*numbered) for numbered in enumerate(payloads, pipeline.offsets[_PARTITION])]
        with reader.asking(Step(end_s - step_s, end_s)):
            pipeline.process({_PARTITION: records})
            pipeline.commit_tables()
            pipeline.save_checkpoints()
            maintenance.run_round(lambda: False)
        if end_s % DAY_S == 0:
            with reader.asking(Step(end_s, end_s)):  # Only one answer is right now.
                row = {"Day": end_s // DAY_S} | measure(store)
            if end_s == DAY_S:
                print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
            print(f"| {' | '.join(f'{value:,}' for value in row.values())} |", flush=True)
    return reader


@click.command()
@click.option("--days", type=click.IntRange(1, 365), default=30, show_default=True)
@click.option(
    "--step-hours",
    type=click.Choice([1, 2, 3, 4, 6, 12]),
    default=6,
    show_default=True,
    help="How far the clock jumps before each flush.",
)
def main(days: int, step_hours: int) -> None:
    """Run a processor's pipeline and maintenance for a month. RACKPULSE_KEEP_* set the tiers."""
    restart_under_faketime()
    configure_logging()
    log.setLevel(logging.WARNING)  # Each expiry would come between the table's rows.
    with tempfile.TemporaryDirectory() as folder:
        reader = run(replace(load_settings(), data=Path(folder)), days, step_hours * HOUR_S)
    asked = " and ".join(f"{count:,} through {way}" for way, count in reader.queries.items())
    print(f"\nQueries: {asked}. Failed or wrong: {len(reader.failures)}", *reader.failures[:20], sep="\n")
    sys.exit(bool(reader.failures))


if __name__ == "__main__":
    main()
