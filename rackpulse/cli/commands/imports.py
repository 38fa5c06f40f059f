"""`rackpulse import`."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any, TypeVar

import click

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.options import LocalPath, has_flag, with_settings
from rackpulse.cli.out_of_memory import run_in_child
from rackpulse.config.settings import Settings
from rackpulse.system.logs import printable

T = TypeVar("T")


def _to_zone(text: str) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    try:
        is_offset = re.fullmatch(r"[+-]\d\d:?\d\d", text)
        return datetime.strptime(text, "%z").tzinfo if is_offset else ZoneInfo(text)
    except (ValueError, KeyError, OSError):
        problem = f"{text!r} is neither a zone such as Europe/Berlin nor an offset such as +02:00"
        raise ValueError(problem) from None


@rackpulse.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=LocalPath())
@with_settings("data", node="The node that the files are from.  [default: the one they name, or this one]")
@click.option("--peer", metavar="NAME", help="The second node of a perftest run; --node is the first.")
@click.option(
    "--columns",
    metavar="A,B,...",
    help="For a file without a header: its columns, as nvidia-smi or sacct names them; - skips one.",
)
@click.option(
    "--timezone",
    "zone",
    metavar="ZONE",
    type=_to_zone,
    help="The zone for times that have none: Europe/Berlin, +02:00.  [default: this machine's]",
)
@click.option(
    "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read a date like 04/05/26."
)
@click.option(
    "--gpus",
    metavar="N",
    type=click.IntRange(1, 32),
    help="The number of GPUs in a log that has no index, uuid or pci.bus_id column.",
)
def import_files(settings: Settings, files: tuple[Path, ...], columns: str | None, **flags: Any) -> None:
    """Import the output of sacct, HPCPerfStats, nvidia-smi, dmesg and fabric tests.

    \b
    Jobs:          sacct -P, sacct --json
    Nodes:         raw files of HPCPerfStats (TACC Stats)
    GPUs:          nvidia-smi -q [-x], dmon -o DT, --query-gpu=timestamp,... --format=csv
    GPU faults:    dmesg, journalctl, syslog
    Fabric tests:  ClusterKit, perftest, nccl-tests, rackpulse check --format json

    Files may be gzipped. What the store already has is left out. If any file is bad, nothing is stored.
    """
    node = settings.agent.node if has_flag("node") else None
    if (peer := flags["peer"]) is not None and (not peer or node in (None, peer)):
        problem = "--peer needs --node with a different name; for a loopback run give only --node"
        raise click.UsageError(problem)
    flags |= {"columns": tuple(columns.split(",")) if columns else (), "node": node}
    fix = "give it more memory, or import fewer or smaller files at a time. No row will be stored twice"
    run_in_child(lambda: _import(settings, files, flags), "the import", fix)


def _import(settings: Settings, files: tuple[Path, ...], flags: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from rackpulse.importers.contents import ImportOptions
    from rackpulse.importers.formats import read_all

    options = ImportOptions(check_thresholds=settings.check.thresholds, **flags)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        progress.add_task("Importing", total=None)  # It keeps moving between the counted steps.

        def track(items: Iterable[T], total: int, task: str) -> Iterator[T]:
            bar = progress.add_task(escape(printable(task)), total=total)
            yield from progress.track(items, total, task_id=bar)
            progress.remove_task(bar)

        contents = read_all(files, options, track)

        # Imported late: loading these takes a second, which would delay the error for a bad file.
        from rackpulse.cli.printing.check import print_check
        from rackpulse.importers.storing import store_all
        from rackpulse.importers.summary import next_steps, reported, summarise
        from rackpulse.sinks.storage.store import Store

        outcomes = store_all(Store(settings.data), settings.agent.node, contents, track)
    for file, outcome in zip(contents, outcomes, strict=True):
        for line in summarise(file, outcome, settings.agent.node):
            click.echo(printable(line))
    for line in next_steps(contents, outcomes):
        click.echo(line)
    for check in reported(contents, outcomes):
        click.echo()
        print_check(check, "table")
