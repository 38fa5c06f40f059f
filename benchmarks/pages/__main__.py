"""How long each page's queries take on a large store. See docs/reference/performance.md."""

import logging
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from statistics import median

import click
import time_machine

from benchmarks.pages.addresses import Address, addresses
from benchmarks.pages.build import build_store, with_progress
from benchmarks.pages.copies import MAX_RACKS
from benchmarks.pages.rack import NODES, Extent, recent_end_s
from benchmarks.pages.stopwatch import Stopwatch
from benchmarks.pages.visits import visit
from rackpulse.sinks.storage.identity import IDENTITY_KEY
from rackpulse.sinks.storage.opening import open_storage
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import connect_views
from rackpulse.system.addresses import Bucket, cache_folder
from tools.local_s3 import BUCKET, running_s3

TARGET_S, TARGET_RATIO = 1, 1.5
_HOUR_S, _DAY_S = 3600, 86_400


@click.command(context_settings={"show_default": True})
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path, resolve_path=True),
    help="Build the store here and keep it, or use the one that was built here.",
)
@click.option("--racks", default=32, type=click.IntRange(1, MAX_RACKS), help=f"Each has {len(NODES)} nodes.")
@click.option(
    "--history", default=1.0, type=click.FloatRange(0.01), help="A factor on the store's time spans."
)
@click.option("--runs", default=5, type=click.IntRange(1), help="Of each page.")
@click.option("--only", default="", help="Measure the addresses that hold this text.")
@click.option("--bucket", is_flag=True, help="Instead, compare the folder with a copy in SeaweedFS.")
def main(data: Path | None, racks: int, history: float, runs: int, only: str, bucket: bool) -> None:
    """Time the pages. Exits with 1 if one fails or shows no data, and with 3 if its queries take too long."""
    with ExitStack() as stack:
        data = data or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rackpulse-pages-")))
        if not Store(data).identity():
            spans_s = (round(history * span_s) for span_s in (30 * _DAY_S, 2 * _DAY_S, _HOUR_S))
            build_store(data, racks, Extent(recent_end_s(time.time()), *spans_s))
        elif not Store(data).views_file.exists():
            raise click.ClickException(f"the store in {data} was not built to its end; remove it")
        slow = (_compare_with_bucket if bucket else _measure)(data, runs, only)
    target = f"{TARGET_RATIO} times the folder's time" if bucket else f"{TARGET_S} s"
    click.echo(f"Over {target}: {', '.join(slow)}" if slow else f"All queries take under {target}.")
    sys.exit(3 if slow else 0)


def _measure(data: Path, runs: int, only: str) -> list[str]:
    """Gives the addresses that miss the target."""
    slow = []
    with _visiting(data, only) as (chosen, stopwatch):
        click.echo(f"{'Address':<72}{'Longest':>10}{'Queries':>10}{'Script':>10}   (median of {runs})")
        for address in chosen:
            visit(address, data, stopwatch)  # A server imports a page only once.
            timings = [visit(address, data, stopwatch) for _ in range(runs)]
            longest_s, queries_s, script_s = map(median, zip(*timings, strict=True))
            click.echo(f"{address.label:<72}{longest_s:>8.2f} s{queries_s:>8.2f} s{script_s:>8.2f} s")
            if queries_s >= TARGET_S:
                slow.append(address.label)
    return slow


def _compare_with_bucket(data: Path, runs: int, only: str) -> list[str]:
    """Visits alternate between the two stores. The first visit to the bucket finds no file in the cache."""
    slow, bucket = [], Bucket(BUCKET, "store")
    with (
        tempfile.TemporaryDirectory(prefix="rackpulse-pages-") as scratch,
        running_s3(Path(scratch)) as server,
    ):
        _upload(data, bucket)
        with _visiting(data, only) as (chosen, stopwatch):
            click.echo(f"{'Address':<72}{'Folder':>10}{'Cold':>10}{'Warm':>10}{'Ratio':>7}{'Requests':>10}")
            for address in chosen:
                visit(address, data, stopwatch)
                shutil.rmtree(cache_folder(), ignore_errors=True)
                cold_s, before = visit(address, bucket, stopwatch).queries_s, server.count_requests()
                pairs = [
                    [visit(address, one, stopwatch).queries_s for one in (data, bucket)] for _ in range(runs)
                ]
                folder_s, warm_s = map(median, zip(*pairs, strict=True))
                times = "".join(f"{one_s:>8.2f} s" for one_s in (folder_s, cold_s, warm_s))
                requests = (server.count_requests() - before).total() / runs
                click.echo(f"{address.label:<72}{times}{warm_s / folder_s:>7.2f}{requests:>10.0f}")
                if warm_s > TARGET_RATIO * folder_s:
                    slow.append(address.label)
    return slow


def _upload(data: Path, bucket: Bucket) -> None:
    source, target = open_storage(data), open_storage(bucket)
    for key in with_progress([IDENTITY_KEY, *(one.key for one in source.list("tables"))], "Uploading"):
        target.put(key, source.get(key) or b"")


@contextmanager
def _visiting(data: Path, only: str) -> Iterator[tuple[list[Address], Stopwatch]]:
    logging.disable(logging.WARNING)  # Streamlit warns that it has no server.
    stopwatch = Stopwatch()
    # Pages ask relative to the clock, which stands still at the store's newest sample.
    with stopwatch.attached(), time_machine.travel(_describe(data), tick=False):
        if not (chosen := [one for one in addresses(data) if only in one.label]):
            raise click.ClickException(f"no address holds {only!r}")
        yield chosen, stopwatch


def _describe(data: Path) -> datetime:
    """Gives the time of the newest sample."""
    counted = ("nodes", "gpu", "gpu_1m", "gpu_1h", "jobs", "alerts", "checks")
    with connect_views(data, counted) as connection:
        counts = {view: connection.sql(f"SELECT count(*) FROM {view}").fetchall()[0][0] for view in counted}
        newest: datetime = connection.sql("SELECT max(last_seen) FROM nodes").fetchall()[0][0]
    click.echo("Rows: " + ", ".join(f"{count:,} in {view}" for view, count in counts.items()))
    return newest


if __name__ == "__main__":
    main()
