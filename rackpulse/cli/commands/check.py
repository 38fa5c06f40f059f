"""`rackpulse check`, and the worker that it starts."""

import asyncio
import signal
import tempfile
from pathlib import Path

import click
import msgspec

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.lifecycle import run_until_stopped
from rackpulse.cli.options import has_flag, with_settings
from rackpulse.config.settings import Settings
from rackpulse.model.checks import Check
from rackpulse.system.errors import RackpulseError, describe, repeated_after_damage
from rackpulse.system.logs import log

HEALTHY, FINDINGS, INTERRUPTED = 0, 3, 128 + signal.SIGINT
_CHECK_KEYS = ("check_launcher", "check_method", "check_network", "check_seconds", "check_link_gbps")


@rackpulse.command()
@click.option("--nodes", metavar="HOSTLIST", help="Such as 'n[01-30]'.  [default: this Slurm job's nodes]")
@click.option("--quick", is_flag=True, help="Test each node with two partners, or more if it seems slow.")
@with_settings(*_CHECK_KEYS, "data", "root", "format", kafka="Send the results through these brokers.")
@click.option("--show", metavar="ID", help="Print a stored check instead: the start of its id, or `last`.")
def check(settings: Settings, nodes: str | None, quick: bool, show: str | None) -> None:
    """Test every pair of nodes, and name the bad node or pair.

    It loads the network and all CPUs, so run it on idle nodes. The exit status is 0 if they are healthy, 3 if
    there are findings, 1 if it could not run, and 130 after Ctrl-C, which keeps what was measured.
    """
    if show is not None and (nodes is not None or quick):
        raise click.UsageError("--show measures nothing, so it takes neither --nodes nor --quick")
    if has_flag("data") and not has_flag("kafka"):  # --data overrides configured brokers.
        settings = settings.with_keys(kafka=None)
    result = _run(settings, nodes, quick) if show is None else _show(settings, show)
    if result is None:
        log.warning("Interrupted before any pair was measured")
        raise click.exceptions.Exit(INTERRUPTED)
    status = INTERRUPTED if not result.outline.is_complete else FINDINGS if result.findings else HEALTHY
    raise click.exceptions.Exit(status)


@rackpulse.command("check-worker", hidden=True)
def check_worker() -> None:
    """Carry out the requests that `rackpulse check` sends on standard input."""
    from rackpulse.producers.check_worker.worker import work

    work()


def _run(settings: Settings, hostlist: str | None, is_quick: bool) -> Check | None:
    from rackpulse.fabric_check.launch import nodes_to_check

    nodes = nodes_to_check(hostlist)  # Before the slow imports, so that a mistake is reported at once.

    from rackpulse.cli.printing.check import print_check, shown_progress
    from rackpulse.fabric_check.results import ResultWriter
    from rackpulse.fabric_check.run import FabricCheck

    async def run(stop: asyncio.Event) -> Check | None:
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
                print_check(result, settings.format)
                raise RackpulseError(f"{describe(error)}; {advice}") from error
            log.info("Check %s is %s", result.id, writer.place)
            print_check(result, settings.format)  # Print while a second Ctrl-C is still handled.
        return result

    return run_until_stopped(run)


def _save_to_temporary_file(result: Check) -> Path:
    from rackpulse.analysis.checks.export import to_records

    prefix = f"rackpulse-check-{result.id}-"
    with tempfile.NamedTemporaryFile(prefix=prefix, suffix=".json", delete=False) as file:
        file.write(msgspec.json.encode(list(to_records(result))))
    return Path(file.name)


@repeated_after_damage
def _show(settings: Settings, prefix: str) -> Check:
    from rackpulse.analysis.checks import stored
    from rackpulse.cli.printing.check import print_check
    from rackpulse.sinks.views.create import opened_views

    with opened_views(settings.data, stored.VIEWS) as views:
        measurements_of = () if settings.format == "table" else None
        [found] = stored.read_checks(views, [stored.find_check(views, prefix)], measurements_of)
    print_check(found, settings.format)
    return found
