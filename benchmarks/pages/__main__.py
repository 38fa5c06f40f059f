"""How long each page's queries take on a large store. See docs/reference/performance.md."""

import logging
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from statistics import median

import click
import time_machine

from benchmarks.pages.addresses import addresses
from benchmarks.pages.build import build_store
from benchmarks.pages.copies import MOST_RACKS
from benchmarks.pages.rack import NODES, Extent, recent_end_s
from benchmarks.pages.stopwatch import Stopwatch
from benchmarks.pages.visits import visit
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import connect_views

TARGET_S = 1
_HOUR_S, _DAY_S = 3600, 86_400


@click.command(context_settings={"show_default": True})
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path, resolve_path=True),
    help="Build the store here and keep it, or use the one that was built here.",
)
@click.option("--racks", default=32, type=click.IntRange(1, MOST_RACKS), help=f"Each has {len(NODES)} nodes.")
@click.option(
    "--history", default=1.0, type=click.FloatRange(0.01), help="A factor on the store's time spans."
)
@click.option("--runs", default=5, type=click.IntRange(1), help="Of each page.")
@click.option("--only", default="", help="Measure the addresses that hold this text.")
def main(data: Path | None, racks: int, history: float, runs: int, only: str) -> None:
    """Time the pages. Exits with 1 if one fails or shows no data, and with 3 if its queries take too long."""
    with ExitStack() as stack:
        data = data or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rackpulse-pages-")))
        if not Store(data).identity():
            spans_s = (round(history * span_s) for span_s in (30 * _DAY_S, 2 * _DAY_S, _HOUR_S))
            build_store(data, racks, Extent(recent_end_s(time.time()), *spans_s))
        elif not Store(data).views_file.exists():
            raise click.ClickException(f"the store in {data} was not built to its end; remove it")
        slow = _measure(data, runs, only)
    click.echo(f"Over {TARGET_S} s: {', '.join(slow)}" if slow else f"All queries take under {TARGET_S} s.")
    sys.exit(3 if slow else 0)


def _measure(data: Path, runs: int, only: str) -> list[str]:
    """Gives the addresses that miss the target."""
    os.environ["RACKPULSE_DATA"] = str(data)
    logging.disable(logging.WARNING)  # Streamlit warns that it has no server.
    stopwatch, slow = Stopwatch(), []
    # Pages ask relative to the clock, which stands still at the store's newest sample.
    with stopwatch.attached(), time_machine.travel(_describe(data), tick=False):
        if not (chosen := [one for one in addresses(data) if only in one.label]):
            raise click.ClickException(f"no address holds {only!r}")
        click.echo(f"{'Address':<72}{'Longest':>10}{'Queries':>10}{'Script':>10}   (median of {runs})")
        for address in chosen:
            visit(address, stopwatch)  # A server imports a page only once.
            timings = [visit(address, stopwatch) for _ in range(runs)]
            longest_s, queries_s, script_s = map(median, zip(*timings, strict=True))
            click.echo(f"{address.label:<72}{longest_s:>8.2f} s{queries_s:>8.2f} s{script_s:>8.2f} s")
            if queries_s >= TARGET_S:
                slow.append(address.label)
    return slow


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
