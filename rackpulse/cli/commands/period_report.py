"""The `report` command."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.options import LocalPath, with_period, with_settings
from rackpulse.cli.remote import asks_server
from rackpulse.config.settings import Settings
from rackpulse.presentation.periods import parse_period
from rackpulse.system.errors import RackpulseError, repeated_after_damage

_DEFAULT_SPAN = timedelta(days=7)


@rackpulse.command()
@with_settings("data")
@with_period
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=LocalPath(dir_okay=False, allow_dash=True),
    help="The file to write, or - to print it.  [default: rackpulse-report-DATE.html]",
)
@click.option("--title", metavar="TEXT", default="Cluster report", show_default=True, help="The heading.")
@repeated_after_damage
def report(settings: Settings, since: str | None, until: str | None, output: Path | None, title: str) -> None:
    """Write a period's use, waste, waits, failures, energy and cost as one HTML file.

    Without --since, it covers 7 days. Cost and emissions need the site's [rates].
    """
    from rackpulse.analysis.review.figures import VIEWS, review
    from rackpulse.reporting.period_report import report_html
    from rackpulse.sinks.views.create import opened_views

    if asks_server(settings):
        raise RackpulseError("the report needs the store itself, and not a server; name it with --data")
    now = datetime.now(UTC)
    start, end = parse_period(since, until, now)
    end = min(end or now, now)
    with opened_views(settings.data, VIEWS) as connection:
        found = review(connection, start or end - _DEFAULT_SPAN, end, now, settings.job_thresholds)
    html = report_html(found, settings.rates, title, now).encode()
    if output == Path("-"):
        sys.stdout.buffer.write(html)
        return
    output = output or Path(f"rackpulse-report-{end:%Y-%m-%d}.html")
    output.write_bytes(html)
    click.echo(f"Wrote {output}")
