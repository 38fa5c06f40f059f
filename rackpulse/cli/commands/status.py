"""The `status` command, which reports the pipeline's health."""

import click

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.lifecycle import run_until_stopped
from rackpulse.cli.options import has_flag, with_settings
from rackpulse.config.settings import Settings
from rackpulse.system.listening import parse_listen_address

_EXIT_STATUSES = {"ok": 0, "unknown": 1, "bad": 3}


@rackpulse.command()
@with_settings("data", "kafka", "spool", "format", duration="With --listen: stop after this long.")
@click.option(
    "--listen",
    metavar="[HOST:]PORT",
    type=parse_listen_address,
    help="Serve the figures to Prometheus at /metrics until stopped. A port alone is on 127.0.0.1.",
)
def status(settings: Settings, listen: tuple[str, int] | None) -> None:
    """Report the pipeline's health: lag, progress, silent nodes, drops, dead letters and size.

    It only reads. It exits with 0 if all is well, 3 if something is bad, and 1 if it cannot tell.
    """
    if listen:
        from rackpulse.cli.status_metrics import serve

        run_until_stopped(lambda stop: serve(settings, *listen, stop))
        return
    if has_flag("duration"):
        raise click.UsageError("--duration goes with --listen")
    from rackpulse.cli.printing.status import print_status
    from rackpulse.processors.status.report import examine

    report = examine(settings)
    print_status(report, settings.format)
    raise click.exceptions.Exit(_EXIT_STATUSES[report.verdict])
