"""`rackpulse check`, and the worker that it starts."""

import asyncio
import signal
import tempfile
from pathlib import Path

import click
import msgspec

from rackpulse.cli.lifecycle import run_until_stopped
from rackpulse.cli.options import with_settings
from rackpulse.config.settings import Settings
from rackpulse.model.checks import Check
from rackpulse.system.errors import RackpulseError, describe, repeated_after_damage
from rackpulse.system.logs import log

HEALTHY, FINDINGS, INTERRUPTED = 0, 3, 128 + signal.SIGINT
_FLAGS = ("check_launcher", "check_method", "check_network", "check_seconds", "check_link_gbps")


@click.command()
@click.option(
    "--nodes", "hostlist", metavar="HOSTLIST", help="As 'n[01-30]'.  [default: the Slurm allocation's]"
)
@click.option("--quick", is_flag=True, help="Give each node two partners, and only suspects more.")
@with_settings(*_FLAGS, "data", "kafka", "root", "format")
@click.option("--show", metavar="ID", help="Print a stored check instead: the start of its id, or `last`.")
def check(settings: Settings, hostlist: str | None, quick: bool, show: str | None) -> None:
    """Test every pair of nodes, and name the bad node or pair.

    It loads the network and all CPUs, so run it on idle nodes. The exit status is 0 if they are healthy, 3 if
    there are findings, 1 if it could not run, and 130 after Ctrl-C, which keeps what was measured.
    """
    flags = click.get_current_context().params
    if show is not None and (hostlist is not None or quick):
        raise click.UsageError("--show measures nothing, so it takes neither --nodes nor --quick")
    if flags["data"] is not None and flags["kafka"] is None:  # --data overrides configured brokers.
        settings = settings.with_keys(kafka=None)
    result = _run(settings, hostlist, quick) if show is None else _show(settings, show)
    if result is None:
        log.warning("Interrupted before any pair was measured")
        raise click.exceptions.Exit(INTERRUPTED)
    status = INTERRUPTED if not result.outline.is_complete else FINDINGS if result.findings else HEALTHY
    raise click.exceptions.Exit(status)


@click.command("check-worker", hidden=True)
def check_worker() -> None:
    """Carry out the requests that `rackpulse check` sends on standard input."""
    from rackpulse.producers.check_worker.worker import work

    work()


def _run(settings: Settings, hostlist: str | None, is_quick: bool) -> Check | None:
    from rackpulse.fabric_check.launch import nodes_to_check

    nodes = nodes_to_check(hostlist)

    from rackpulse.cli.printing.check import shown_progress
    from rackpulse.fabric_check.results import ResultWriter
    from rackpulse.fabric_check.run import FabricCheck

    result = None

    async def run(stop: asyncio.Event) -> None:
        nonlocal result
        with shown_progress() as progress:
            checking = FabricCheck(settings.check, settings.agent, nodes, progress, is_quick=is_quick)
            writer = ResultWriter(settings.data, settings.kafka, settings.alerts)
            await writer.prepare()
            earlier = writer.earlier_checks(nodes)
            result = await checking.check(stop, earlier or [])
        if result:
            if earlier is None:
                note = "There is no store here, so this run is not compared with the last."
                result.outline.notes += (note,)
            try:
                await writer.save(result)
            except (RackpulseError, OSError) as error:
                advice = f"`rackpulse import {_save_to_temporary_file(result)}` stores the results"
                _print(result, settings.format)
                raise RackpulseError(f"{describe(error)}; {advice}") from error
            log.info("Check %s is %s", result.id, writer.place)
            _print(result, settings.format)  # Print while a second Ctrl-C is still handled.

    run_until_stopped(run)
    return result


def _save_to_temporary_file(result: Check) -> Path:
    from rackpulse.analysis.checks.export import to_records

    prefix = f"rackpulse-check-{result.id}-"
    with tempfile.NamedTemporaryFile(prefix=prefix, suffix=".json", delete=False) as file:
        file.write(msgspec.json.encode(list(to_records(result))))
    return Path(file.name)


@repeated_after_damage
def _show(settings: Settings, prefix: str) -> Check:
    from rackpulse.analysis.checks import stored
    from rackpulse.sinks.views.create import opened_views

    with opened_views(settings.data, stored.VIEWS) as views:
        measurements_of = () if settings.format == "table" else None
        [found] = stored.read_checks(views, [stored.find_check(views, prefix)], measurements_of)
    _print(found, settings.format)
    return found


def _print(result: Check, format: str) -> None:
    from rackpulse.analysis.checks.export import COLUMNS, to_records
    from rackpulse.cli.printing.check import print_report
    from rackpulse.cli.printing.rows import print_objects, print_records

    if format == "table":
        print_report(result)
    elif format == "json":
        print_objects(to_records(result))
    else:
        print_records(COLUMNS, (dict.fromkeys(COLUMNS) | record for record in to_records(result)), format)
